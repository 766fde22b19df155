"""The `signature` of a thinking block, which clients send back unread.

It proves nothing here. It carries the text of thinking that the client asked not to be shown, so
that the model still reads it in the next turn.
"""

import base64

_PREFIX = "wakeful:"


def to_signature(omitted: str) -> str:
    """Never empty, since some clients drop a thinking block that has no signature."""
    return _PREFIX + base64.b64encode(omitted.encode()).decode()


def from_signature(signature: str) -> str:
    """Another provider's signature holds nothing that can be read. Raises `ValueError`."""
    if not signature.startswith(_PREFIX):
        return ""
    try:
        return base64.b64decode(signature.removeprefix(_PREFIX), validate=True).decode()
    except ValueError:
        raise ValueError("the signature is damaged. Send it back as it was received") from None
