"""All that one request does to a row of logits before the draw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_runtime.engine.sample.edits import LogitsEdits
from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logits_processors import LogitsProcessor
from wakeful_runtime.engine.sample.mirostat import Mirostat
from wakeful_runtime.processing.output.processor import OutputProcessor

_MINUS_INFINITY_BITS = np.float32(-np.inf).view(np.uint32)


@dataclass(frozen=True, slots=True)
class LogitsPipeline:
    rules: Sequence[LogitsProcessor] = ()
    min_length: int = 0
    """Of prompt and answer together, before an end-of-text token may come."""
    mirostat: Mirostat | None = None
    bans_by: str | None = None
    """The field to blame if no token is left."""

    def apply(self, logits: Floats, tokens: list[int], output_processor: OutputProcessor) -> None:
        ends = [token for token in output_processor.eos_ids if 0 <= token < len(logits)]
        unsteered_ends = logits[ends]
        for rule in self.rules:
            rule.apply(logits, tokens)
        if len(tokens) < self.min_length:
            logits[ends] = -np.inf
        if (allowed := output_processor.allowed()) is not None:
            # Several times as fast as an assignment through the mask, which branches.
            logits += np.multiply(~allowed, _MINUS_INFINITY_BITS).view(np.float32)
        if (self.bans_by or self.min_length) and logits.max() == -np.inf:
            # An answer that cannot go on may end, as when its grammar is complete.
            logits[ends] = np.where(allowed is None or allowed[ends], unsteered_ends, -np.inf)
            if logits.max() == -np.inf and self.bans_by:
                message = "Every token that could come next is banned."
                raise RequestError(ErrorCode.INVALID_REQUEST, message, field=self.bans_by)
        if self.mirostat and np.isfinite(logits.max()):
            self.mirostat.narrow(logits)

    def edits(self, tokens: list[int], output_processor: OutputProcessor) -> LogitsEdits | None:
        """What `apply` does as long as some token is left. None if that takes the row itself."""
        edits = LogitsEdits()
        if self.mirostat or not all(rule.note(edits, tokens) for rule in self.rules):
            return None
        if len(tokens) < self.min_length:
            edits.bans.append(
                np.array([each for each in output_processor.eos_ids if each >= 0], np.intp)
            )
        if (allowed := output_processor.allowed()) is not None:
            edits.allowed = np.packbits(allowed, bitorder="little")
        return edits
