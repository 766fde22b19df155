"""The paged KV cache in the process's memory, and the kernel calls that attend over it."""

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import InputBatch
from wakeful_runtime.engine.ops.cpu.kernels.attention import attention, score_memory
from wakeful_runtime.engine.ops.cpu.kernels.kernel import KernelCall
from wakeful_runtime.engine.ops.cpu.kernels.paged_cache import AttentionMetadata, LayerCache
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool
from wakeful_runtime.engine.ops.interface import QKNorm
from wakeful_runtime.engine.ops.kv_layout import KVCacheLayout


class CpuKVCache:
    def __init__(
        self,
        layout: KVCacheLayout,
        pool: ThreadPool,
        *,
        dtype: str,
        context_length: int,
        num_blocks: int,
    ) -> None:
        self.layout = layout
        format_ = pool.target.cache_format(dtype)
        self._pages = [LayerCache(pool.target, spec, format_, num_blocks) for spec in layout.pages]
        self._metadata = [AttentionMetadata() for _ in layout.groups]
        self._scores = score_memory(pool, context_length)

    def select_rows(self, batch: InputBatch, rows: slice, layer: int | None = None) -> None:
        """Tells the kernels which rows of the batch they compute next, in one layer or in all."""
        groups = range(len(self._metadata)) if layer is None else [self.layout.group_of[layer]]
        for group in groups:
            tables = batch.block_tables[group]
            self._metadata[group].update(batch.positions[rows], batch.seq_indices[rows], tables)

    def attention_calls(
        self,
        layer: int,
        qkv: NDArray[np.float32],
        out: NDArray[np.float32],
        cos_sin: NDArray[np.float32] | None = None,
        qk_norm: QKNorm | None = None,
    ) -> list[KernelCall]:
        """Returns the calls that write a layer's keys and values to the cache, and then attend."""
        spec = self.layout.specs[layer]
        cache = self._pages[self.layout.page_of[layer]]
        metadata = self._metadata[self.layout.group_of[layer]]
        return [
            cache.store(spec, metadata, qkv, cos_sin, qk_norm),
            attention(spec, cache, metadata, qkv, out, self._scores),
        ]
