"""Products of 16-bit rows with a quantized matrix, or with a stack of experts in any format.

One kernel serves them all. It dequantizes a tile of weights in registers, where the tensor cores
take it: Hopper's only as the left operand, so there the product is transposed. Codes become floats
by shifts and masks alone, so FP8 needs no Ada.

With few rows there are too few tiles of outputs to fill the card, so programs also split the
inputs. The last to finish adds their sums in a fixed order: one launch, and always the same bits.
"""

from functools import cached_property
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.tiled import BITS, TILE_INPUTS, Scheme, TiledWeight
from wakeful_runtime.engine.ops.triton import Card, card_of

# An instruction takes only one constant, so masks made from an argument merge an `and` and an `or`.
_BOTH_HALVES = 0x10001
_MAX_SPLITS = 8
_MIN_STEPS_PER_SPLIT = 4
_MAX_SPLIT_TILES = 1024


@triton.jit
def _halves(words, dtype: tl.constexpr):
    """Reads each word as two floats, along a new last axis."""
    return tl.join(words.to(tl.uint16), (words >> 16).to(tl.uint16)).to(dtype, bitcast=True)


@triton.jit
def _values(words, both, element: tl.constexpr, bits: tl.constexpr, dtype: tl.constexpr):
    """Returns what the codes stand for, exactly. Each operation on a word serves two of them."""
    mantissa: tl.constexpr = dtype.fp_mantissa_width
    shifts = (bits * tl.arange(0, 16 // bits)).to(tl.uint32)[None, :, None]
    if element == "uint4" or element == "int8":
        codes = words[:, None, :] >> shifts
        # The last bit of this float's mantissa is worth 1.
        base = both * (dtype.exponent_bias + mantissa << mantissa)
        if element == "uint4":
            values = _halves(codes & both * 15 | base, dtype) - ((1 << mantissa) + 8)
        else:
            values = _halves(codes & both * 127 | base, dtype)
            values -= _halves(codes & both * 128 | base, dtype)
    else:
        # A small float's fields are those of a wider one, but for the bias of the exponent.
        exponent: tl.constexpr = 4 if element == "e4m3" else 2
        gap: tl.constexpr = 15 - mantissa - exponent
        codes = words[:, None, :] << 16 - bits - shifts
        magnitudes = codes >> gap & both * (0x8000 - (1 << 16 - bits) >> gap)
        values = _halves(codes & both << 15 | magnitudes, dtype)
        values *= tl.full((), 2.0 ** (dtype.exponent_bias + 1 - (1 << exponent - 1)), dtype)
    return values.reshape(words.shape[0], words.shape[1] * 32 // bits)


@triton.jit
def _scaled(values, scales, rows, groups: tl.constexpr, has_byte_scales: tl.constexpr):
    """Scales are loaded as words, since Triton prefetches nothing smaller."""
    dtype: tl.constexpr = values.dtype
    # With one scale in a row, the compiler would pair values of two rows, and then move them back.
    parts: tl.constexpr = max(groups, 2)
    group = tl.arange(0, parts) * groups // parts
    grouped = values.reshape(values.shape[0], parts, values.shape[1] // parts)
    if has_byte_scales:
        words = tl.load(scales + rows[:, None] * (groups // 4) + group // 4)
        scale = ((words >> group % 4 * 8 & 255) << 7).to(tl.int16).to(tl.float16, bitcast=True)
        grouped *= scale.to(dtype)[:, :, None]
    else:
        words = tl.load(scales + rows[:, None] * groups + group)[:, :, None]
        scale = words.to(tl.int16).to(dtype, bitcast=True)
        grouped = grouped * scale + (words >> 16).to(tl.int16).to(dtype, bitcast=True)
    return grouped.reshape(values.shape)


@triton.jit
def _find_expert(tile, bounds, num_experts, block_m: tl.constexpr, max_experts: tl.constexpr):
    """Each expert's pairs start a new tile. Returns a tile's expert, and its range of the pairs."""
    experts = tl.arange(0, max_experts)
    starts = tl.load(bounds + experts, experts < num_experts, 0)
    ends = tl.load(bounds + experts + 1, experts < num_experts, 0)
    counts = tl.cdiv(ends - starts, block_m)
    within = tile - (tl.cumsum(counts, 0) - counts)
    is_own = (within >= 0) & (within < counts)
    first = tl.sum(tl.where(is_own, starts + within * block_m, 0))
    return tl.sum(tl.where(is_own, experts, 0)), first, tl.sum(tl.where(is_own, ends, 0))


@triton.jit(do_not_specialize=["num_rows", "pairs_per_row", "accumulates", "num_steps"])
def _matmul(
    x,
    codes,
    factors,
    scales,
    order,
    bias,
    out,
    partials,
    counters,
    sorted_pairs,
    bounds,
    num_rows,
    pairs_per_row,
    accumulates,
    num_experts,
    out_features,
    in_features,
    num_steps,
    x_stride,
    expert_stride,
    output_stride,
    input_stride,
    both,
    element: tl.constexpr,
    bits: tl.constexpr,
    groups: tl.constexpr,
    has_byte_scales: tl.constexpr,
    max_experts: tl.constexpr,
    weights_first: tl.constexpr,
    block_m: tl.constexpr,
    block_n: tl.constexpr,
    block_k: tl.constexpr,
):
    tile, split, splits = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    tiles_n = tl.cdiv(out_features, block_n)
    # Programs that run together then share both rows and weights in the L2 cache.
    tiles_m = tl.num_programs(0) // tiles_n
    tile_m, tile_n = tl.swizzle2d(tile // tiles_n, tile % tiles_n, tiles_m, tiles_n, 8)
    if sorted_pairs is None:
        expert = tl.zeros((), tl.int64)
        m = tile_m * block_m + tl.arange(0, block_m)
        has_row = m < num_rows
        x_rows = m
    else:
        found, first, end = _find_expert(tile_m, bounds, num_experts, block_m, max_experts)
        if first == end:
            return
        expert = found.to(tl.int64)
        has_row = first + tl.arange(0, block_m) < end
        m = tl.load(sorted_pairs + first + tl.arange(0, block_m), has_row, 0)
        x_rows = m // pairs_per_row
    n = tile_n * block_n + tl.arange(0, block_n)
    has_output = n < out_features
    x += x_rows.to(tl.int64)[:, None] * x_stride

    both = both.to(tl.uint32)
    sums = tl.zeros((block_n, block_m) if weights_first else (block_m, block_n), tl.float32)
    for step in range(split * num_steps // splits, (split + 1) * num_steps // splits):
        k = step * block_k + tl.arange(0, block_k)
        if element == "float":
            cells = expert * expert_stride + n[:, None] * output_stride + k * input_stride
            weights = tl.load(codes + cells, has_output[:, None] & (k < in_features), 0.0)
        else:
            width: tl.constexpr = block_k * bits // 32
            rows = (expert * num_steps + step) * out_features + tl.minimum(n, out_features - 1)
            words = tl.load(codes + rows[:, None] * width + tl.arange(0, width))
            weights = _values(words.to(tl.uint32), both, element, bits, x.dtype.element_ty)
            if scales is not None:
                weights = _scaled(weights, scales, rows, groups, has_byte_scales)
        if order is not None:
            k = tl.load(order + expert * num_steps * block_k + k)
        inputs = tl.load(x + k, has_row[:, None] & (k < in_features), 0.0)
        sums = tl.dot(weights, inputs.T, sums) if weights_first else tl.dot(inputs, weights.T, sums)
    if weights_first:
        sums = sums.T

    places, mask = m.to(tl.int64)[:, None] * out_features + n, has_row[:, None] & has_output
    if splits > 1:
        size = num_rows * out_features
        tl.store(partials + split * size + places, sums, mask)
        # One thread counts for the program, so all the others must have stored before it does.
        tl.debug_barrier()
        if tl.atomic_add(counters + tile, 1, sem="acq_rel") < splits - 1:
            return
        tl.store(counters + tile, 0)
        sums = tl.zeros_like(sums)
        for each in tl.range(splits, loop_unroll_factor=4 if block_m == 16 else 1):
            sums += tl.load(partials + each * size + places, mask, 0.0, cache_modifier=".cg")
    if factors is not None:
        sums *= tl.load(factors + expert * out_features + n, has_output)
    if bias is not None:
        sums += tl.load(bias + expert * out_features + n, has_output).to(tl.float32)
    if accumulates:
        sums += tl.load(out + places, mask).to(tl.float32)
    tl.store(out + places, sums, mask)


class SortedPairs(NamedTuple):
    """A *pair* is one of a row's choices of an expert. They are numbered row by row."""

    pairs: Tensor
    bounds: Tensor
    """Where each expert's pairs start, and then where the last one's end."""


class _Blocks(NamedTuple):
    rows: int
    outputs: int
    warps: int
    programs_per_multiprocessor: int


def _choose_blocks(rows: int, num_experts: int, scheme: Scheme, card: Card) -> _Blocks:
    rows = triton.cdiv(rows, num_experts)
    if rows <= 16:
        return _Blocks(16, 64, 4, 4)
    if rows > 128 and (card.capability == 90 or scheme.element == "float"):
        return _Blocks(128, 128, 8, 1)
    # Before Hopper, two of eight warps would dequantize the same weights. But four have too few
    # registers for the scales of the smallest groups, or for the addresses of an expert's rows.
    if card.capability == 90 or scheme.group_size == 16 or num_experts > 1:
        return _Blocks(64, 128, 8, 1)
    return _Blocks(64, 128, 4, 2)


class Matmul:
    """Multiplies by one matrix or one stack. Its launches must not overlap, as on two streams."""

    def __init__(self, scheme: Scheme, weight: TiledWeight | Tensor, in_features: int) -> None:
        """A plain tensor is shaped (experts, out_features, in_features), with any strides."""
        self._scheme, self._in_features = scheme, in_features
        self._tensors: tuple[Tensor | None, ...]
        if isinstance(weight, Tensor):
            self._tensors, self._strides = (weight, None, None), weight.stride()
            self._order, self._block_k = None, 64
            self._out_features = weight.shape[1]
            self._num_steps = triton.cdiv(in_features, self._block_k)
        else:
            scales = None if weight.scales is None else weight.scales.view(torch.int32)
            self._tensors, self._strides = (weight.codes, weight.factors, scales), (0, 0, 0)
            self._order, self._block_k = weight.order, TILE_INPUTS
            self._num_steps, self._out_features = weight.codes.shape[-3:-1]
        self._device = weight.device if isinstance(weight, Tensor) else weight.codes.device

    @cached_property
    def _counters(self) -> Tensor:
        """How many splits of each tile are done. The last one sets that back to zero."""
        return torch.zeros(_MAX_SPLIT_TILES, dtype=torch.int32, device=self._device)

    def __call__(
        self,
        x: Tensor,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
        routed: SortedPairs | None = None,
        *,
        is_in_order: bool = False,
    ) -> Tensor:
        """Returns `x @ weight.T + bias`, or adds that to `residual`, which must be contiguous.

        With `routed`, the result has a row for each pair, and `x` has one for each pair or for each
        row that chose. The rows of pairs that belong to no expert are left unwritten. With
        `is_in_order`, the caller has put the columns of `x` in the weight's order.
        """
        num_rows = len(x) if routed is None else len(routed.pairs)
        num_experts = 1 if routed is None else len(routed.bounds) - 1
        card = card_of(x.device)
        blocks = _choose_blocks(num_rows, num_experts, self._scheme, card)
        # At worst, every expert leaves a tile all but empty.
        tiles = min(triton.cdiv(num_rows, blocks.rows) + num_experts - 1, num_rows)
        tiles *= triton.cdiv(self._out_features, blocks.outputs)
        programs = min(card.multiprocessors * blocks.programs_per_multiprocessor, _MAX_SPLIT_TILES)
        most = min(self._num_steps // _MIN_STEPS_PER_SPLIT, _MAX_SPLITS)
        splits = max(min(programs // tiles, most), 1)
        shape = num_rows, self._out_features
        out = x.new_empty(shape) if residual is None else residual
        partials = x.new_empty((splits, *shape) if splits > 1 else 1, dtype=torch.float32)
        x = x if x.stride(1) == 1 else x.contiguous()
        _matmul[tiles, splits](
            x,
            *self._tensors,
            None if is_in_order else self._order,
            bias,
            out,
            partials,
            self._counters,
            *(routed or (None, None)),
            num_rows,
            num_rows // len(x),
            int(residual is not None),
            num_experts,
            self._out_features,
            x.shape[1] if is_in_order else self._in_features,
            self._num_steps,
            x.stride(0),
            *self._strides,
            _BOTH_HALVES,
            element=self._scheme.element,
            bits=BITS.get(self._scheme.element, 16),
            groups=TILE_INPUTS // (self._scheme.group_size or TILE_INPUTS),
            has_byte_scales=self._scheme.has_byte_scales,
            max_experts=triton.next_power_of_2(num_experts),
            weights_first=card.capability == 90,
            block_m=blocks.rows,
            block_n=blocks.outputs,
            block_k=self._block_k,
            num_warps=blocks.warps,
            num_stages=4 if blocks.rows == 16 else 3,
        )
        return out


def random_weight(
    scheme: Scheme, shape: tuple[int, int], dtype: torch.dtype, seed: int
) -> tuple[TiledWeight, Tensor]:
    """Returns a matrix on the host that has every code, and its weights in float32."""
    generator, (outputs, inputs) = torch.Generator().manual_seed(seed), shape
    codes = torch.randint(1 << BITS[scheme.element], shape, generator=generator, dtype=torch.uint8)
    if scheme.element == "e4m3":
        codes[codes & 127 == 127] = 0  # These are NaN.
    groups = triton.cdiv(inputs, scheme.group_size or inputs)
    scales, offsets = torch.randn(2, outputs, groups, generator=generator) / (1 << 10)
    if scheme.group_size:
        weight = TiledWeight.by_group(scheme, dtype, codes, scales.abs(), offsets)
    else:
        weight = TiledWeight.by_channel(scheme.element, codes, scales)
    dense = weight.dequantize(scheme.element, torch.float32)[:, :inputs]
    if not scheme.is_reordered:
        return weight, dense
    order = torch.randperm(inputs, generator=generator)
    padded = functional.pad(order, (0, -inputs % TILE_INPUTS), value=inputs)
    return weight._replace(order=padded.int()), dense[:, order.argsort()]


def require_16_bits(dtype: torch.dtype) -> None:
    if dtype.itemsize != 2:
        raise NotImplementedError("it needs dtype float16 or bfloat16")


def check(device: torch.device, dtype: torch.dtype, scheme: Scheme) -> None:
    """Covers each size of block, ragged edges, and splits of unequal length."""
    require_16_bits(dtype)
    weight, dense = random_weight(scheme, (144, 1120), dtype, seed=0)
    multiply = Matmul(scheme, weight.to(device), dense.shape[1])
    generator = torch.Generator().manual_seed(1)
    for count in (1, 19, 131):
        x = torch.randn(count, dense.shape[1], generator=generator).to(dtype)
        expected, x = x.float() @ dense.T, x.to(device)
        out = multiply(x)
        cuda.check_close(out.cpu(), expected, 0.01)
        # A race between splits, or a counter that was not reset, would show here.
        if not torch.equal(multiply(x), out):
            raise ArithmeticError("its result differs from one run to the next")
        cuda.check_close(multiply(x, residual=out).cpu(), 2 * expected, 0.01)
