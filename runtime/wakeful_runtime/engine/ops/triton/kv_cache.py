"""Norms and rotates a step's heads and writes them to the KV cache, in one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wakeful_runtime.engine.ops.interface import AttentionSpec, QKNorm
from wakeful_runtime.engine.ops.torch.rope import Rotation
from wakeful_runtime.engine.ops.triton import card_of

_NUMBERS_PER_PROGRAM = 1024


def for_kernels(cache: Tensor) -> Tensor:
    """Triton has no E4M3 type before Ada, so there the kernels convert its bytes themselves."""
    lacks_type = cache.dtype == torch.float8_e4m3fn and card_of(cache.device).capability < 89
    return cache.view(torch.uint8) if lacks_type else cache


@triton.jit
def from_cache(x, dtype: tl.constexpr):
    if x.dtype == tl.uint8:
        # In a float16, the same exponent and mantissa stand for a number 256 times smaller.
        bits = x.to(tl.uint16)
        bits = ((bits & 0x80) << 8) | ((bits & 0x7F) << 7)
        x = bits.to(tl.float16, bitcast=True) * 256
    return x.to(dtype)


@triton.jit
def _to_cache(x, dtype: tl.constexpr):
    """Takes float32. A number beyond fp8's range becomes the largest that it has."""
    if dtype.primitive_bitwidth == 8:
        limit: tl.constexpr = 57344.0 if dtype == tl.float8e5 else 448.0
        x = tl.clamp(x, -limit, limit)
    if dtype == tl.uint8:
        # Below 2**-6, E4M3 counts in steps of 2**-9. That is the last place of a float32 at 2**14.
        small = (tl.abs(x) + 16384.0).to(tl.int32, bitcast=True) & 0xF
        # Above, the exponent loses 120 of its bias, and 20 bits are rounded off, half to even.
        bits = tl.abs(x).to(tl.int32, bitcast=True) - (120 << 23)
        rounded = (bits + 0x7FFFF + ((bits >> 20) & 1)) >> 20
        x = tl.where(tl.abs(x) < 0.015625, small, rounded) | tl.where(x < 0, 0x80, 0)
    return x.to(dtype)


@triton.jit(do_not_specialize=["slot_mapping"])
def _write_heads(
    heads,
    row_stride,
    queries,
    cache,
    slot_stride,
    slot_mapping,
    norm_weight,
    eps,
    cos,
    sin,
    query_scales,
    num_queries: tl.constexpr,
    num_keys: tl.constexpr,
    num_heads: tl.constexpr,
    head_dim: tl.constexpr,
    rotated_dim: tl.constexpr,
    norms_values: tl.constexpr,
    tile_heads: tl.constexpr,
    tile_dim: tl.constexpr,
):
    """A program has some heads of one row, whose queries come first, then keys, then values."""
    row = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1) * tile_heads + tl.arange(0, tile_heads)[:, None]
    dim = tl.arange(0, tile_dim)[None, :]
    cell, exists = head * head_dim + dim, (head < num_heads) & (dim < head_dim)
    is_query, is_value = head < num_queries, head >= num_queries + num_keys
    is_rotated = ~is_value & (dim < rotated_dim)
    half: tl.constexpr = rotated_dim // 2
    partner = tl.where(dim < half, cell + half, cell - half)

    x = tl.load(heads + row * row_stride + cell, exists, 0.0).to(tl.float32)
    if cos is not None:
        other = tl.load(heads + row * row_stride + partner, is_rotated, 0.0).to(tl.float32)
    if norm_weight is not None:
        factor = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / head_dim + eps)
        if not norms_values:
            factor = tl.where(is_value, 1.0, factor)
        x *= factor * tl.load(norm_weight + cell, exists & ~is_value, 1.0).to(tl.float32)
        if cos is not None:
            other *= factor * tl.load(norm_weight + partner, is_rotated, 0.0).to(tl.float32)
    if cos is not None:
        angle = row * rotated_dim + dim
        own = x * tl.load(cos + angle, dim < rotated_dim, 0.0).to(tl.float32)
        other *= tl.load(sin + angle, dim < rotated_dim, 0.0).to(tl.float32)
        x = tl.where(is_rotated, own + other, x)
    if query_scales is not None:
        x = tl.where(is_query, x * tl.load(query_scales + row).to(tl.float32), x)

    if num_queries > 0:
        tl.store(queries + row * (num_queries * head_dim) + cell, x, exists & is_query)
    if num_heads > num_queries:
        slot = cache + tl.load(slot_mapping + row).to(tl.int64) * slot_stride
        stored = _to_cache(x, cache.dtype.element_ty)
        tl.store(slot + (cell - num_queries * head_dim), stored, exists & ~is_query)


def write_heads(
    spec: AttentionSpec,
    heads: Tensor,
    slots: Tensor,
    slot_mapping: Tensor,
    qk_norm: QKNorm | None,
    rotation: Rotation | None,
) -> Tensor:
    """See `AttentionBackend.write`."""
    if heads.stride()[1:] != (spec.head_dim, 1):
        heads = heads.contiguous()
    if qk_norm or rotation:
        # Not in place, since a thread reads elements that another thread writes.
        num_queries = spec.num_heads
        queries = heads.new_empty(len(heads), num_queries, spec.head_dim)
    else:
        queries, heads, num_queries = heads[:, : spec.num_heads], heads[:, spec.num_heads :], 0
    if not (num_heads := heads.shape[1]):
        return queries
    tile_dim = triton.next_power_of_2(spec.head_dim)
    tile_heads = max(_NUMBERS_PER_PROGRAM // tile_dim, 1)
    _write_heads[len(heads), triton.cdiv(num_heads, tile_heads)](
        heads,
        heads.stride(0),
        queries,
        for_kernels(slots),
        slots.stride(0),
        slot_mapping,
        norm_weight=qk_norm and qk_norm.weight.contiguous(),
        eps=float(qk_norm.eps) if qk_norm else 0.0,
        cos=rotation and rotation.cos,
        sin=rotation and rotation.sin,
        query_scales=rotation and rotation.query_scales,
        num_queries=num_queries,
        num_keys=min(spec.num_kv_heads, num_heads - num_queries),
        num_heads=num_heads,
        head_dim=spec.head_dim,
        rotated_dim=rotation.cos.shape[2] if rotation else 0,
        norms_values=bool(qk_norm and qk_norm.includes_values),
        tile_heads=tile_heads,
        tile_dim=tile_dim,
    )
    return queries
