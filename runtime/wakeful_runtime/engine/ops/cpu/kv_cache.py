"""The paged KV cache in the process's memory, and the kernel calls that attend over it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import InputBatch
from wakeful_runtime.engine.ops.cpu.kernels.attention import attention
from wakeful_runtime.engine.ops.cpu.kernels.kernel import KernelCall
from wakeful_runtime.engine.ops.cpu.kernels.paged_cache import (
    AttentionMetadata,
    LayerCache,
    cache_memory,
    layer_size,
)
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool
from wakeful_runtime.engine.ops.cpu.rope import RopeTable
from wakeful_runtime.engine.ops.interface import QKNorm
from wakeful_runtime.engine.ops.kv_layout import KVCacheLayout, Place

if TYPE_CHECKING:
    from wakeful_runtime.engine.ops.cpu.hidden_states import CpuHiddenStateCache


class CpuKVCache:
    hidden_states: "CpuHiddenStateCache"
    """Set only for a model with a multi-token prediction head."""

    def __init__(
        self,
        layout: KVCacheLayout,
        pool: ThreadPool,
        *,
        dtype: str,
        num_blocks: int,
    ) -> None:
        self.layout = layout
        self.format = format_ = pool.target.cache_format(dtype)
        pages = [cache_memory(format_, num_blocks, size) for size in layout.page_sizes(layer_size)]

        def layer_cache(layer: int, place: Place) -> LayerCache:
            spec = layout.specs[layer]
            memory = pages[place.page][:, place.offset : place.offset + layer_size(spec)]
            return LayerCache(pool.target, spec, format_, memory, is_by_head=layout.is_uniform)

        places = layout.places(layer_size)
        self._caches = {layer: layer_cache(layer, place) for layer, place in places.items()}
        self._pages, self._places = pages, places
        self._metadata = [AttentionMetadata() for _ in layout.groups]
        self._ropes = {
            rope: RopeTable(rope) for rope in {x.rope for x in layout.specs.values()} if rope
        }

    def arrays_by_block(self) -> list[NDArray[Any]]:
        """Views of all the memory, whose first axis is the block."""
        arrays = self._pages
        if self.layout.is_uniform:
            by_page = {place.page: self._caches[layer] for layer, place in self._places.items()}
            arrays = [by_page[page].pages.swapaxes(0, 1) for page in sorted(by_page)]
        return [*arrays, self.hidden_states.memory] if hasattr(self, "hidden_states") else arrays

    def select_rows(
        self, batch: InputBatch, rows: slice | NDArray[np.int64], layer: int | None = None
    ) -> None:
        """Tells the kernels which rows of the batch they compute next, in one layer or in all."""
        groups = range(len(self._metadata)) if layer is None else [self.layout.group_of[layer]]
        positions, seq_indices = batch.positions[rows], batch.seq_indices[rows]
        last_visible = None if batch.last_visible is None else batch.last_visible[rows]
        for group in groups:
            tables = batch.block_tables[group]
            self._metadata[group].update(positions, seq_indices, tables, last_visible)
        for table in self._ropes.values():
            table.select_rows(batch, rows)

    def attention_calls(
        self,
        layer: int,
        qkv: NDArray[np.float32],
        out: NDArray[np.float32],
        qk_norm: QKNorm | None = None,
        sinks: NDArray[np.float32] | None = None,
    ) -> list[KernelCall]:
        """The first call writes a layer's keys and values to the cache, and the rest attend."""
        spec, cache = self.layout.specs[layer], self._caches[layer]
        metadata = self._metadata[self.layout.group_of[layer]]
        rope = self._ropes[spec.rope] if spec.rope else None
        cos_sin, query_scales = (rope.cos_sin, rope.query_scales) if rope else (None, None)
        return [
            cache.store(spec, metadata, qkv, cos_sin, qk_norm, query_scales),
            attention(spec, cache, metadata, qkv, out, sinks),
        ]
