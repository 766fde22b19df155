"""The slots of recurrent state in the process's memory."""

import math
import mmap
from contextlib import suppress

import numpy as np

from wakeful_runtime.engine.ops.batch import NO_STATE, InputBatch
from wakeful_runtime.engine.ops.cpu.kernels.recurrent import CpuRecurrentLayer, StateMetadata
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.state_layout import StateShapes, state_bytes


class CpuStatePool:
    """A slot is one stretch of memory. One more follows the last, and stays zero."""

    def __init__(self, shapes: StateShapes, target: Target, num_slots: int) -> None:
        self._zero_slot = num_slots
        memory = mmap.mmap(-1, (num_slots + 1) * state_bytes(shapes), flags=mmap.MAP_PRIVATE)
        # A slot is always written whole, so huge pages waste nothing and save many page faults.
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        self.slots = rest = np.frombuffer(memory, np.float32).reshape(num_slots + 1, -1)
        self._metadata = StateMetadata()
        self.layers = {}
        for layer, own in shapes.items():
            states = []
            for size in map(math.prod, own):
                states.append(rest[:, :size])
                rest = rest[:, size:]
            self.layers[layer] = CpuRecurrentLayer(target, self._metadata, states)

    def select_rows(self, batch: InputBatch, rows: slice) -> None:
        """Tells the kernels which rows of the batch they compute next.

        A row that has no slot to write works in that of the next row that has one. The state is
        therefore also there when a run ends in the middle of a sequence.
        """
        assert batch.state_reads is not None
        assert batch.state_writes is not None
        stored = np.flatnonzero(batch.state_writes != NO_STATE)
        writes = batch.state_writes[stored[np.searchsorted(stored, np.arange(stored[-1] + 1))]]
        reads = np.empty_like(writes)
        reads[1:] = writes[:-1]
        reads[batch.query_start_loc[:-1]] = batch.state_reads
        reads[reads == NO_STATE] = self._zero_slot
        self._metadata.update(reads[rows], writes[rows], batch.seq_indices[rows])
