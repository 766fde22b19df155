"""A batch as the device reads it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import Batch
from wakeful_runtime.engine.ops.torch.transfer import Arrays, StagingBuffer

Mix = NDArray[np.float32]
"""Each row's scale for each adapter. It has no columns if no row has an adapter."""


@dataclass(frozen=True, slots=True)
class Step:
    tokens: torch.Tensor
    positions: torch.Tensor
    slots: torch.Tensor
    """Where in the cache each row's keys and values go."""
    row_bounds: torch.Tensor
    key_bounds: torch.Tensor
    lengths: torch.Tensor
    """Of each span's sequence, with the span."""
    tables: torch.Tensor
    mix: torch.Tensor
    extents: list[tuple[int, int]]
    """For each span: its rows, and at least its length. The host may read only this."""
    logit_rows: torch.Tensor | None = None
    """None is all of them."""
    state_rows: torch.Tensor | None = None
    """None is none."""

    @classmethod
    def of(cls, batch: Batch, mix: Mix, block_size: int, device: torch.device) -> Self:
        arrays = step_arrays(batch, mix, block_size)
        parcel = StagingBuffer([*arrays, batch.logit_rows, batch.state_rows], device)
        *tensors, logit_rows, state_rows = parcel.tensors
        extents = list(zip(np.diff(batch.bounds).tolist(), _lengths(batch).tolist(), strict=True))
        fields: list[Any] = [*tensors, extents, logit_rows, state_rows if len(state_rows) else None]
        return cls(*fields)


def step_arrays(batch: Batch, mix: Mix, block_size: int) -> Arrays:
    """In the order of a step's tensors."""
    nth_block, offsets = np.divmod(batch.positions, block_size)
    slots = batch.tables[batch.span_of_row, nth_block] * block_size + offsets
    lengths = _lengths(batch)
    narrow = batch.bounds, np.append(0, lengths.cumsum()), lengths, batch.tables
    return [batch.tokens, batch.positions, slots, *(x.astype(np.int32) for x in narrow), mix]


def _lengths(batch: Batch) -> NDArray[np.int64]:
    return batch.positions[batch.bounds[1:] - 1] + 1
