"""The paged KV cache in torch's memory, and the choice of the kernel that attends over it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Protocol

import torch

from wakeful_runtime.engine.ops import triton
from wakeful_runtime.engine.ops.batch import BLOCK_SIZE
from wakeful_runtime.engine.ops.interface import AttentionSpec, QKNorm
from wakeful_runtime.engine.ops.kv_layout import KVCacheLayout
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.gather_attention import GatherAttention, GroupAttention
from wakeful_runtime.engine.ops.torch.rope import Rotation
from wakeful_runtime.engine.ops.torch.sparse_attention import PagedLayer


class Attend(Protocol):
    def __call__(
        self,
        layer: int,
        heads: torch.Tensor,
        sinks: torch.Tensor | None = None,
        qk_norm: QKNorm | None = None,
        rotation: Rotation | None = None,
        /,
    ) -> torch.Tensor:
        """Norms and rotates the heads, writes the keys and values to the cache, and attends.

        `heads` is shaped (num_tokens, heads, head_dim), with the query heads, then any key heads,
        then any value heads. It may be overwritten. `sinks` has a number for each query head.
        """


class AttentionBackend(Protocol):
    @property
    def block_size(self) -> int: ...

    def write(
        self,
        spec: AttentionSpec,
        heads: torch.Tensor,
        slots: torch.Tensor,
        slot_mapping: torch.Tensor,
        qk_norm: QKNorm | None,
        rotation: Rotation | None,
    ) -> torch.Tensor:
        """Does all of an `Attend` but to attend, and returns the queries."""

    def begin(self, batch: DeviceBatch, windows: Sequence[int | None]) -> list[GroupAttention]:
        """Does the work that layers share in a step. Each KV cache group has a window or None."""

    def graph_seq_len(self, num_rows: int, seq_len: int, context_length: int) -> int | None:
        """The length to capture a CUDA graph for, to serve `seq_len`. None means no graph."""

    def working_bytes(self, spec: AttentionSpec, context_length: int) -> int:
        """The memory that long sequences need beyond what short ones do."""


def token_size(spec: AttentionSpec) -> int:
    """The numbers that one layer keeps of one token."""
    return spec.kv_parts * spec.num_kv_heads * spec.head_dim


class TorchKVCache:
    def __init__(
        self,
        backend: AttentionBackend,
        layout: KVCacheLayout,
        num_blocks: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self.backend, self.layout = backend, layout
        self.pages = [
            torch.empty(num_blocks, backend.block_size, size, dtype=dtype, device=device)
            for size in layout.page_sizes(token_size)
        ]
        self.blocks, self.slots = {}, {}
        for layer, (page, offset) in layout.places(token_size).items():
            spec = layout.specs[layer]
            own = self.pages[page].narrow(2, offset, token_size(spec))
            self.blocks[layer] = torch.unflatten(own, 2, (-1, spec.num_kv_heads, spec.head_dim))
            self.slots[layer] = own.view(-1, spec.kv_parts * spec.num_kv_heads, spec.head_dim)

    def begin(self, batch: DeviceBatch) -> "PagedAttention":
        return PagedAttention(self, batch)


class PagedAttention:
    """The `Attend` of one step."""

    def __init__(self, cache: TorchKVCache, batch: DeviceBatch) -> None:
        self._cache, self._batch, self._layout = cache, batch, cache.layout
        self._slot_mappings = batch.slot_mapping.unbind()
        windows = [group.sliding_window for group in cache.layout.groups]
        self._attentions = cache.backend.begin(batch, windows)

    def __call__(
        self,
        layer: int,
        heads: torch.Tensor,
        sinks: torch.Tensor | None = None,
        qk_norm: QKNorm | None = None,
        rotation: Rotation | None = None,
    ) -> torch.Tensor:
        spec, group = self._layout.specs[layer], self._layout.group_of[layer]
        slots, slot_mapping = self._cache.slots[layer], self._slot_mappings[group]
        queries = self._cache.backend.write(spec, heads, slots, slot_mapping, qk_norm, rotation)
        return self._attentions[group](spec, queries, self._cache.blocks[layer], sinks)

    def layer(self, layer: int) -> PagedLayer:
        """For sparse attention, which reads the cache token by token."""
        tables = self._batch.block_tables[self._layout.group_of[layer]]
        return PagedLayer(self._cache.slots[layer], tables, self._cache.backend.block_size)


def choose_attention_backend(
    specs: Collection[AttentionSpec],
    dtype: torch.dtype,
    cache_dtype: torch.dtype,
    device: torch.device,
) -> AttentionBackend:
    layers = dict.fromkeys(
        (replace(spec, rope=None, kv_source=None), 2 * len(spec.rope.inv_freq) if spec.rope else 0)
        for spec in specs
    )
    if layers and triton.is_usable("attention", device, tuple(layers), dtype, cache_dtype):
        from wakeful_runtime.engine.ops.triton.attention import TritonAttention

        return TritonAttention()
    return GatherAttention(BLOCK_SIZE)
