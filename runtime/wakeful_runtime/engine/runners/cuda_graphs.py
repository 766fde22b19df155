"""Replays a decoding step as one CUDA graph, in place of hundreds of launches from Python.

A graph has fixed shapes and addresses. So each row becomes a span of its own, which also serves a
step with guesses, and rows and block tables are padded to one of a few sizes. A size is captured
when it is first needed, which keeps the others out of a wake.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from wakeful_runtime.engine.ops.batch import Batch
from wakeful_runtime.engine.ops.torch import cuda as cuda
from wakeful_runtime.engine.ops.torch.attention import Method
from wakeful_runtime.engine.ops.torch.batch import Mix, Step, step_arrays
from wakeful_runtime.engine.ops.torch.transfer import Arrays, StagingBuffer
from wakeful_runtime.engine.runner import ModelInfo

_ROWS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
# Each of a span's rows reads the sequence's cache for itself.
_LONGEST_SPAN = 16
_LEAST_REACH = 512
_TOLERANCE = 0.02


class _Size(NamedTuple):
    rows: int
    reach: int
    adapters: int


@dataclass(frozen=True, slots=True)
class _Graph:
    inputs: StagingBuffer
    replay: cuda.Work


class Graphs:
    def __init__(
        self,
        compute: Callable[[Step], torch.Tensor],
        capture: cuda.Capture,
        method: Method,
        info: ModelInfo,
        spare_block: int,
        device: torch.device,
    ) -> None:
        """Rows of padding write to `spare_block`, which no sequence has."""
        self._compute, self._capture, self._method = compute, capture, method
        self._info, self._spare_block, self._device = info, spare_block, device
        self._graphs: dict[_Size, _Graph] = {}
        self._logits: torch.Tensor | None = None
        self._has_failed = False

    def run(self, batch: Batch, mix: Mix) -> torch.Tensor | None:
        """Logits for every row, until the next call. None if the step must run without a graph."""
        if (size := self._size(batch, mix)) is None:
            return None
        arrays = self._padded(size, batch, mix)
        if graph := self._graphs.get(size):
            graph.inputs.refill(arrays)
            graph.replay()
        elif self._has_failed or not self._add(size, arrays):
            return None
        return self._logits

    def _size(self, batch: Batch, mix: Mix) -> _Size | None:
        rows = next((each for each in _ROWS if each >= len(batch.tokens)), None)
        if not rows or len(batch.state_rows) or np.diff(batch.bounds).max() > _LONGEST_SPAN:
            return None
        context = self._info.context_length
        length = min(max(1 << int(batch.positions.max()).bit_length(), _LEAST_REACH), context)
        reach = self._method.reach(rows, length, context)
        return _Size(rows, reach, mix.shape[1]) if reach else None

    def _padded(self, size: _Size, batch: Batch | None = None, mix: Mix | None = None) -> Arrays:
        block_size = self._info.block_size
        tokens, positions = np.zeros((2, size.rows), np.int64)
        tables = np.full((size.rows, -(-size.reach // block_size)), self._spare_block)
        padded_mix = np.zeros((size.rows, size.adapters), np.float32)
        if batch:
            count = len(batch.tokens)
            tokens[:count], positions[:count], padded_mix[:count] = (
                batch.tokens,
                batch.positions,
                mix,
            )
            tables[:count, : batch.tables.shape[1]] = batch.tables[batch.span_of_row]
        bounds = np.arange(size.rows + 1)
        padded = Batch(tokens, positions, bounds[:-1], bounds, tables, bounds[:-1], bounds[:0])
        return step_arrays(padded, padded_mix, block_size)

    def _add(self, size: _Size, arrays: Arrays) -> bool:
        """Captures on padding alone, so that the check shows whether a replay follows its inputs.

        A step may be computed twice: it writes the same keys and values again.
        """

        def trial() -> None:
            inputs = StagingBuffer(self._padded(size), self._device)
            fields: list[Any] = [*inputs.tensors, [(1, size.reach)] * size.rows]
            step = Step(*fields)
            replay = self._capture(lambda: self._keep(self._compute(step)))
            inputs.refill(arrays)
            replay()
            expected = self._compute(step)
            assert self._logits is not None
            # One request's overflow is no fault of the graph's.
            pair = (x.nan_to_num(0, 0, 0) for x in (self._logits[: size.rows], expected))
            cuda.check_close(next(pair), next(pair), _TOLERANCE)
            self._graphs[size] = _Graph(inputs, replay)

        slower = "such steps are launched from Python, which is slower"
        what = f"A graph for {size.rows} rows of up to {size.reach} tokens"
        self._has_failed = not cuda.passes_self_test(self._device, what, slower, trial)
        return not self._has_failed

    def _keep(self, logits: torch.Tensor) -> None:
        """The buffer is made by the run that precedes the first capture."""
        if self._logits is None:
            self._logits = logits.new_empty(_ROWS[-1], logits.shape[1])
        self._logits[: len(logits)] = logits
