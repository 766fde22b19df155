"""Runs a native model on the CPU kernels, by replaying its recorded forward pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.models.base import CausalLM
from wakeful_runtime.engine.ops.batch import BLOCK_SIZE, InputBatch
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS
from wakeful_runtime.engine.ops.cpu.kernels.paged_cache import page_bytes
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool
from wakeful_runtime.engine.ops.cpu.kv_cache import CpuKVCache
from wakeful_runtime.engine.ops.cpu.ops import CpuOps, Floats, Stage, Workspace
from wakeful_runtime.engine.ops.interface import AttentionSpecs
from wakeful_runtime.engine.ops.kv_layout import KVCacheLayout
from wakeful_runtime.engine.ops.state_layout import state_bytes
from wakeful_runtime.engine.runner import AdapterFiles, ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.inputs import prepare_inputs

if TYPE_CHECKING:
    from wakeful_runtime.engine.kv_cache.memory import KVMemory

_Segment = tuple[list[Stage], list[Floats] | None]
"""A part of a recording, and the buffers that the next part reads. The last has None."""


class Recording:
    """A forward pass, split after the last op that writes the KV cache or recurrent state.

    Every row must get that far, to fill the KV cache and advance the state. What follows runs only
    for the rows whose logits or hidden states are needed, which is one row of a whole prompt.
    """

    def __init__(self, model: CausalLM, workspace: Workspace, *, num_adapters: int) -> None:
        self._workspace = workspace
        ops = CpuOps(workspace, num_adapters=num_adapters)
        hidden = model.forward(ops)
        hidden_end = ops.position
        logits = model.compute_logits(ops, hidden)
        self._logits = ops.materialize(logits)
        self._to_logits = ops.compile(ops.cache_writes_end, ops.position)
        # Only now is the final norm given a call of its own. For logits it is fused with the head.
        self._hidden = ops.materialize(hidden)
        self._to_hidden_states = ops.compile(ops.cache_writes_end, hidden_end)
        self._to_fill_cache = ops.compile(0, ops.cache_writes_end)
        self._live = ops.live_after_cache_writes
        self._ops = ops

    def fill_cache(self, batch: InputBatch) -> Iterator[slice]:
        """Computes the batch in runs of up to `MAX_ROWS` rows, which is what the buffers hold.

        Yields the rows of each run while they are in the buffers, ready for their outputs.
        """
        count = len(batch.token_ids)
        runs = [slice(first, min(first + MAX_ROWS, count)) for first in range(0, count, MAX_ROWS)]
        segments: list[_Segment] = [(self._to_fill_cache, None)]
        if batch.last_visible is not None:
            last_rows = [rows.stop - 1 for rows in runs]
            if (batch.last_visible[last_rows] > batch.positions[last_rows]).any():
                segments = self._between_image_barriers
        saved: list[list[tuple[Floats, Floats]]] = [[] for _ in runs]
        for stages, live in segments:
            for rows, copies in zip(runs, saved, strict=True):
                self._workspace.select_rows(batch, rows)
                for buffer, copy in copies:
                    buffer[: len(copy)] = copy
                for stage in stages:
                    stage(rows.stop - rows.start)
                if live is None:
                    yield rows
                else:
                    copies[:] = [(each, each[: rows.stop - rows.start].copy()) for each in live]

    @cached_property
    def _between_image_barriers(self) -> list[_Segment]:
        """An image that lies in several runs attends to keys that a later run writes.

        So all runs go through one layer before any goes through the next.
        """
        ops = self._ops
        stops = [(0, None), *ops.image_barriers, (ops.cache_writes_end, None)]
        return [(ops.compile(start, end), live) for (start, _), (end, live) in pairwise(stops)]

    def logits(self, rows: NDArray[np.int64]) -> Floats:
        """Returns a view that is valid until the next run."""
        self._finish(self._to_logits, rows)
        return self._logits[: len(rows)]

    def hidden_states(self, rows: NDArray[np.int64]) -> Floats:
        """Restores the buffers afterwards, so that `logits` can follow."""
        saved = [each[: rows[-1] - self._workspace.rows.start + 1].copy() for each in self._live]
        self._finish(self._to_hidden_states, rows)
        hidden = self._hidden[: len(rows)].copy()
        for live, copy in zip(self._live, saved, strict=True):
            live[: len(copy)] = copy
        return hidden

    def _finish(self, stages: list[Stage], rows: NDArray[np.int64]) -> None:
        """Moves some rows of the batch to the front of the buffers, and runs the stages on them."""
        local = rows - self._workspace.rows.start
        if local[-1] >= len(local):
            for live in self._live:
                live[: len(local)] = live[local]
        self._workspace.select_output_rows(rows)
        for stage in stages:
            stage(len(rows))


class CpuRunnerBase:
    """What the runners share whose KV cache and attention are those of the CPU kernels."""

    def __init__(self, specs: AttentionSpecs, info: ModelInfo, pool: ThreadPool) -> None:
        self._pool, self._layout = pool, KVCacheLayout(specs)
        format_ = pool.target.cache_format(info.dtype)
        self.info = replace(
            info,
            block_size=BLOCK_SIZE,
            block_bytes=sum(self._layout.page_sizes(partial(page_bytes, format_=format_))),
            cache_groups=self._layout.groups,
        )
        self._num_blocks = self._num_states = 0
        self._hidden_states: list[Floats] = []
        self._state_arrays: list[NDArray[Any]] = []

    def free_device_bytes(self) -> int | None:
        return None

    def allocate(self, block_count: int, state_count: int = 0) -> None:
        self._num_blocks, self._num_states = block_count, state_count
        self._kv_cache = self._new_kv_cache(block_count)

    def hidden_states(self) -> Floats:
        return np.concatenate(self._hidden_states or [np.zeros((0, 0), np.float32)])

    def release(self, sequence_id: int) -> None:
        """All of a sequence's state is in its blocks and its slots."""

    def kv_memory(self) -> "KVMemory":
        from wakeful_runtime.engine.kv_cache.memory import HostMemory, KVMemory

        cache, states = self._kv_cache, self._state_arrays
        blocks = cache.arrays_by_block()
        layout = [each.shape[1:] for each in (*blocks, *states)]
        rounding = self._pool.target.multiplies_bfloat16
        format_ = repr((type(self).__name__, cache.format, rounding, cache.layout.groups, layout))
        return KVMemory(format_, HostMemory(blocks), HostMemory(states))

    def _new_kv_cache(self, num_blocks: int) -> CpuKVCache:
        return CpuKVCache(self._layout, self._pool, dtype=self.info.dtype, num_blocks=num_blocks)


class CpuModelRunner(CpuRunnerBase):
    def __init__(self, model: CausalLM, info: ModelInfo, pool: ThreadPool) -> None:
        info = replace(info, state_bytes=state_bytes(model.state_shapes()))
        super().__init__(model.attention_specs(), info, pool)
        self._model = model

    def add_adapter(self, name: str, files: AdapterFiles) -> None:
        self.info = self._model.add_adapter(name, files, self.info)
        vars(self).pop("_with_lora", None)

    def remove_adapter(self, name: str) -> None:
        self.info = self._model.remove_adapter(name, self.info)
        vars(self).pop("_with_lora", None)

    def allocate(self, block_count: int, state_count: int = 0) -> None:
        super().allocate(block_count, state_count)
        states = None
        if shapes := self._model.state_shapes():
            # Most wakes have no recurrent layers, and are spared this import.
            from wakeful_runtime.engine.ops.cpu.state_pool import CpuStatePool

            states = CpuStatePool(shapes, self._pool.target, state_count)
            self._state_arrays = [states.slots]
        self._workspace = Workspace(self._pool, self._kv_cache, states)
        self._base = Recording(self._model, self._workspace, num_adapters=0)

    @cached_property
    def _with_lora(self) -> Recording:
        """It has the addresses of the adapters' weights, so it is made again when they change."""
        return Recording(self._model, self._workspace, num_adapters=len(self.info.adapters))

    def forward(self, scheduled: Sequence[ScheduledTokens]) -> Floats:
        batch = prepare_inputs(scheduled, self.info, self._num_blocks, self._num_states)
        return self._run(self._with_lora if batch.uses_lora else self._base, batch)

    def _run(self, recording: Recording, batch: InputBatch) -> Floats:
        chunks, self._hidden_states = [], []
        for rows in recording.fill_cache(batch):
            wanted = batch.hidden_state_rows
            if len(wanted) and len(wanted := _within(wanted, rows)):
                self._hidden_states.append(recording.hidden_states(wanted))
            if len(wanted := _within(batch.logits_rows, rows)):
                logits = recording.logits(wanted)
                # A later run would overwrite the view, unless this is the last.
                chunks.append(logits if rows.stop == len(batch.token_ids) else logits.copy())
        if len(chunks) == 1:
            return chunks[0]
        return np.concatenate([np.zeros((0, self.info.vocab_size), np.float32), *chunks])


def _within(wanted: NDArray[np.int64], rows: slice) -> NDArray[np.int64]:
    inside: NDArray[np.int64] = wanted[(rows.start <= wanted) & (wanted < rows.stop)]
    return inside
