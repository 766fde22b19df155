"""Ends a thought that has used up its tokens, as the model itself would end it."""

import codecs
from collections import deque
from collections.abc import Callable, Sequence

from wakeful_runtime.processing.tool_parsers.parser import AnswerParser

_MAX_CHARACTER_BYTES = 4


class ReasoningBudget:
    """It depends only on the tokens so far, so a replica that resumes forces the same ones."""

    def __init__(
        self,
        max_tokens: int,
        closing: Sequence[int],
        later_closing: Sequence[int],
        bytes_of: Callable[[int], bytes],
    ) -> None:
        """A Harmony model may open a new thought at once, so `later_closing` opens its answer."""
        self._max_tokens, self._bytes_of = max_tokens, bytes_of
        self._closing, self._later_closing = closing, later_closing
        self._forced: deque[int] = deque()
        self._last_bytes = b""

    @property
    def forced_token(self) -> int | None:
        """The token that must come next, if any."""
        return self._forced[0] if self._forced else None

    def start(self, parser: AnswerParser) -> None:
        self._check(parser, 0)

    def observe(self, token: int, parser: AnswerParser, reasoning_tokens: int) -> None:
        """Takes each token after the parser has."""
        if self._forced and self._forced.popleft() != token:
            self._forced.clear()  # A replica that knew no budget wrote the tokens being replayed.
        if parser.is_reasoning and not self._forced:
            self._last_bytes = (self._last_bytes + self._bytes_of(token))[-_MAX_CHARACTER_BYTES:]
            self._check(parser, reasoning_tokens)

    def _check(self, parser: AnswerParser, reasoning_tokens: int) -> None:
        if reasoning_tokens < self._max_tokens or not parser.is_reasoning:
            return
        _, num_decoded = codecs.utf_8_decode(self._last_bytes, "ignore", False)
        if num_decoded == len(self._last_bytes) and not parser.is_within_marker:
            self._forced += self._closing
            self._closing = self._later_closing
