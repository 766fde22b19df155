"""The paged KV cache in torch's memory, and the choice of the kernel that attends over it."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Protocol

import numpy as np
import torch

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE, InputBatch
from wakeful_runtime.engine.ops.interface import AttentionSpec
from wakeful_runtime.engine.ops.kv_layout import KVCacheLayout
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.gather_attention import (
    GatherAttention,
    GroupAttention,
    share_beside_sink,
)
from wakeful_runtime.engine.ops.torch.sparse_attention import PagedLayer

logger = logging.getLogger(__name__)

# From this many rows the GPU is full, and the kernel no longer splits a sequence's keys.
_UNSPLIT_ROWS = 32
_MAX_FLASH_HEAD_DIM = 256
_TOLERANCE = 0.05


class Attend(Protocol):
    def __call__(
        self,
        layer: int,
        queries: torch.Tensor,
        keys_values: torch.Tensor,
        sinks: torch.Tensor | None = None,
        /,
    ) -> torch.Tensor:
        """Writes the key heads, and any value heads that follow them, to the cache and attends.

        Both tensors are shaped (num_tokens, heads, head_dim). `sinks` has a number for each query
        head.
        """


class AttentionBackend(Protocol):
    @property
    def block_size(self) -> int: ...

    def begin(self, batch: DeviceBatch, group: int, sliding_window: int | None) -> GroupAttention:
        """Does the work that the layers of one KV cache group share in a step."""

    def graph_seq_len(self, num_rows: int, seq_len: int, context_length: int) -> int | None:
        """The length to capture a CUDA graph for, to serve `seq_len`. None means no graph."""

    def working_bytes(self, spec: AttentionSpec, context_length: int) -> int:
        """The memory that long sequences need beyond what short ones do."""


@dataclass(frozen=True, slots=True)
class FlashAttention:
    """FlashAttention 2 as torch ships it, which reads the blocks where they are.

    It gathers them after all for a layer whose heads are too large for the kernel, for chunked
    attention past the first chunk, and for a step in which an image's tokens attend to each other.
    """

    gathers_in_graphs: bool = False
    block_size: int = 256

    def begin(self, batch: DeviceBatch, group: int, sliding_window: int | None) -> GroupAttention:
        max_rows, max_seq_len = (max(each) for each in zip(*batch.sizes, strict=True))
        block_table = batch.block_tables[group]
        gathering = cache(lambda: self._gather.begin(batch, group, sliding_window))

        def attend(
            spec: AttentionSpec,
            queries: torch.Tensor,
            cache: torch.Tensor,
            sinks: torch.Tensor | None,
        ) -> torch.Tensor:
            is_causal = batch.last_visible is None or not spec.has_bidirectional_images
            window = spec.sliding_window or max_seq_len
            is_sliding = window < max_seq_len
            has_chunks = spec.is_chunked and is_sliding
            if spec.head_dim > _MAX_FLASH_HEAD_DIM or has_chunks or not is_causal:
                return gathering()(spec, queries, cache, sinks)
            # If the kernel splits the keys of a paged call, it writes every sequence's result over
            # the first one's. Only its path for decoding with grouped heads and no window is right.
            may_split = max_rows == 1 and spec.num_heads > spec.num_kv_heads and not is_sliding
            # This is what `varlen_attn` calls. Its wrapper would add a kernel and much Python.
            results: tuple[torch.Tensor, ...] = torch.ops.aten._flash_attention_forward(
                queries,
                key=cache[:, :, 0],
                value=cache[:, :, -1],
                cum_seq_q=batch.query_start_loc,
                cum_seq_k=batch.seq_start_loc,
                max_q=max_rows,
                max_k=max_seq_len,
                dropout_p=0.0,
                is_causal=not is_sliding,
                return_debug_mask=False,
                scale=spec.scale,
                window_size_left=window - 1 if is_sliding else -1,
                window_size_right=0 if is_sliding else -1,
                seqused_k=batch.seq_lens,
                block_table=block_table,
                num_splits=None if may_split else 1,
            )
            attended, log_sums = results[:2]
            if sinks is not None:
                attended.mul_(share_beside_sink(log_sums.T, sinks)[:, :, None])
            return attended

        return attend

    def graph_seq_len(self, num_rows: int, seq_len: int, context_length: int) -> int | None:
        if self.gathers_in_graphs:
            return self._gather.graph_seq_len(num_rows, seq_len, context_length)
        # The kernel splits the keys by the length that it is told, not by their real number.
        return context_length if num_rows >= _UNSPLIT_ROWS else seq_len

    def working_bytes(self, spec: AttentionSpec, context_length: int) -> int:
        may_gather = _gathers_in_decoding(spec) or spec.has_bidirectional_images
        return self._gather.working_bytes(spec, context_length) if may_gather else 0

    @property
    def _gather(self) -> GatherAttention:
        return GatherAttention(self.block_size)


def _gathers_in_decoding(spec: AttentionSpec) -> bool:
    return spec.head_dim > _MAX_FLASH_HEAD_DIM or spec.is_chunked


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
        self._attentions = [
            cache.backend.begin(batch, index, group.sliding_window)
            for index, group in enumerate(cache.layout.groups)
        ]

    def __call__(
        self,
        layer: int,
        queries: torch.Tensor,
        keys_values: torch.Tensor,
        sinks: torch.Tensor | None = None,
    ) -> torch.Tensor:
        spec, group = self._layout.specs[layer], self._layout.group_of[layer]
        if spec.kv_source is None:
            slots = self._cache.slots[layer]
            slots.index_copy_(0, self._slot_mappings[group], keys_values.to(slots.dtype))
        return self._attentions[group](spec, queries, self._cache.blocks[layer], sinks)

    def layer(self, layer: int) -> PagedLayer:
        """For sparse attention, which reads the cache token by token."""
        tables = self._batch.block_tables[self._layout.group_of[layer]]
        return PagedLayer(self._cache.slots[layer], tables, self._cache.backend.block_size)


def choose_attention_backend(
    specs: Collection[AttentionSpec], dtype: torch.dtype, device: torch.device
) -> AttentionBackend:
    def self_test() -> None:
        if any(spec.soft_cap for spec in specs):
            raise NotImplementedError("it has no soft cap")
        for spec in {replace(each, kv_source=None, is_chunked=False) for each in specs}:
            _compare_with_gather(spec, dtype, device)

    instead = "each sequence's blocks are gathered first, which is slower"
    # With no attention, blocks only say where a prefix may be cached, so small ones are best.
    is_usable = specs and cuda.passes_self_test(device, "FlashAttention", instead, self_test)
    if not is_usable:
        return GatherAttention(BLOCK_SIZE)
    if count := sum(map(_gathers_in_decoding, specs)):
        logger.info("FlashAttention does not suit %d of the layers, so there %s.", count, instead)
    return FlashAttention(gathers_in_graphs=bool(count))


@torch.inference_mode()
def _compare_with_gather(spec: AttentionSpec, dtype: torch.dtype, device: torch.device) -> None:
    """Runs two sequences through prefill and decoding, with few keys and with thousands."""
    size = FlashAttention().block_size
    # The model's own window may be longer than these sequences.
    window = spec.sliding_window and min(spec.sliding_window, 20)
    layout = KVCacheLayout([replace(spec, scale=spec.head_dim**-0.5, sliding_window=window)])
    backends: list[AttentionBackend] = [FlashAttention(), GatherAttention(size)]
    caches = [TorchKVCache(backend, layout, 4, dtype, device) for backend in backends]
    random = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    # Sinks of this size take a good part of the weight, in short and long sequences.
    sinks = (random(spec.num_heads) + 3).to(device, dtype) if spec.has_sinks else None
    for pages in zip(*(each.pages for each in caches), strict=True):
        contents = random(pages[0].shape).to(device, dtype)
        for page in pages:
            page.copy_(contents)
    # The kernel splits only long sequences. These repeat two blocks, so they need little memory.
    short, long = [[2, 0], [1, 0]], [[2] * 8 + [3] * 7 + [0], [3] * 4 + [2] * 3 + [1] * 9]
    for block_table, starts, counts in (
        (short, [0, 0], [size - 2, 3]),
        (short, [size - 2, 3], [5, 1]),
        (short, [size + 3, 4], [1, 1]),
        (long, [15 * size, 7 * size], [5, 1]),
        (long, [15 * size + 5, 7 * size + 1], [1, 1]),
    ):
        seq_indices, query_start_loc = np.repeat([0, 1], counts), np.cumsum([0, *counts])
        rows = np.arange(sum(counts))
        inputs = InputBatch(
            token_ids=rows,
            positions=rows + (np.array(starts) - query_start_loc[:-1])[seq_indices],
            seq_indices=seq_indices,
            query_start_loc=query_start_loc,
            block_tables=np.array([block_table]),
            logits_rows=rows,
            hidden_state_rows=rows,
            lora_scales=np.zeros((len(rows), 0), np.float32),
        )
        batch = DeviceBatch.of(inputs, size, device)
        qkv = random(len(rows), spec.qkv_size // spec.head_dim, spec.head_dim).to(device, dtype)
        parts = torch.split(qkv, [spec.num_heads, spec.kv_parts * spec.num_kv_heads], dim=1)
        flash, gathered = (each.begin(batch)(0, parts[0], parts[1], sinks) for each in caches)
        cuda.check_close(flash, gathered, _TOLERANCE)
