"""Names for Kubernetes, which refuses capitals, underscores, dots and more than 63 characters.

Every name that is made here has a double hyphen, and none that is kept as given has one.
"""

import hashlib
import re
import secrets

from wakeful_api.resource.names import NAME_PATTERN

_MARK = "--"


def is_kubernetes_name(name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, name) is not None


def router_name(name: str) -> str:
    if is_kubernetes_name(name) and _MARK not in name:
        return name
    return _marked(name, hashlib.sha256(name.encode()).hexdigest()[:16])


def new_member_name(front: str, entity: str) -> str:
    """Never used twice, so a member that was once surplus may be deleted at any later time."""
    return _marked(f"{front.partition(_MARK)[0]}-{entity}", secrets.token_hex(4))


def _marked(name: str, suffix: str) -> str:
    hint = re.sub("[^a-z0-9]+", "-", name.lower())[:44].strip("-")
    return f"{hint or 'endpoint'}{_MARK}{suffix}"
