"""The spans of one step, laid end to end as rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens

BLOCK_SIZE = 16


@dataclass(frozen=True, slots=True)
class Batch:
    tokens: NDArray[np.int64]
    positions: NDArray[np.int64]
    span_of_row: NDArray[np.int64]
    bounds: NDArray[np.int64]
    """Span `i` is the rows from `bounds[i]` up to `bounds[i + 1]`."""
    tables: NDArray[np.int64]
    """The blocks of each span, padded with zeros."""
    logit_rows: NDArray[np.int64]
    state_rows: NDArray[np.int64]

    @classmethod
    def of(cls, spans: Sequence[ScheduledTokens], info: ModelInfo, block_count: int) -> Self:
        """Checks every index, since the kernels check none."""
        tokens: list[int] = []
        positions: list[int] = []
        span_of_row: list[int] = []
        logit_rows: list[int] = []
        state_rows: list[int] = []
        bounds = [0]
        needed = [-(-(span.start + len(span.token_ids)) // info.block_size) for span in spans]
        tables = np.zeros((len(spans), max(needed)), np.int64)
        for index, (span, blocks) in enumerate(zip(spans, needed, strict=True)):
            length = len(span.token_ids)
            span.check()
            if len(span.block_tables[0]) < blocks:
                raise ValueError(f"sequence {span.sequence_id} has too few blocks")
            tables[index, :blocks] = span.block_tables[0][:blocks]
            tokens += span.token_ids
            positions += range(span.start, span.start + length)
            span_of_row += [index] * length
            logit_rows += range(len(tokens) - span.num_logits, len(tokens))
            state_rows += range(len(tokens) - span.num_hidden_states, len(tokens))
            bounds.append(len(tokens))
        if not 0 <= min(tokens) <= max(tokens) < info.vocab_size:
            raise ValueError(f"a token is outside the vocabulary of {info.vocab_size}")
        if max(positions) >= info.context_length:
            raise ValueError(f"a position is outside the context of {info.context_length}")
        if not 0 <= tables.min() <= tables.max() < block_count:
            raise ValueError(f"a block is outside the cache of {block_count}")
        return cls(
            tokens=np.array(tokens, np.int64),
            positions=np.array(positions, np.int64),
            span_of_row=np.array(span_of_row, np.int64),
            bounds=np.array(bounds, np.int64),
            tables=tables,
            logit_rows=np.array(logit_rows, np.int64),
            state_rows=np.array(state_rows, np.int64),
        )


def picture_rows(
    spans: Sequence[ScheduledTokens],
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
    """For each picture that the spans reach: its rows among theirs, and those rows' vectors."""
    first_row = 0
    for span in spans:
        for image in span.images:
            reach = (span.start, span.start + len(span.token_ids))
            first, end = np.searchsorted(image.positions, reach)
            if first < end:
                rows = image.positions[first:end] + (first_row - span.start)
                yield rows, image.vectors[first:end]
        first_row += len(span.token_ids)
