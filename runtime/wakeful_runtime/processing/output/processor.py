"""Decides what each generated token says, and whether it is the last."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from wakeful_api.contract.generation import FinishReason, ToolCallDelta
from wakeful_runtime.processing.output.stop_strings import StopMatcher
from wakeful_runtime.processing.tool_parsers.parser import ToolCallParser

if TYPE_CHECKING:  # an adapter has no use for it
    import numpy as np
    from numpy.typing import NDArray


@dataclass(slots=True)
class OutputDelta:
    """All that one token lets through."""

    text: str = ""
    reasoning: str | None = None
    tool_calls: list[ToolCallDelta] | None = None
    reason: FinishReason | None = None
    stop: str | None = None


class Detokenizer(Protocol):
    def push(self, token: int) -> str: ...

    def flush(self) -> str: ...


class GrammarMatcher(Protocol):
    """One that steers our own sampler also has `allowed`."""

    @property
    def may_end(self) -> bool: ...

    def push(self, token: int) -> bool:
        """Whether nothing can follow."""
        ...


class OutputProcessor:
    """All that it releases follows from its arguments and the tokens, so it can be replayed."""

    def __init__(
        self,
        detokenizer: Detokenizer,
        stops: list[str],
        eos_ids: frozenset[int],
        *,
        matcher: GrammarMatcher | None = None,
        reader: ToolCallParser | None = None,
        identity: bytes = b"",
    ) -> None:
        """The ids of its tool calls are made from `identity`."""
        self._detokenizer = detokenizer
        self._stops = StopMatcher(stops)
        self._guide = matcher
        self._allowed = getattr(matcher, "allowed", None)
        self._reader = reader
        self._identity = identity
        self._has_called = False
        self.eos_ids = eos_ids
        self.is_constrained = matcher is not None
        self.reasoning_tokens = 0

    def allowed(self) -> "NDArray[np.bool_] | None":
        """Which tokens may come next. This and `push` raise `RequestError` if the grammar fails."""
        return self._allowed() if self._allowed else None

    def push(self, token: int, *, is_at_limit: bool) -> OutputDelta:
        matcher = self._guide
        # An ordinary token that is to end the answer is only text until the grammar is satisfied.
        is_eos = token in self.eos_ids and (matcher is None or matcher.may_end)
        is_complete = is_eos or (matcher is not None and matcher.push(token))
        is_last = is_complete or is_at_limit
        piece = "" if is_eos else self._text_of(token)
        if is_last:
            piece += self._detokenizer.flush()
        release = self._read(self._reader, piece, is_last) if self._reader else OutputDelta(piece)
        release.text = self._stops.push(release.text)
        if stop := self._stops.matched:
            release.reason, release.stop, release.tool_calls = FinishReason.STOP, stop, None
        elif is_last:
            release.text += self._stops.flush()
            complete = FinishReason.TOOL_CALLS if self._has_called else FinishReason.EOS
            release.reason = complete if is_complete else FinishReason.LENGTH
        return release

    def _text_of(self, token: int) -> str:
        if self._reader and (mark := self._reader.marks.get(token)):
            return self._detokenizer.flush() + mark
        return self._detokenizer.push(token)

    def _read(self, reader: ToolCallParser, piece: str, is_last: bool) -> OutputDelta:
        was_thinking = reader.is_thinking
        reading = reader.push(piece, is_last=is_last)
        self.reasoning_tokens += was_thinking or reader.is_thinking
        self._has_called |= bool(reading.calls)
        calls = [call if call.name is None else self._with_id(call) for call in reading.calls]
        return OutputDelta(reading.text, reading.reasoning or None, calls or None)

    def _with_id(self, call: ToolCallDelta) -> ToolCallDelta:
        digest = hashlib.blake2b(self._identity + b"%d" % call.index, digest_size=12)
        return call.model_copy(update={"id": f"call_{digest.hexdigest()}"})
