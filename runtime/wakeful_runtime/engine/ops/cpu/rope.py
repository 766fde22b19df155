"""What rotary position embeddings multiply by, for the rows of the current run."""

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import InputBatch
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS
from wakeful_runtime.engine.ops.interface import Rope


class RopeTable:
    def __init__(self, rope: Rope) -> None:
        self._rope = rope
        self.cos_sin = np.zeros((MAX_ROWS, 2, len(rope.inv_freq)), np.float32)
        self.query_scales = np.ones(MAX_ROWS, np.float32) if rope.query_scaling else None

    def select_rows(self, batch: InputBatch, rows: slice | NDArray[np.int64]) -> None:
        rope, positions = self._rope, batch.positions[rows, None]
        if rope.query_scaling and self.query_scales is not None:
            beta, period = rope.query_scaling
            self.query_scales[: len(positions)] = 1 + beta * np.log1p(positions[:, 0] // period)
        if rope.mrope_axes is not None and batch.mrope_positions is not None:
            positions = batch.mrope_positions[:, rows][rope.mrope_axes].T
        angles = positions.astype(np.float32, order="C") * rope.inv_freq
        cos_sin = self.cos_sin[: len(angles)]
        np.cos(angles, out=cos_sin[:, 0])
        np.sin(angles, out=cos_sin[:, 1])
        if rope.attention_factor != 1:
            cos_sin *= rope.attention_factor
