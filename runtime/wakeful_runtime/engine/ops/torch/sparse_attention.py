"""Attention in which each query attends only to the earlier tokens that an indexer chose for it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wakeful_runtime.engine.ops.interface import AttentionSpec
from wakeful_runtime.engine.ops.torch.gather_attention import attend_gathered

# Each row has a copy of its own tokens, so rows go in chunks of this many numbers.
_MAX_GATHERED = 1 << 23


@dataclass(frozen=True, slots=True)
class PagedLayer:
    """What one layer keeps in the KV cache, by a sequence's index in the batch and a position."""

    slots: Tensor
    """Shaped (num_blocks * block_size, heads, head_dim)."""
    block_tables: Tensor
    block_size: int

    def write(self, seqs: Tensor | int, positions: Tensor, values: Tensor) -> None:
        self.slots[self._slots_of(seqs, positions)] = values.to(self.slots.dtype)

    def read(self, seqs: Tensor | int, positions: Tensor) -> Tensor:
        return self.slots[self._slots_of(seqs, positions)]

    def _slots_of(self, seqs: Tensor | int, positions: Tensor) -> Tensor:
        blocks = self.block_tables[seqs, positions // self.block_size].long()
        return blocks * self.block_size + positions % self.block_size


def attend_selected(
    spec: AttentionSpec,
    cache: PagedLayer,
    seqs: Tensor,
    queries: Tensor,
    selected: Tensor,
    sinks: Tensor | None,
) -> Tensor:
    """`seqs` has each row's sequence. `selected` has its positions, and -1 where it has fewer."""
    size = max(_MAX_GATHERED // (selected.shape[1] * cache.slots[0].numel()), 1)
    outputs = []
    for first in range(0, len(queries), size):
        rows = slice(first, first + size)
        # A masked key must still be a number, which that of the first token always is.
        gathered = cache.read(seqs[rows, None], selected[rows].clamp(min=0)).to(queries.dtype)
        parts = torch.unflatten(gathered, 2, (spec.kv_parts, -1))
        outputs.append(attend_gathered(spec, queries[rows], parts, selected[rows, None] < 0, sinks))
    return torch.cat(outputs)
