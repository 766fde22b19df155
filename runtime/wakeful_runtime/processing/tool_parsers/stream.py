"""A text that arrives in pieces, and the steps in which parsers read it.

A step is a generator that yields whenever it needs more text. No step keeps more unread text than
a marker is long, so parsing takes time in proportion to the answer.
"""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from wakeful_runtime.processing.tool_parsers.formats import split_at_tokens

T = TypeVar("T")
Step = Generator[None, None, T]
Emit = Callable[[str], None]

_FIRST_SURROGATE = 0xD800


@dataclass(frozen=True, slots=True)
class TagToken:
    """A token that is part of a marker. The same text made of other tokens is only text."""

    id: int
    text: str
    output_text: str
    """What the client gets where the token has no meaning as a tag."""


class TextStream:
    """Each `TagToken` arrives as one surrogate, which decoded text never holds."""

    def __init__(self, tags: Iterable[TagToken]) -> None:
        by_surrogate = {chr(_FIRST_SURROGATE + number): tag for number, tag in enumerate(tags)}
        self.surrogates: Mapping[int, str] = {tag.id: each for each, tag in by_surrogate.items()}
        self._tags = tuple((tag.text, each) for each, tag in by_surrogate.items())
        self._output_texts = {ord(each): tag.output_text for each, tag in by_surrogate.items()}
        self.unread = ""
        self.is_ended = False

    def encode(self, marker: str) -> str:
        """Returns the marker as it appears in `unread`."""
        return _encode(marker, self._tags)

    def decode(self, text: str) -> str:
        return text.translate(self._output_texts)

    def take(self, length: int | None = None) -> str:
        text = self.unread[:length]
        self.unread = self.unread[len(text) :]
        return text

    def peek_character(self) -> Step[str]:
        while not self.unread:
            yield
        return self.unread[0]

    def skip_space(self) -> Step[str]:
        skipped = []
        while True:
            skipped.append(self.take(len(self.unread) - len(self.unread.lstrip(" \t\n"))))
            if self.unread or self.is_ended:
                return "".join(skipped)
            yield

    def peek(self, *markers: str) -> Step[str | None]:
        """Returns the marker that comes next, if any. None of them may begin another."""
        encoded = {self.encode(marker): marker for marker in markers}
        while True:
            for text, marker in encoded.items():
                if self.unread.startswith(text):
                    return marker
            if self.is_ended or not any(text.startswith(self.unread) for text in encoded):
                return None
            yield

    def accept(self, *markers: str) -> Step[str | None]:
        """Like `peek`, but also consumes the marker."""
        if (marker := (yield from self.peek(*markers))) is not None:
            self.take(len(self.encode(marker)))
        return marker

    def emit_until(self, markers: Iterable[str], emit: Emit, *, strips: bool = False) -> Step[str]:
        """Emits the text up to the first of the markers, which it consumes and returns.

        With `strips`, the white space before that marker is dropped.
        """
        encoded, space = {self.encode(marker): marker for marker in markers}, list[str]()
        while True:
            found = [(at, text) for text in encoded if (at := self.unread.find(text)) >= 0]
            end, marker = min(found) if found else (self._start_of_unfinished(encoded), "")
            certain = self.take(end)
            may_precede_marker = strips and encoded and (found or not self.is_ended)
            text = certain.rstrip() if may_precede_marker else certain
            if text or (space and not may_precede_marker):
                emit(self.decode("".join(space) + text))
                space.clear()
            if found:
                self.take(len(marker))
                return encoded[marker]
            space.append(certain[len(text) :])
            yield

    def _start_of_unfinished(self, encoded_markers: Iterable[str]) -> int:
        """At the end of the answer, only a marker that has got as far as a token is still one."""
        text = self.unread
        start = min((partial_match_start(text, x) for x in encoded_markers), default=len(text))
        return len(text) if self.is_ended and not self.has_unread_token else start

    @property
    def has_unread_token(self) -> bool:
        return any(surrogate in self.unread for surrogate in self.surrogates.values())

    def read_until(self, *markers: str) -> Step[tuple[str, str]]:
        """Returns the text up to the first of the markers, and that marker."""
        pieces: list[str] = []
        marker = yield from self.emit_until(markers, pieces.append)
        return "".join(pieces), marker


@lru_cache(1024)
def _encode(marker: str, tags: tuple[tuple[str, str], ...]) -> str:
    surrogates = dict(tags)
    return "".join(surrogates.get(part, part) for part in split_at_tokens(marker, surrogates))


def partial_match_start(text: str, pattern: str) -> int:
    """Returns where the longest suffix of `text` that is a prefix of `pattern` starts."""
    start = text.find(pattern[0], max(0, len(text) - len(pattern)))
    while start >= 0 and not pattern.startswith(text[start:]):
        start = text.find(pattern[0], start + 1)
    return start if start >= 0 else len(text)
