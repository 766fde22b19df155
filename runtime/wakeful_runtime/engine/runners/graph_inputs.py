"""The inputs of one CUDA graph, which keep their addresses and are written anew for each step."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import InputBatch
from wakeful_runtime.engine.ops.torch.batch import device_arrays
from wakeful_runtime.engine.ops.torch.transfer import Arrays, MirroredBuffer, pinned


class GraphInputs:
    """Each row is a sequence of its own. A step writes only its own rows of the host's arrays."""

    def __init__(
        self, padding: InputBatch, state_arrays: Arrays, block_tables: torch.Tensor, block_size: int
    ) -> None:
        """`padding` has the graph's shape. `block_tables` is as wide as a context is long."""
        self._block_tables, self._block_size = block_tables, block_size
        self._padding = device_arrays(padding, block_size)
        self._padding_tables = self._padding.pop("block_tables")
        self._buffer = MirroredBuffer([*self._padding.values(), *state_arrays], block_tables.device)
        self._arrays = dict(zip(self._padding, self._buffer.arrays, strict=False))
        self._num_rows = 0
        self.tensors: dict[str, Any] = dict(zip(self._padding, self._buffer.tensors, strict=False))
        """By their field in `DeviceBatch`."""
        self.tensors["block_tables"] = block_tables
        self.state_tensors = self._buffer.tensors[len(self._padding) :]
        self._send_tables(self._padding_tables)

    def send(self, batch: InputBatch, state_arrays: Arrays) -> None:
        count, positions, tables = len(batch.token_ids), batch.positions, batch.block_tables
        nth_block, offsets = np.divmod(positions, self._block_size)
        slots = tables[:, batch.seq_indices, nth_block] * self._block_size + offsets
        by_row = {
            "token_ids": batch.token_ids,
            "positions": positions,
            "slot_mapping": slots,
            "seq_lens": positions + 1,
        }
        if batch.mrope_positions is not None:
            by_row["mrope_positions"] = batch.mrope_positions
        for name, values in by_row.items():
            self._arrays[name][..., :count] = values
            if count < self._num_rows:
                self._arrays[name][..., count:] = self._padding[name][..., count:]
        if batch.uses_lora:
            scales = self._arrays["lora_scales"]
            scales[:count], scales[count:] = batch.lora_scales, 0
        for own, values in zip(self._buffer.arrays[len(self._arrays) :], state_arrays, strict=True):
            own[:] = values
        self._num_rows = count
        self._buffer.send()

        padded = np.empty((*self._padding_tables.shape[:2], tables.shape[2]), np.int32)
        padded[:, :count] = tables if count == tables.shape[1] else tables[:, batch.seq_indices]
        padded[:, count:] = self._padding_tables[:, count:]
        self._send_tables(padded)

    def _send_tables(self, tables: NDArray[Any]) -> None:
        """Sends only the columns that are in use. No kernel reads the rest."""
        columns = self._block_tables.narrow(2, 0, tables.shape[2])
        columns.copy_(pinned(tables, columns.device), non_blocking=True)
