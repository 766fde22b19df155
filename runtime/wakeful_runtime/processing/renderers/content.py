"""A message's content, which is either a text or a list of texts and images."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from wakeful_api.contract.chat import Image

Content = str | list[str | Image]


@dataclass(frozen=True, slots=True)
class ImagePlaceholder:
    """The token that stands for an image in a rendered prompt, and the text around it."""

    id: int
    opener: str = ""
    closer: str = ""
    """The model's chat template writes these two. Any other prompt is given them."""
    padding: str = ""
    """The model's processor adds this on both sides, where it may merge with the text's tokens."""
    is_text: bool = False
    """Whether a chat template is given it as text, since the engine adds the model's markers."""


def parts_of(content: Content) -> list[str | Image]:
    return [content] if isinstance(content, str) else content


def images_in(content: Content) -> list[Image]:
    return [part for part in parts_of(content) if isinstance(part, Image)]


def join_contents(contents: Iterable[Content], separator: str = "") -> Content:
    """Merges adjacent texts, so that a control token split between two of them is escaped too."""
    pieces = [part for each in contents if each for part in (separator, *parts_of(each))][1:]
    parts: list[str | Image] = []
    for is_text, group in groupby(filter(None, pieces), lambda part: isinstance(part, str)):
        run = list(group)
        parts += ["".join(map(str, run))] if is_text else run
    return parts if images_in(parts) else "".join(map(str, parts))
