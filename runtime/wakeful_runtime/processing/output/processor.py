"""Turns each generated token into what the client sees, and decides whether the answer has ended.

The output depends only on the request and the tokens, so another replica can replay it.
"""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from wakeful_api.contract.generation import FinishReason, ToolCallDelta
from wakeful_runtime.processing.tokenizer.base import Detokenizer
from wakeful_runtime.processing.tool_parsers.budget import ReasoningBudget
from wakeful_runtime.processing.tool_parsers.parser import AnswerParser
from wakeful_runtime.processing.tool_parsers.stream import partial_match_start

if TYPE_CHECKING:  # A wake loads neither the grammars' code nor, for llama.cpp, NumPy.
    import numpy as np
    from numpy.typing import NDArray

    from wakeful_runtime.processing.structured_output.compiler import GrammarMatcher


@dataclass(slots=True)
class OutputDelta:
    """The output that one token adds. It includes any text that was held back until this token."""

    text: str = ""
    reasoning: str | None = None
    tool_calls: list[ToolCallDelta] | None = None
    reason: FinishReason | None = None
    stop: str | None = None


class OutputProcessor:
    """Processes one answer. `allowed` and `push` raise `RequestError` if its grammar fails."""

    def __init__(
        self,
        detokenizer: Detokenizer,
        stops: list[str],
        eos_ids: frozenset[int],
        *,
        matcher: "GrammarMatcher | None" = None,
        parser: AnswerParser | None = None,
        budget: ReasoningBudget | None = None,
        vocab_size: int = 0,
        call_id_seed: bytes = b"",
    ) -> None:
        """A `budget` needs a `parser`, and `vocab_size` for its masks."""
        self._detokenizer = detokenizer
        self._stops = StopMatcher(stops)
        self._matcher = matcher
        self._allowed = getattr(matcher, "allowed", None)
        self._parser = parser
        self._budget, self._vocab_size = budget, vocab_size
        self._call_id_seed = call_id_seed
        self._has_tool_calls = False
        self.eos_ids = eos_ids
        self.is_constrained = matcher is not None or budget is not None
        self.reasoning_tokens = 0
        if budget and parser:
            budget.start(parser)

    @property
    def forced_token(self) -> int | None:
        """The token that must come next, because the thinking budget is spent."""
        return self._budget.forced_token if self._budget else None

    def allowed(self) -> "NDArray[np.bool_] | None":
        """Returns the `[vocab_size]` mask of tokens that may come next, unless all may."""
        if (forced := self.forced_token) is None:
            return self._allowed() if self._allowed else None
        import numpy as np

        mask = np.zeros(self._vocab_size, np.bool_)
        mask[forced] = True
        return mask

    def push(self, token: int, *, is_at_limit: bool) -> OutputDelta:
        matcher = self._matcher
        # A stop token counts as ordinary text until the grammar is satisfied.
        is_eos = token in self.eos_ids and (matcher is None or matcher.is_accepting)
        is_complete = is_eos or (matcher is not None and matcher.push(token))
        is_last = is_complete or is_at_limit
        text = "" if is_eos else self._detokenize(token)
        if is_last:
            text += self._detokenizer.flush()
        delta = self._parse(self._parser, text, is_last) if self._parser else OutputDelta(text)
        if self._budget and self._parser:
            self._budget.observe(token, self._parser, self.reasoning_tokens)
        delta.text = self._stops.push(delta.text)
        if stop := self._stops.matched:
            delta.reason, delta.stop, delta.tool_calls = FinishReason.STOP, stop, None
        elif is_last:
            delta.text += self._stops.flush()
            complete = FinishReason.TOOL_CALLS if self._has_tool_calls else FinishReason.EOS
            delta.reason = complete if is_complete else FinishReason.LENGTH
        return delta

    def _detokenize(self, token: int) -> str:
        if self._parser and (marker := self._parser.token_markers.get(token)):
            return self._detokenizer.flush() + marker
        return self._detokenizer.push(token)

    def _parse(self, parser: AnswerParser, text: str, is_last: bool) -> OutputDelta:
        was_reasoning = parser.is_reasoning
        parsed = parser.push(text, is_last=is_last)
        self.reasoning_tokens += was_reasoning or parser.is_reasoning
        self._has_tool_calls |= bool(parsed.calls)
        calls = [call if call.name is None else self._with_id(call) for call in parsed.calls]
        return OutputDelta(parsed.text, parsed.reasoning or None, calls or None)

    def _with_id(self, call: ToolCallDelta) -> ToolCallDelta:
        digest = hashlib.blake2b(self._call_id_seed + b"%d" % call.index, digest_size=12)
        return call.model_copy(update={"id": f"call_{digest.hexdigest()}"})


class StopMatcher:
    """Finds stop strings in streamed text, and holds back whatever could be the start of one."""

    def __init__(self, stops: list[str]) -> None:
        self._stops = stops
        self._held_back = ""
        self.matched: str | None = None

    def push(self, new_text: str) -> str:
        if not self._stops:
            return new_text
        text = self._held_back + new_text
        matches = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if matches:
            # The match that ends first wins, so the result does not depend on token boundaries.
            end, start = min(matches)
            self.matched, self._held_back = text[start:end], ""
            return text[:start]
        start = min(partial_match_start(text, stop) for stop in self._stops)
        self._held_back = text[start:]
        return text[:start]

    def flush(self) -> str:
        return self._held_back
