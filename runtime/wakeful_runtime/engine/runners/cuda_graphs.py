"""Replays a decoding step as one CUDA graph, in place of hundreds of launches from Python.

A graph has fixed shapes and addresses. So each row is treated as a sequence of its own, which also
serves a step with draft tokens, and rows and block tables are padded to one of a few sizes. A size
is captured when it is first needed, so that a wake does not wait for the others.

Recurrent layers must take a sequence's rows in order, so they have a padded plan of their own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import InputBatch
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.attention import AttentionBackend
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch, device_arrays
from wakeful_runtime.engine.ops.torch.state_pool import StateBatch, StatePlan, TorchStatePool
from wakeful_runtime.engine.ops.torch.transfer import StagingBuffer
from wakeful_runtime.engine.runner import ModelInfo

_BATCH_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
MAX_GRAPH_ROWS = _BATCH_SIZES[-1]
# Each row reads its sequence's cache for itself, so a prompt is cheaper without a graph.
_MAX_ROWS_PER_SEQ = 16
_MIN_SEQ_LEN = 512
_TOLERANCE = 0.02


class _Size(NamedTuple):
    num_rows: int
    seq_len: int
    num_adapters: int
    has_mrope_positions: bool
    state_shape: tuple[int, int] = (0, 0)
    """With recurrent layers: the most rows of one sequence, and the number of sequences."""


class CudaGraphs:
    def __init__(
        self,
        *,
        compute_logits: Callable[[DeviceBatch], torch.Tensor],
        capture: cuda.Capture,
        attention: AttentionBackend,
        states: TorchStatePool | None,
        info: ModelInfo,
        padding_block: int,
        device: torch.device,
    ) -> None:
        """Rows of padding write to `padding_block`, which belongs to no sequence."""
        self._compute_logits, self._capture, self._attention = compute_logits, capture, attention
        self._info, self._padding_block, self._device = info, padding_block, device
        self._states = states
        self._graphs: dict[_Size, tuple[StagingBuffer, cuda.Work]] = {}
        self._logits: torch.Tensor | None = None
        self._failed: set[_Size] = set()

    def run(self, batch: InputBatch) -> torch.Tensor | None:
        """Returns every row's logits, valid until the next call, or None if no graph suits."""
        if (size := self._size(batch)) is None:
            return None
        plan = None
        if self._states:
            if (plan := self._states.plan(batch)).prompts:
                return None
            size = size._replace(state_shape=(len(plan.widths), _batch_size(len(plan.reads))))
            plan = self._states.padded(plan, *size.state_shape, size.num_rows)
        # If the very first capture fails, the model is at fault and no other size would work.
        if size in self._failed or (self._failed and not self._graphs):
            return None
        arrays = list(self._padded(size, batch).values())
        if size not in self._graphs and not self._add(size, arrays, plan):
            self._failed.add(size)
            return None
        inputs, replay = self._graphs[size]
        inputs.refill(arrays + plan.arrays if plan else arrays)
        replay()
        return self._logits

    def _size(self, batch: InputBatch) -> _Size | None:
        num_rows = _batch_size(len(batch.token_ids))
        has_prompt = np.diff(batch.query_start_loc).max() > _MAX_ROWS_PER_SEQ
        if not num_rows or has_prompt or len(batch.hidden_state_rows) or batch.images:
            return None
        context = self._info.context_length
        needed = min(max(1 << int(batch.positions.max()).bit_length(), _MIN_SEQ_LEN), context)
        seq_len = self._attention.graph_seq_len(num_rows, needed, context)
        if not seq_len:
            return None
        return _Size(
            num_rows, seq_len, batch.lora_scales.shape[1], batch.mrope_positions is not None
        )

    def _padded(self, size: _Size, batch: InputBatch | None) -> dict[str, NDArray[Any]]:
        block_size, rows = self._info.block_size, np.arange(size.num_rows)
        shape = len(self._info.cache_groups), size.num_rows, -(-size.seq_len // block_size)
        mrope_positions = np.zeros((3, size.num_rows), np.int64)
        padded = InputBatch(
            token_ids=np.zeros_like(rows),
            positions=np.zeros_like(rows),
            seq_indices=rows,
            query_start_loc=np.arange(size.num_rows + 1),
            block_tables=np.full(shape, self._padding_block),
            logits_rows=rows,
            hidden_state_rows=rows[:0],
            lora_scales=np.zeros((size.num_rows, size.num_adapters), np.float32),
            mrope_positions=mrope_positions if size.has_mrope_positions else None,
        )
        if batch:
            count, tables = len(batch.token_ids), batch.block_tables[:, batch.seq_indices]
            padded.token_ids[:count] = batch.token_ids
            padded.positions[:count] = batch.positions
            if batch.mrope_positions is not None:
                mrope_positions[:, :count] = batch.mrope_positions
            padded.lora_scales[:count] = batch.lora_scales
            padded.block_tables[:, :count, : tables.shape[2]] = tables
        return device_arrays(padded, block_size)

    def _add(self, size: _Size, arrays: list[NDArray[Any]], plan: StatePlan | None) -> bool:
        """Captures on padding alone, so that the self-test shows that a replay follows its inputs.

        It is safe to compute a step again, since that writes the same keys and values. It would
        advance recurrent state again, so the self-test stores none.
        """
        state_padding = []
        if self._states and plan:
            state_padding = self._states.padded(None, *size.state_shape, size.num_rows).arrays
            arrays = arrays + self._states.without_writes(plan).arrays

        def self_test() -> None:
            padding = self._padded(size, None)
            inputs = StagingBuffer([*padding.values(), *state_padding], self._device)
            tensors: dict[str, Any] = dict(zip(padding, inputs.tensors, strict=False))
            if self._states and plan:
                on_device = inputs.tensors[len(padding) :]
                tensors["state"] = StateBatch(self._states.states, plan, on_device)
            batch = DeviceBatch(**tensors, sizes=[(1, size.seq_len)] * size.num_rows)
            replay = self._capture(lambda: self._store(self._compute_logits(batch)))
            inputs.refill(arrays)
            replay()
            expected = self._compute_logits(batch)
            assert self._logits is not None
            # A request whose numbers overflow is no fault of the graph's.
            replayed = self._logits[: size.num_rows].nan_to_num(0, 0, 0)
            cuda.check_close(replayed, expected.nan_to_num(0, 0, 0), _TOLERANCE)
            self._graphs[size] = inputs, replay

        what = f"A graph for {size.num_rows} rows of up to {size.seq_len} tokens"
        steps = "such steps" if self._graphs else "all steps"
        instead = f"{steps} are launched from Python, which is slower"
        return cuda.passes_self_test(self._device, what, instead, self_test)

    def _store(self, logits: torch.Tensor) -> None:
        """The warm-up run before the first capture allocates the buffer, outside any graph."""
        if self._logits is None:
            self._logits = logits.new_empty(_BATCH_SIZES[-1], logits.shape[1])
        self._logits[: len(logits)] = logits


def _batch_size(count: int) -> int:
    """The least size that holds so many, or 0 if none does."""
    return next((each for each in _BATCH_SIZES if each >= count), 0)
