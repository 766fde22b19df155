"""The `AttentionBackend` on Triton's kernels, which read the cache's blocks where they are."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE, InputBatch
from wakeful_runtime.engine.ops.interface import AttentionSpec, QKNorm, Rope
from wakeful_runtime.engine.ops.kv_layout import KVCacheLayout
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.attention import TorchKVCache
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.gather_attention import GatherAttention, GroupAttention
from wakeful_runtime.engine.ops.torch.rope import DeviceRope, Rotation
from wakeful_runtime.engine.ops.torch.transfer import StagingBuffer
from wakeful_runtime.engine.ops.triton import card_of, paged_attention
from wakeful_runtime.engine.ops.triton.kv_cache import write_heads
from wakeful_runtime.engine.ops.triton.paged_attention import Tiles, choose_tiling

# A sequence with no more rows than this is decoding, perhaps with draft tokens.
_MAX_DECODING_ROWS = 16
_TOLERANCES = {4: 1e-4, 2: 0.02, 1: 0.1}
"""By the size of a number in bytes."""


class TritonAttention:
    block_size = BLOCK_SIZE
    write = staticmethod(write_heads)

    def begin(self, batch: DeviceBatch, windows: Sequence[int | None]) -> list[GroupAttention]:
        # All layers with the same heads share their tiles, whatever their group.
        launches = cache(partial(_launches, batch))

        def attend(
            block_tables: Tensor,
            spec: AttentionSpec,
            queries: Tensor,
            cache: Tensor,
            sinks: Tensor | None,
        ) -> Tensor:
            out, group_size = queries.new_empty(queries.shape), spec.num_heads // spec.num_kv_heads
            for tiles in launches(group_size, spec.head_dim, queries.dtype, cache.dtype):
                paged_attention.attend(out, spec, queries, cache, sinks, batch, block_tables, tiles)
            return out

        return [partial(attend, each) for each in batch.block_tables.unbind()]

    def graph_seq_len(self, num_rows: int, seq_len: int, context_length: int) -> int | None:
        """The kernels split the keys by their real number, so one graph serves every length."""
        return context_length

    def working_bytes(self, spec: AttentionSpec, context_length: int) -> int:
        return paged_attention.MAX_PARTIAL_BYTES


def _launches(
    batch: DeviceBatch, group_size: int, head_dim: int, dtype: torch.dtype, cache_dtype: torch.dtype
) -> list[Tiles]:
    """The tiles of the prompts, and those of the decoding sequences, if there are any."""
    device, num_rows = batch.positions.device, np.array([count for count, _ in batch.sizes])
    ends, launches = np.cumsum(num_rows * group_size), []
    for is_decoding in (False, True):
        chosen = np.flatnonzero((num_rows <= _MAX_DECODING_ROWS) == is_decoding)
        if not len(chosen):
            continue
        tiling = choose_tiling(head_dim, dtype, cache_dtype, card_of(device), is_decoding)
        counts = num_rows[chosen] * group_size
        if num_rows.max() == 1:
            # A CUDA graph has such steps only, and could not copy from the host.
            arange = partial(torch.arange, 0, dtype=torch.int32, device=device)
            firsts = arange(int(ends[-1]), group_size)
            if group_size > tiling.queries:
                firsts = (firsts[:, None] + arange(group_size, tiling.queries)).flatten()
        else:
            # A prompt's last tiles have the most keys, so they start first.
            spans = zip((ends[chosen] - counts).tolist(), ends[chosen].tolist(), strict=True)
            numbers = [x for span in spans for x in reversed(range(*span, tiling.queries))]
            (firsts,) = StagingBuffer([np.array(numbers, np.int32)], device).tensors
        launches.append(Tiles(firsts, tiling, min(int(counts.max()), tiling.queries), is_decoding))
    return launches


def check(
    device: torch.device,
    layers: tuple[tuple[AttentionSpec, int], ...],
    dtype: torch.dtype,
    cache_dtype: torch.dtype,
) -> None:
    """`layers` has each kind of layer in a model, with its `rotated_dim`."""
    for spec, rotated_dim in layers:
        compare(device, spec, rotated_dim, dtype, cache_dtype)


@torch.inference_mode()
def compare(
    device: torch.device,
    spec: AttentionSpec,
    rotated_dim: int,
    dtype: torch.dtype,
    cache_dtype: torch.dtype,
    length: int = 5000,
) -> None:
    """Takes sequences of up to `length` tokens through prefill, draft tokens and decoding.

    Unless `rotated_dim` is 0, the heads are normed, and that much of each is rotated.
    """
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device, dtype)

    # The model's own window may be longer than these sequences.
    window = spec.sliding_window and min(spec.sliding_window, length // 2 + 1)
    spec = replace(spec, scale=2 * spec.head_dim**-0.5, sliding_window=window)
    rope = DeviceRope(Rope(np.geomspace(1, 1e-4, rotated_dim // 2, dtype=np.float32)), device)
    norm = QKNorm(1 + random(spec.num_heads + spec.num_kv_heads, spec.head_dim) / 4, 1e-6)
    # Sinks of this size take a good part of the weight, in short and long sequences.
    sinks = random(spec.num_heads) + 6 if spec.has_sinks else None
    lengths = np.array([length, 37, length // 3])
    num_blocks = -(-lengths // BLOCK_SIZE)
    owned = np.split(np.random.default_rng(0).permutation(num_blocks.sum()), num_blocks.cumsum())
    tables = np.array([[np.pad(each, (0, num_blocks[0] - len(each))) for each in owned[:-1]]])
    ours, plain = (
        TorchKVCache(backend, KVCacheLayout([spec]), int(num_blocks.sum()), cache_dtype, device)
        for backend in (TritonAttention(), GatherAttention(BLOCK_SIZE))
    )
    plain.pages[0].copy_(random(*plain.pages[0].shape))
    for counts in ([min(length // 8, 150), 37, 1], [4, 1, 3], [1, 1, 1]):
        batch = DeviceBatch.of(_last_rows(lengths, counts, tables), BLOCK_SIZE, device)
        heads = random(sum(counts), spec.qkv_size // spec.head_dim, spec.head_dim)
        changes = (norm, Rotation(rope, batch, dtype)) if rotated_dim else (None, None)
        ours.pages[0].copy_(plain.pages[0])
        queries, expected = (
            each.backend.write(spec, heads.clone(), each.slots[0], batch.slot_mapping[0], *changes)
            for each in (ours, plain)
        )
        cuda.check_close(queries, expected, _TOLERANCES[dtype.itemsize])
        cuda.check_close(ours.slots[0], plain.slots[0], _TOLERANCES[cache_dtype.itemsize])
        # Both attend over one cache, so that fp8's rounding does not hide a fault.
        (attend,), (gather,) = (each.backend.begin(batch, [window]) for each in (ours, plain))
        attended = attend(spec, queries, plain.blocks[0], sinks)
        expected = gather(spec, queries.float(), plain.blocks[0], sinks)
        cuda.check_close(attended, expected, _TOLERANCES[dtype.itemsize])


def _last_rows(lengths: NDArray[Any], counts: list[int], block_tables: NDArray[Any]) -> InputBatch:
    """A step with the last rows of each sequence. Rows 2 to 20 of the batch are an image."""
    seq_indices, starts = np.repeat(np.arange(len(counts)), counts), np.cumsum([0, *counts])
    rows = np.arange(starts[-1])
    positions = rows + (lengths - starts[1:])[seq_indices]
    last_visible = positions.copy()
    if counts[0] > 20:
        last_visible[2:21] = positions[20]
    return InputBatch(
        token_ids=rows,
        positions=positions,
        seq_indices=seq_indices,
        query_start_loc=starts,
        block_tables=block_tables,
        logits_rows=rows,
        hidden_state_rows=rows,
        lora_scales=np.zeros((len(rows), 0), np.float32),
        last_visible=last_visible,
    )
