"""What reaches a replica's environment: references to Secrets, and a few plain variables.

The replica holds the registry's and the bucket's credentials, and countless variables can make a
process run other code or call another host. So there is an allow-list, not a deny-list.
"""

import re

from wakeful_api.dialects.body import invalid_field
from wakeful_api.resource.base import Manifest
from wakeful_gateway.databricks.settings import ManagementSettings

_REFERENCE = re.compile(r"\{\{\s*secrets/([^/\s{}]+)/([^/\s{}]+)\s*\}\}")
_SECRET_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")
_SECRET_KEY = re.compile(r"[-\w][-.\w]{0,252}", re.ASCII)
_SYNTAX_HINT = "a secret is written {{secrets/scope/key}}, with nothing around it."

OPENAI_KEY = "OPENAI_API_KEY"
OPENAI_URLS = ("OPENAI_API_BASE", "OPENAI_BASE_URL")
_CREDENTIALS = (OPENAI_KEY, "HF_TOKEN")
_AZURE = ("OPENAI_API_TYPE", "OPENAI_API_VERSION", "OPENAI_DEPLOYMENT_NAME")
_PLAIN = (*OPENAI_URLS, "OPENAI_ORGANIZATION", *_AZURE)


def secret_ref(text: str, settings: ManagementSettings, field: str) -> Manifest:
    """Returns a Secret's name and key. No error quotes the text, which may be the secret itself."""
    match = _REFERENCE.fullmatch(text.strip())
    if match is None:
        raise invalid_field(_SYNTAX_HINT, field)
    scope, key = match.groups()
    # A Secret's name can have neither capitals nor underscores.
    name = scope.lower().replace("_", "-")
    if not (_SECRET_NAME.fullmatch(name) and settings.is_scope(name)):
        advice = "An admin lists them in the chart's databricks.secretScopes."
        raise invalid_field(f"{name[:253]} is not a secret scope. {advice}", field)
    if not _SECRET_KEY.fullmatch(key):
        raise invalid_field("a secret's key is letters, digits and - _ .", field)
    return {"name": name, "key": key}


def plain_text(text: str, field: str) -> str:
    """Checks a value that may show in an error or a log, and so must not be a secret."""
    if _is_meant_as_secret(text):
        message = "errors and logs may show it, so it cannot be a secret. Write it out."
        raise invalid_field(message, field)
    if re.search(r"[\x00-\x1f]", text := text.strip()):
        raise invalid_field("it holds a control character.", field)
    return text


def literal_env(name: str, value: str) -> Manifest:
    """Escapes `$`, or the kubelet would put another variable's value in place of $(NAME)."""
    return {"name": name, "value": value.replace("$", "$$")}


def build_env(given: dict[str, str], settings: ManagementSettings, field: str) -> list[Manifest]:
    variables = []
    for name, text in given.items():
        here = f"{field}.{name[:80]}"
        if name not in (allowed := (*_CREDENTIALS, *_PLAIN, *settings.variables)):
            advice = "An admin can add to them in the chart's databricks.variables."
            raise invalid_field(f"only {', '.join(allowed)} may be set. {advice}", here)
        if _is_meant_as_secret(text) and name not in _PLAIN:
            source = {"secretKeyRef": secret_ref(text, settings, here)}
            variables.append({"name": name, "valueFrom": source})
        else:
            variables.append(literal_env(name, plain_text(text, here)))
    if given.keys() & set(OPENAI_URLS):
        # An inherited key must not go to the caller's URL, nor the caller's to an inherited URL.
        unset = [name for name in (OPENAI_KEY, *OPENAI_URLS) if name not in given]
        variables += [literal_env(name, "") for name in unset]
    return variables


def _is_meant_as_secret(text: str) -> bool:
    return re.search(r"\{\s*secrets?/", text) is not None
