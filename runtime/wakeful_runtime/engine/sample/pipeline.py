"""Everything that one request does to a row of logits before a token is sampled."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wakeful_api.contract.errors import invalid_request
from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logits_processors import LogitsEdits, LogitsProcessor
from wakeful_runtime.engine.sample.mirostat import Mirostat
from wakeful_runtime.processing.output.processor import OutputProcessor

_MINUS_INFINITY_BITS = np.float32(-np.inf).view(np.uint32)


@dataclass(frozen=True, slots=True)
class LogitsPipeline:
    processors: Sequence[LogitsProcessor] = ()
    min_length: int = 0
    """End-of-sequence tokens are banned until prompt and output together are this long."""
    mirostat: Mirostat | None = None
    ban_field: str | None = None
    """The request field to name in the error if every token is banned."""

    def apply(self, logits: Floats, tokens: list[int], output_processor: OutputProcessor) -> None:
        eos_ids = [token for token in output_processor.eos_ids if 0 <= token < len(logits)]
        original_eos_logits = logits[eos_ids]
        for processor in self.processors:
            processor.apply(logits, tokens)
        if len(tokens) < self.min_length:
            logits[eos_ids] = -np.inf
        if (allowed := output_processor.allowed()) is not None:
            # Adding a mask is several times as fast as a masked assignment, which branches.
            logits += np.multiply(~allowed, _MINUS_INFINITY_BITS).view(np.float32)
        if (self.ban_field or self.min_length) and logits.max() == -np.inf:
            # An output that cannot go on may end instead, as when its grammar is complete.
            logits[eos_ids] = np.where(
                allowed is None or allowed[eos_ids], original_eos_logits, -np.inf
            )
            if logits.max() == -np.inf and self.ban_field:
                message = "Every token that could come next is banned."
                raise invalid_request(message, self.ban_field)
        if self.mirostat and np.isfinite(logits.max()):
            self.mirostat.truncate(logits)

    def edits(self, tokens: list[int], output_processor: OutputProcessor) -> LogitsEdits | None:
        """Describes `apply` as data, for a row on a GPU. None means that the host must process it.

        The edits lack the way out that `apply` has when every token is banned.
        """
        edits = LogitsEdits()
        if self.mirostat or not all(each.add_edits(edits, tokens) for each in self.processors):
            return None
        if len(tokens) < self.min_length:
            eos_ids = [token for token in output_processor.eos_ids if token >= 0]
            edits.bans.append(np.array(eos_ids, np.intp))
        if (allowed := output_processor.allowed()) is not None:
            edits.allowed = np.packbits(allowed, bitorder="little")
        return edits

    def fork(self) -> Self:
        """Returns a pipeline that may read draft tokens, which this one must not remember."""
        return replace(self, processors=[copy(each) for each in self.processors])
