"""The slots of recurrent state on the device, and the order in which a step goes through them.

A sequence that stores its state after every row is decoding, perhaps with draft tokens. All such
sequences advance together, a row at a time. A prompt advances by itself, from write to write.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wakeful_runtime.engine.ops.batch import NO_STATE, InputBatch
from wakeful_runtime.engine.ops.state_layout import StateShapes, state_bytes
from wakeful_runtime.engine.ops.torch.transfer import StagingBuffer

Advance = Callable[..., tuple[Tensor, Tensor]]
"""Takes the states of some sequences, which it may overwrite, and then inputs shaped
(num_seqs, length, ...). Returns outputs shaped alike, and the states after the last inputs."""


class _Prompt(NamedTuple):
    read: int
    segments: list[tuple[slice, int]]
    """Consecutive rows, and the slot that gets the state after them."""


class StatePlan(NamedTuple):
    """A step's use of the pool. The decoding sequences are ordered from the longest."""

    reads: NDArray[np.int64]
    """The slot that each decoding sequence starts from."""
    rows: NDArray[np.int64]
    """The n-th row of each decoding sequence, or -1 if it has none. Shaped (depth, num_seqs),
    as is `writes`."""
    writes: NDArray[np.int64]
    order: NDArray[np.int64]
    """For each row of the batch, its place among the outputs in the order of their computation."""
    widths: list[int]
    """How many of the decoding sequences take part at each depth."""
    prompts: list[_Prompt]

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """What the device needs. A CUDA graph can be replayed with others of the same shapes."""
        return [self.reads, self.rows, self.writes, self.order]


@dataclass(frozen=True, slots=True)
class StateBatch:
    """One step's view of the pool."""

    states: dict[int, list[Tensor]]
    """For each of a layer's `state_shapes`, all slots."""
    plan: StatePlan
    tensors: Sequence[Tensor]
    """The plan's `arrays` on the device."""
    skips_decoding: bool = False

    def prompts_only(self) -> Self:
        """Its scans leave the decoding sequences' states alone, and give their rows zeros."""
        return replace(self, skips_decoding=True)

    def scan(self, slots: Tensor, advance: Advance, *inputs: Tensor) -> Tensor:
        """Takes every sequence through its rows of `inputs`, and returns each row's output.

        `slots` is one of `states`.
        """
        reads, rows, writes, order = self.tensors
        outputs = []
        if not self.skips_decoding:
            state = slots.index_select(0, reads)
            for depth, width in enumerate(self.plan.widths):
                selected = (x[rows[depth, :width]].unsqueeze(1) for x in inputs)
                output, state = advance(state[:width], *selected)
                slots.index_copy_(0, writes[depth, :width], state)
                outputs.append(output[:, 0])
        for read, segments in self.plan.prompts:
            state = slots[read, None].clone()
            for segment, write in segments:
                output, state = advance(state, *(x[None, segment] for x in inputs))
                slots[write] = state[0]
                outputs.append(output[0])
        if self.skips_decoding:
            outputs.insert(0, outputs[0].new_zeros(sum(self.plan.widths), *outputs[0].shape[1:]))
        return torch.cat(outputs).index_select(0, order)


class TorchStatePool:
    """Two more slots follow the last. One stays zero, and padding writes to the other."""

    def __init__(self, shapes: StateShapes, num_slots: int, device: torch.device) -> None:
        self._zero_slot, self._padding_slot, self._device = num_slots, num_slots + 1, device
        self.states = {
            layer: [torch.empty(num_slots + 2, *x, dtype=torch.float32, device=device) for x in own]
            for layer, own in shapes.items()
        }
        for layer in self.states.values():
            for slots in layer:
                slots[self._zero_slot] = 0

    @property
    def tensors(self) -> list[Tensor]:
        return [slots for layer in self.states.values() for slots in layer]

    def begin(self, batch: InputBatch) -> StateBatch:
        plan = self.plan(batch)
        return StateBatch(self.states, plan, StagingBuffer(plan.arrays, self._device).tensors)

    def plan(self, batch: InputBatch) -> StatePlan:
        assert batch.state_reads is not None
        assert batch.state_writes is not None
        reads = np.where(batch.state_reads == NO_STATE, self._zero_slot, batch.state_reads)
        starts, lengths = batch.query_start_loc[:-1], np.diff(batch.query_start_loc)
        is_stored = batch.state_writes != NO_STATE
        is_decoding = np.logical_and.reduceat(is_stored, starts)

        decoding = np.flatnonzero(is_decoding)
        decoding = decoding[np.argsort(-lengths[decoding], kind="stable")]
        depths = np.arange(lengths[decoding].max(initial=0))[:, None]
        is_row = depths < lengths[decoding]
        rows = np.where(is_row, starts[decoding] + depths, -1)
        writes = np.where(is_row, batch.state_writes[rows], self._padding_slot)

        prompts = []
        for seq in np.flatnonzero(~is_decoding):
            first = int(starts[seq])
            ends = (np.flatnonzero(is_stored[first : first + lengths[seq]]) + first + 1).tolist()
            segments = [
                (slice(start, end), int(batch.state_writes[end - 1]))
                for start, end in zip([first, *ends], ends, strict=False)
            ]
            prompts.append(_Prompt(int(reads[seq]), segments))
        computed = np.append(rows[is_row], np.flatnonzero(~is_decoding[batch.seq_indices]))
        widths = is_row.sum(axis=1).tolist()
        return StatePlan(reads[decoding], rows, writes, np.argsort(computed), widths, prompts)

    def padded(self, plan: StatePlan | None, depth: int, num_seqs: int, num_rows: int) -> StatePlan:
        """Fits a plan that has no prompts to the fixed shapes of a CUDA graph."""
        reads, order = np.full(num_seqs, self._zero_slot), np.zeros(num_rows, np.int64)
        writes = np.full((depth, num_seqs), self._padding_slot)
        rows = np.full_like(writes, -1)
        if plan:
            width = len(plan.reads)
            reads[:width], rows[:, :width], writes[:, :width] = plan.reads, plan.rows, plan.writes
            order[: len(plan.order)] = np.flatnonzero(writes != self._padding_slot)[plan.order]
        return StatePlan(reads, rows, writes, order, [num_seqs] * depth, [])


def working_bytes(shapes: StateShapes, num_seqs: int) -> int:
    """The memory that decoding needs beside the pool, for copies of one layer's states."""
    return 2 * num_seqs * max(state_bytes({layer: own}) for layer, own in shapes.items())
