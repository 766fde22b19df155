"""Reasoning in the one field that a client is sure to send back, and never reads.

That is Anthropic's `signature`, or the Responses API's `encrypted_content`. The text is only
encoded, so that any gateway can read it.
"""

import base64

_PREFIX = "wakeful:"


def encode(text: str) -> str:
    """Never empty, since some clients drop a thinking block that has no signature."""
    return _PREFIX + base64.b64encode(text.encode()).decode()


def decode(field: str) -> str:
    """Returns "" for what another provider wrote. Raises `ValueError` if ours was changed."""
    if not field.startswith(_PREFIX):
        return ""
    return base64.b64decode(field.removeprefix(_PREFIX), validate=True).decode()
