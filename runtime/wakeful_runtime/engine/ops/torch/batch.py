"""A step's inputs as tensors on the device."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import ImageRows, InputBatch
from wakeful_runtime.engine.ops.torch.state_pool import StateBatch
from wakeful_runtime.engine.ops.torch.transfer import StagingBuffer


@dataclass(frozen=True, slots=True)
class DeviceBatch:
    """The fields that `InputBatch` has too mean the same here."""

    token_ids: torch.Tensor
    positions: torch.Tensor
    slot_mapping: torch.Tensor
    """Where in the cache each row's keys and values go, shaped (num_groups, num_tokens)."""
    seq_indices: torch.Tensor
    query_start_loc: torch.Tensor
    seq_lens: torch.Tensor
    """The length of each sequence, with this step's tokens."""
    block_tables: torch.Tensor
    lora_scales: torch.Tensor
    sizes: list[tuple[int, int]]
    """For each sequence, its number of rows and an upper bound of its length.

    Reading a tensor would make the host wait for the device, so Python code goes by these.
    """
    logits_rows: torch.Tensor | None = None
    """None means every row."""
    hidden_state_rows: torch.Tensor | None = None
    """None means no row."""
    images: ImageRows = ()
    state: StateBatch | None = None
    """None for a model with no recurrent layers."""
    hidden_state_cache: torch.Tensor | None = None
    """For a multi-token prediction head, shaped (num_blocks, block_size, hidden_size)."""
    mrope_positions: torch.Tensor | None = None
    last_visible: torch.Tensor | None = None

    @classmethod
    def of(cls, batch: InputBatch, block_size: int, device: torch.device) -> Self:
        arrays = device_arrays(batch, block_size)
        staged = [*arrays.values(), batch.logits_rows, batch.hidden_state_rows]
        *tensors, logits_rows, hidden_state_rows = StagingBuffer(staged, device).tensors
        num_rows = np.diff(batch.query_start_loc).tolist()
        fields: dict[str, Any] = dict(zip(arrays, tensors, strict=True))
        return cls(
            **fields,
            sizes=list(zip(num_rows, arrays["seq_lens"].tolist(), strict=True)),
            logits_rows=logits_rows,
            hidden_state_rows=hidden_state_rows if len(hidden_state_rows) else None,
            images=batch.images,
        )


def device_arrays(batch: InputBatch, block_size: int) -> dict[str, NDArray[Any]]:
    """Returns the values of the tensors that the layers read, by their field in `DeviceBatch`."""
    nth_block, offsets = np.divmod(batch.positions, block_size)
    seq_lens = batch.positions[batch.query_start_loc[1:] - 1] + 1
    optional = {"mrope_positions": batch.mrope_positions, "last_visible": batch.last_visible}
    return {
        "token_ids": batch.token_ids,
        "positions": batch.positions,
        "slot_mapping": batch.block_tables[:, batch.seq_indices, nth_block] * block_size + offsets,
        "seq_indices": batch.seq_indices.astype(np.int32),
        "query_start_loc": batch.query_start_loc.astype(np.int32),
        "seq_lens": seq_lens.astype(np.int32),
        "block_tables": batch.block_tables.astype(np.int32),
        "lora_scales": batch.lora_scales,
        **{name: array for name, array in optional.items() if array is not None},
    }
