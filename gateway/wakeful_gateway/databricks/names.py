"""Names for Kubernetes, which refuses capitals, underscores, dots and more than 63 characters.

Only a generated name has a double hyphen, so it never collides with one that is kept as given.
"""

import hashlib
import re
import secrets

from wakeful_api.resource.names import NAME_PATTERN

_SEPARATOR = "--"


def is_kubernetes_name(name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, name) is not None


def router_name(name: str) -> str:
    if is_kubernetes_name(name) and _SEPARATOR not in name:
        return name
    return _generated_name(name, hashlib.sha256(name.encode()).hexdigest()[:16])


def new_member_name(router: str, entity: str) -> str:
    """A name is never reused, so a member that was once surplus is safe to delete at any time."""
    return _generated_name(f"{router.partition(_SEPARATOR)[0]}-{entity}", secrets.token_hex(4))


def _generated_name(name: str, suffix: str) -> str:
    hint = re.sub("[^a-z0-9]+", "-", name.lower())[:44].strip("-")
    return f"{hint or 'endpoint'}{_SEPARATOR}{suffix}"
