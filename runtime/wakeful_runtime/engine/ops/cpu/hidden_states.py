"""The final hidden state of every cached token, which a multi-token prediction head reads."""

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE, InputBatch


def hidden_state_dtype(dtype: str) -> np.dtype[np.floating]:
    """They come from a norm, so float16 has the range."""
    return np.dtype(np.float32 if dtype == "float32" else np.float16)


class CpuHiddenStateCache:
    """It is paged as the KV cache is, by the block tables of the first cache group."""

    def __init__(self, num_blocks: int, width: int, dtype: str) -> None:
        self.memory = np.empty((num_blocks, BLOCK_SIZE, width), hidden_state_dtype(dtype))

    def store(self, batch: InputBatch, rows: slice, values: NDArray[np.float32]) -> None:
        self.memory[_places(batch, rows, batch.positions[rows])] = values

    def previous(self, batch: InputBatch, rows: slice) -> NDArray[np.floating]:
        return self.memory[_places(batch, rows, np.maximum(batch.positions[rows] - 1, 0))]


def _places(
    batch: InputBatch, rows: slice, positions: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    nth_block, offsets = np.divmod(positions, BLOCK_SIZE)
    return batch.block_tables[0, batch.seq_indices[rows], nth_block], offsets
