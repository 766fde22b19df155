"""A message's content: text, or text and pictures."""

from collections.abc import Iterable
from itertools import groupby

from wakeful_api.contract.chat import Image

Content = str | list[str | Image]


def parts_of(content: Content) -> list[str | Image]:
    return [content] if isinstance(content, str) else content


def join_contents(contents: Iterable[Content], separator: str = "") -> Content:
    """No two texts are left side by side, where they could spell a special token between them."""
    pieces = [part for each in contents if each for part in (separator, *parts_of(each))][1:]
    parts: list[str | Image] = []
    for is_text, run in groupby(filter(None, pieces), lambda part: isinstance(part, str)):
        group = list(run)
        parts += ["".join(map(str, group))] if is_text else group
    return parts if any(isinstance(part, Image) for part in parts) else "".join(map(str, parts))
