"""FlashAttention over the KV cache's blocks, for prompts and for decoding.

The query heads that share a KV head form a group. A *query* here is one head of a group in one
row, and has the number `row * group_size + head`. A program takes a tile of consecutive queries of
one sequence through the keys of one KV head, so that each key is read once for all of them.

A prompt has enough tiles to fill a GPU. Decoding has not, so there each tile's keys are split among
several programs, and a second kernel merges their results.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE
from wakeful_runtime.engine.ops.interface import AttentionSpec
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.triton import Card, card_of
from wakeful_runtime.engine.ops.triton.kv_cache import for_kernels, from_cache

MAX_PARTIAL_BYTES = 64 << 20
"""Keys are split no further than the splits' results fit in this."""
_MIN_DOT_SIZE = 16
_PROGRAMS_PER_MULTIPROCESSOR = 4
# Even a batch that fills the GPU is split, or it would wait for its longest sequence.
_MIN_SPLITS, _MAX_SPLITS = 8, 128
_MIN_KEYS_IN_FULL_BATCH = 512
# Scores are in base 2, for which a GPU has an instruction.
_LOG2_E = tl.constexpr(math.log2(math.e))


class Tiling(NamedTuple):
    queries: int
    keys: int
    num_warps: int
    num_stages: int
    max_registers: int | None = None
    """Without it the assembler chooses, and for some tiles spills to fit more programs."""


class Tiles(NamedTuple):
    """The work of one launch."""

    firsts: Tensor
    """The number of each tile's first query. A tile ends early where its sequence does."""
    tiling: Tiling
    max_queries: int
    """In any one of the tiles."""
    is_decoding: bool


def choose_tiling(
    head_dim: int, dtype: torch.dtype, cache_dtype: torch.dtype, card: Card, is_decoding: bool
) -> Tiling:
    """The largest tiles that fit in a card's registers and shared memory."""
    if dtype == torch.float32:
        return Tiling(16, 16, 4 if head_dim <= 128 else 8, 1, 255)
    # A tile of fp8 passes through registers to be widened.
    is_fp8 = cache_dtype.itemsize == 1
    if head_dim <= 128:
        # Hopper's tensor cores read their operands from shared memory, which spares registers.
        has_room = not is_fp8 and (head_dim <= 64 or card.capability == 90)
        if is_decoding:
            return Tiling(16, 64, 4, 3, 255 if _parts(head_dim)[1] else None)
        return Tiling(128, 64 if has_room else 32, 8, 3)
    if head_dim <= 256:
        return Tiling(16 if is_decoding else 64, 32, 8, 3)
    return Tiling(16 if is_decoding else 32, 32 if is_decoding and not is_fp8 else 16, 8, 2, 255)


@triton.jit
def _load_part(heads, exists, first: tl.constexpr, size: tl.constexpr, head_dim: tl.constexpr):
    dim = first + tl.arange(0, size)[None, :]
    return tl.load(heads[:, None] + dim, exists[:, None] & (dim < head_dim), 0.0)


@triton.jit
def _store_part(heads, exists, x, first: tl.constexpr, head_dim: tl.constexpr):
    dim = first + tl.arange(0, x.shape[1])[None, :]
    tl.store(heads[:, None] + dim, x, exists[:, None] & (dim < head_dim))


@triton.jit(
    do_not_specialize=["block_tables", "table_stride", "sinks", "window", "min_keys", "max_queries"]
)
def _attend(
    out,
    log_sums,
    queries,
    query_stride,
    cache,
    slot_stride,
    block_tables,
    table_stride,
    firsts,
    seq_indices,
    query_start_loc,
    positions,
    last_visible,
    sinks,
    scale,
    window,
    min_keys,
    max_queries,
    soft_cap: tl.constexpr,
    has_window: tl.constexpr,
    is_chunked: tl.constexpr,
    is_latent: tl.constexpr,
    num_kv_heads: tl.constexpr,
    group_size: tl.constexpr,
    head_dim: tl.constexpr,
    main_dim: tl.constexpr,
    rest_dim: tl.constexpr,
    block_size: tl.constexpr,
    tile_queries: tl.constexpr,
    tile_keys: tl.constexpr,
):
    """With `log_sums` the keys are split, and `out` gets each split's result.

    Triton's shapes are powers of two, so a head of 96 or 576 is taken as a main part and the rest.
    """
    tile, kv_head = tl.program_id(0) // num_kv_heads, tl.program_id(0) % num_kv_heads
    split, num_splits = tl.program_id(1), tl.num_programs(1)
    first = tl.load(firsts + tile)
    seq = tl.load(seq_indices + first // group_size)
    last = tl.minimum(first + tile_queries, tl.load(query_start_loc + seq + 1) * group_size) - 1
    lane = tl.arange(0, tile_queries)
    exists, number = first + lane <= last, tl.minimum(first + lane, last)
    row, head = (number // group_size).to(tl.int64), kv_head * group_size + number % group_size

    # Each query sees the keys from `oldest` to `newest`. Neither falls from one row to the next.
    newest = tl.load(last_visible + row).to(tl.int32)
    start, end = 0, tl.load(last_visible + last // group_size).to(tl.int32) + 1
    if has_window:
        position = tl.load(positions + row).to(tl.int32)
        oldest = position - position % window if is_chunked else position + 1 - window
        start = tl.maximum(tl.min(oldest), 0)
    if log_sums is None:
        place = row * (num_kv_heads * group_size) + head
    else:
        place = (tl.program_id(0) * max_queries + lane).to(tl.int64) * num_splits + split
        share = tl.cdiv(tl.maximum(tl.cdiv(end - start, num_splits), min_keys), tile_keys)
        start += split * share * tile_keys
        end = tl.minimum(end, start + share * tile_keys)
        if start >= end:
            tl.store(log_sums + place, float("-inf"), exists)
            return

    own = queries + row * query_stride + head * head_dim
    q = _load_part(own, exists, 0, main_dim, head_dim)
    sums = tl.zeros((tile_queries, main_dim), tl.float32)
    if rest_dim:
        q_rest = _load_part(own, exists, main_dim, rest_dim, head_dim)
        sums_rest = tl.zeros((tile_queries, rest_dim), tl.float32)
    # It is finite, so that a query that has seen no key yet gets weights of zero and not NaN.
    top = tl.full((tile_queries,), -1e30, tl.float32)
    total = tl.zeros((tile_queries,), tl.float32)
    if sinks is not None:  # noqa: SIM102
        if split == 0:
            top = tl.maximum(tl.load(sinks + head).to(tl.float32) * _LOG2_E, top)
            total += 1.0

    table = block_tables + seq * table_stride
    for first_key in range(start, end, tile_keys):
        # A slot outside the range may hold another sequence's NaN, so it is never read.
        key = first_key + tl.arange(0, tile_keys)
        is_read = key < end
        slot = tl.load(table + key // block_size, is_read, 0) * block_size + key % block_size
        keys = cache + slot.to(tl.int64) * slot_stride + kv_head * head_dim
        k = from_cache(_load_part(keys, is_read, 0, main_dim, head_dim), q.dtype)
        scores = tl.dot(q, tl.trans(k), input_precision="ieee")
        if rest_dim:
            k_rest = from_cache(_load_part(keys, is_read, main_dim, rest_dim, head_dim), q.dtype)
            scores = tl.dot(q_rest, tl.trans(k_rest), scores, input_precision="ieee")
        if soft_cap is None:
            scores *= scale * _LOG2_E
        else:
            tanh = 1 - 2 / (1 + tl.exp2(scores * (2 * _LOG2_E * scale / soft_cap)))
            scores = tanh * (soft_cap * _LOG2_E)
        # A split is a whole number of tiles, so only the last has keys past `end`.
        is_visible = key[None, :] <= newest[:, None]
        if has_window:
            is_visible &= key[None, :] >= oldest[:, None]
        scores = tl.where(is_visible, scores, float("-inf"))

        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, kept = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        top, total = new_top, total * kept + tl.sum(weights, 1)
        weights, values = weights.to(q.dtype), keys + num_kv_heads * head_dim
        if not is_latent:
            k = from_cache(_load_part(values, is_read, 0, main_dim, head_dim), q.dtype)
        sums = tl.dot(weights, k, sums * kept[:, None], input_precision="ieee")
        if rest_dim:
            if not is_latent:
                k_rest = _load_part(values, is_read, main_dim, rest_dim, head_dim)
                k_rest = from_cache(k_rest, q.dtype)
            sums_rest = tl.dot(weights, k_rest, sums_rest * kept[:, None], input_precision="ieee")

    inverse = tl.where(total == 0, 0.0, 1 / total)[:, None]
    _store_part(out + place * head_dim, exists, sums * inverse, 0, head_dim)
    if rest_dim:
        _store_part(out + place * head_dim, exists, sums_rest * inverse, main_dim, head_dim)
    if log_sums is not None:
        tl.store(log_sums + place, top + tl.log2(total), exists)


@triton.jit(do_not_specialize=["num_splits"])
def _merge_splits(
    out,
    partials,
    log_sums,
    firsts,
    seq_indices,
    query_start_loc,
    num_splits,
    num_kv_heads: tl.constexpr,
    group_size: tl.constexpr,
    head_dim: tl.constexpr,
    max_splits: tl.constexpr,
    tile_splits: tl.constexpr,
    tile_dim: tl.constexpr,
):
    """A program has one query, and weighs each split by its share of the softmax's sum."""
    tile, kv_head = tl.program_id(0) // num_kv_heads, tl.program_id(0) % num_kv_heads
    first = tl.load(firsts + tile)
    seq, number = tl.load(seq_indices + first // group_size), first + tl.program_id(1)
    if number >= tl.load(query_start_loc + seq + 1) * group_size:
        return
    place = (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)).to(tl.int64) * num_splits
    every = tl.arange(0, max_splits)
    logs = tl.load(log_sums + place + every, every < num_splits, float("-inf"))
    top, num_used = tl.max(logs), tl.max(tl.where(logs == float("-inf"), 0, every + 1))
    total = tl.sum(tl.exp2(logs - top))

    sums = tl.zeros((tile_splits, tile_dim), tl.float32)
    for first_split in range(0, num_used, tile_splits):
        split = first_split + tl.arange(0, tile_splits)
        is_used = split < num_used
        weights = tl.exp2(tl.load(log_sums + place + split, is_used, float("-inf")) - top)
        results = _load_part(partials + (place + split) * head_dim, is_used, 0, tile_dim, head_dim)
        sums += weights[:, None] * results
    row, head = (number // group_size).to(tl.int64), kv_head * group_size + number % group_size
    dim = tl.arange(0, tile_dim)
    own = out + (row * (num_kv_heads * group_size) + head) * head_dim
    tl.store(own + dim, tl.sum(sums, 0) / total, dim < head_dim)


def attend(
    out: Tensor,
    spec: AttentionSpec,
    queries: Tensor,
    cache: Tensor,
    sinks: Tensor | None,
    batch: DeviceBatch,
    block_tables: Tensor,
    tiles: Tiles,
) -> None:
    """Fills the tiles' rows of `out`. `cache` is as for a `GroupAttention`."""
    num_programs, tiling = len(tiles.firsts) * spec.num_kv_heads, tiles.tiling
    results, log_sums, num_splits, min_keys = out, None, 1, 0
    if tiles.is_decoding:
        wanted = _PROGRAMS_PER_MULTIPROCESSOR * card_of(out.device).multiprocessors // num_programs
        affordable = MAX_PARTIAL_BYTES // (4 * num_programs * tiles.max_queries * spec.head_dim)
        num_splits = max(min(max(wanted, _MIN_SPLITS), _MAX_SPLITS, affordable), 1)
        min_keys = _MIN_KEYS_IN_FULL_BATCH // max(wanted, 1)
        log_sums = out.new_empty(num_programs, tiles.max_queries, num_splits, dtype=torch.float32)
        results = log_sums.new_empty(*log_sums.shape, spec.head_dim)
    sees_images = spec.has_bidirectional_images and batch.last_visible is not None
    main_dim, rest_dim = _parts(spec.head_dim)
    heads = {
        "num_kv_heads": spec.num_kv_heads,
        "group_size": spec.num_heads // spec.num_kv_heads,
        "head_dim": spec.head_dim,
    }
    rows = tiles.firsts, batch.seq_indices, batch.query_start_loc
    _attend[num_programs, num_splits](
        results,
        log_sums,
        queries,
        queries.stride(0),
        for_kernels(cache),
        cache.stride(1),
        block_tables,
        block_tables.stride(0),
        *rows,
        positions=batch.positions,
        last_visible=batch.last_visible if sees_images else batch.positions,
        sinks=sinks,
        scale=float(spec.scale),
        window=spec.sliding_window or 0,
        min_keys=min_keys,
        max_queries=tiles.max_queries,
        soft_cap=float(spec.soft_cap) if spec.soft_cap else None,
        has_window=bool(spec.sliding_window),
        is_chunked=spec.is_chunked,
        is_latent=spec.is_latent,
        **heads,
        main_dim=main_dim,
        rest_dim=rest_dim,
        block_size=BLOCK_SIZE,
        tile_queries=tiling.queries,
        tile_keys=tiling.keys,
        num_warps=tiling.num_warps,
        num_stages=tiling.num_stages,
        maxnreg=tiling.max_registers,
    )
    if tiles.is_decoding:
        _merge_splits[num_programs, tiles.max_queries](
            out,
            results,
            log_sums,
            *rows,
            num_splits,
            **heads,
            max_splits=_MAX_SPLITS,
            tile_splits=16 if spec.head_dim <= 256 else 4,
            tile_dim=triton.next_power_of_2(spec.head_dim),
        )


def _parts(head_dim: int) -> tuple[int, int]:
    """Two powers of two that cover a head. The second is 0 where one does as well."""
    main = max(1 << head_dim.bit_length() - 1, _MIN_DOT_SIZE)
    if head_dim <= main:
        return main, 0
    rest = max(triton.next_power_of_2(head_dim - main), _MIN_DOT_SIZE)
    return (main, rest) if rest < main else (2 * main, 0)
