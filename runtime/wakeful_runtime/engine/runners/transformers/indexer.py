"""Runs the indexers of sparse attention, which choose the earlier tokens that a query attends to.

An indexer keeps a small key for each token, or for each group of a few. Here those are one more
layer of the paged KV cache. The family's own code runs on one sequence at a time, with a stand-in
for transformers' cache that reads and writes that layer.
"""

from collections.abc import Callable, Iterator
from functools import cache
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from wakeful_runtime.engine.ops.torch.sparse_attention import PagedLayer
from wakeful_runtime.engine.runners.transformers.architecture import CACHE
from wakeful_runtime.engine.runners.transformers.step import CannotBatch, current_step

# An indexer scores every key for each head of each row, so a long prompt's rows go in chunks.
_MAX_SCORES = 1 << 20


def replace_indexers(model: Any) -> None:
    for module in list(model.modules()):
        if (indexer := getattr(module, "indexer", None)) is not None:
            indexer.forward = _Indexer(indexer.forward)


class _Indexer:
    """A token's entry has its key before pooling, if there are groups, and then its group's key.

    The sizes are learned from the first call, which is of a sequence's first token.
    """

    def __init__(self, forward: Callable[..., Any]) -> None:
        self._forward = forward
        self.group_size, self.unpooled_size, self.key_size = 1, 0, 0
        self.dtype = torch.float32

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (step := current_step.get()) is None:
            return self._forward(*args, **kwargs)
        if args:
            raise CannotBatch("its sparse attention has an indexer of its own kind")
        layer = cache(lambda: step.next_layer(self.unpooled_size + self.key_size))
        selected = []
        for seq, rows, positions in _chunks(step.sizes):
            own = tree_map_only(Tensor, itemgetter((slice(None), rows)), kwargs)
            # An indexer's mask has the number of tokens before each position, and after the last.
            counts = torch.arange(positions.stop + 1, device=step.positions.device)
            stand_in = _IndexerCache(self, layer, seq, counts[positions], positions.start)
            own |= {"attention_mask": counts[None], CACHE: stand_in}
            selected.append(self._forward(**own))
        return torch.cat(selected, dim=1)


def _chunks(sizes: list[tuple[int, int]]) -> Iterator[tuple[int, slice, slice]]:
    """Yields a sequence, some of its rows in the batch, and their positions."""
    row = 0
    for seq, (count, length) in enumerate(sizes):
        size = max(_MAX_SCORES // length, 1)
        for start in range(length - count, length, size):
            end = min(start + size, length)
            yield seq, slice(row, row := row + end - start), slice(start, end)


class _IndexerCache:
    """What an indexer calls of transformers' cache, for some tokens of one sequence."""

    def __init__(
        self,
        indexer: _Indexer,
        layer: Callable[[], PagedLayer],
        seq: int,
        positions: Tensor,
        start: int,
    ) -> None:
        self._indexer, self._layer, self._seq = indexer, layer, seq
        self._positions, self._start = positions, start

    def get_compression_tail(self, _layer_idx: int) -> Tensor | None:
        """Returns the unpooled keys of the group that is not yet complete, padded with zeros."""
        size = self._indexer.group_size
        if not (count := self._start % size):
            return None
        keys = self._read(self._start - count, self._start, 1)[:, : self._indexer.unpooled_size]
        return functional.pad(keys, (0, 0, 0, size - count))[None].to(self._indexer.dtype)

    def update_compressed_states(
        self,
        keys: Tensor,
        _layer_idx: int,
        _counts: Tensor,
        count: int,
        group_size: int = 1,
        tail: Tensor | None = None,
        groups: Tensor | None = None,
    ) -> Tensor:
        """Stores the keys of the groups that these tokens complete, and returns those of all."""
        indexer, end = self._indexer, self._start + count
        indexer.group_size, indexer.key_size, indexer.dtype = group_size, keys.shape[2], keys.dtype
        before = self._start % group_size
        num_groups = (before + count) // group_size
        # A group's key is kept with its last token.
        entries = keys.new_zeros(count, keys.shape[2])
        entries[group_size - 1 - before :: group_size] = keys[0, :num_groups]
        if groups is not None and tail is not None:
            unpooled = torch.cat([groups[0, :num_groups].flatten(0, 1), tail[0]])
            entries = torch.cat([unpooled[before : before + count], entries], dim=1)
            indexer.unpooled_size = unpooled.shape[1]
        self._layer().write(self._seq, self._positions, entries[:, None])
        # Before the first group is complete, there must still be a key. It is never chosen.
        pooled = self._read(min(group_size, end) - 1, end, group_size)[:, indexer.unpooled_size :]
        return pooled[None].to(keys.dtype)

    def _read(self, start: int, stop: int, step: int) -> Tensor:
        positions = torch.arange(start, stop, step, device=self._positions.device)
        return self._layer().read(self._seq, positions)[:, 0]
