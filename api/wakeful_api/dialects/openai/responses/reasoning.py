"""A reasoning item's `encrypted_content`, which is all of it that some clients send back.

It is only encoded, since the item shows the same text openly. So every gateway can read it.
"""

import base64

_PREFIX = "wakeful.1."


def encode(text: str) -> str:
    return _PREFIX + base64.b64encode(text.encode()).decode()


def decode(content: str) -> str | None:
    """Returns None for what another provider wrote."""
    if not content.startswith(_PREFIX):
        return None
    try:
        return base64.b64decode(content.removeprefix(_PREFIX), validate=True).decode()
    except ValueError:
        return None
