"""Weight matrices on the device, as floats or quantized, and torch's kernels for each.

A kernel that suits few rows is slow with many, so a quantized matrix has two ways. With few rows,
reading the weights is all of the cost, and they are multiplied as they lie. With many, widening
the matrix for a moment costs less than it saves.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops.cpu.kernels.kernel import round_up

INT4_GROUPS = (256, 128, 64, 32)

_FEW_ROWS = 256
_SLICE_WEIGHTS = 1 << 25
_TINY = 1e-30
_FP8 = torch.float8_e4m3fn
_FP8_LARGEST = 448.0
_RUN = 128
_REFITS = 4


class Linear(ABC):
    """Maps `depth` inputs to `columns` outputs."""

    has_kernel = True
    """If False, integer weights are widened for few rows too."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, *held: Tensor) -> None:
        self.columns, self.depth = shape
        self.dtype, self.device = dtype, held[0].device
        self.held = held

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        rows = x.reshape(-1, self.depth).to(self.dtype)
        result = self._multiply(rows) if len(rows) else rows.new_empty(0, self.columns)
        result = result[:, : self.columns].to(x.dtype).contiguous()
        return (result if bias is None else result.add_(bias)).view(*x.shape[:-1], self.columns)

    def add_to(self, out: Tensor, x: Tensor) -> None:
        out += self(x)

    @abstractmethod
    def take(self, columns: Tensor) -> Tensor:
        """The weights of some outputs. It is also the lookup of an embedding."""

    @abstractmethod
    def _multiply(self, rows: Tensor) -> Tensor:
        """The result may have columns of padding."""


class Dense(Linear):
    def __init__(self, weights: Tensor) -> None:
        super().__init__(weights.shape, weights.dtype, weights)
        self._weights = weights

    def add_to(self, out: Tensor, x: Tensor) -> None:
        out.addmm_(x, self._weights.T)

    def take(self, columns: Tensor) -> Tensor:
        return self._weights.index_select(0, columns)

    def _multiply(self, rows: Tensor) -> Tensor:
        return functional.linear(rows, self._weights)


class Int8(Linear):
    """A scale for each output.

    `_weight_int8pack_mm` uses no tensor cores on CUDA, so few rows go to cuBLAS's integer product.
    Rounding its inputs to 8 bits would lose what lies beside an outlier. So each is split into two
    rows, a whole part and a fraction, which costs nothing while the weights are being read anyway.
    """

    @classmethod
    def of(cls, weights: Tensor) -> Self:
        def quantize(some: Tensor) -> tuple[Tensor, Tensor]:
            scales = _nonzero((some.abs().amax(dim=1, keepdim=True) / 127).to(weights.dtype))
            return (some / scales).round_().clamp_(-127, 127).to(torch.int8), scales

        return cls(weights.shape, weights.dtype, *_by_slices(quantize, weights, 16, 16))

    def take(self, columns: Tensor) -> Tensor:
        levels, scales = (each.index_select(0, columns) for each in self.held)
        return levels[:, : self.depth] * scales

    def _multiply(self, rows: Tensor) -> Tensor:
        levels, scales = self.held
        rows, count = _widened(rows, levels.shape[1]), len(rows)
        if count > _FEW_ROWS or not self.has_kernel:
            return functional.linear(rows, levels * scales)
        steps = _steps(rows, 127)
        exact = rows / steps
        # cuBLAS wants more than 16 rows. What the others hold reaches no result.
        parts = rows.new_empty(round_up(2 * count, 32), rows.shape[1], dtype=torch.int8)
        parts[:count] = exact
        parts[count : 2 * count] = exact.frac_().mul_(127)
        sums = torch._int_mm(parts, levels.T)
        joined = torch.add(sums[:count], sums[count : 2 * count] * (1 / 127))
        return joined.mul_(steps).mul_(scales.T)


class Fp8(Linear):
    """A scale for each output. Inputs are rounded to fp8 too, with a scale for each row."""

    @classmethod
    def of(cls, weights: Tensor) -> Self:
        def quantize(some: Tensor) -> tuple[Tensor, Tensor]:
            scales = _steps(some, _FP8_LARGEST)
            # Few of torch's operators take fp8, so it is held as bytes.
            return (some / scales).to(_FP8).view(torch.uint8), scales

        return cls(weights.shape, weights.dtype, *_by_slices(quantize, weights, 16, 16))

    def take(self, columns: Tensor) -> Tensor:
        bytes_, scales = (each.index_select(0, columns) for each in self.held)
        return (bytes_.view(_FP8).float()[:, : self.depth] * scales).to(self.dtype)

    def _multiply(self, rows: Tensor) -> Tensor:
        bytes_, scales = self.held
        rows = _widened(rows, bytes_.shape[1])
        steps = _steps(rows, _FP8_LARGEST)
        return torch._scaled_mm(
            (rows / steps).to(_FP8),
            bytes_.view(_FP8).T,
            scale_a=steps,
            scale_b=scales.view(1, -1),
            out_dtype=torch.bfloat16,
        )


class Int4(Linear):
    """A weight is `(level - 8) * scale + middle`, with those two for each group of inputs.

    It holds what `pack_int4` gives, and then the order of its inputs if that is not theirs. The
    kernel computes in bfloat16, and reads all the weights again for each 16 rows.
    """

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, *held: Tensor) -> None:
        super().__init__(shape, dtype, *held)
        self._tiles, self._terms, *order = held
        self._order = order[0] if order else None
        self._group = self._tiles.shape[1] * _RUN // len(self._terms)

    @classmethod
    def of(cls, weights: Tensor) -> Self:
        group = min(INT4_GROUPS)
        levels, terms = _by_slices(lambda some: _fit(some, group), weights, 1, group)
        return cls(weights.shape, weights.dtype, *pack_int4(levels, terms, group))

    def take(self, columns: Tensor) -> Tensor:
        # A tile holds eight columns, and each has four of its 32 lanes.
        lanes = self._tiles.view(*self._tiles.shape[:2], 8, -1)[columns // 8, :, columns % 8]
        weights = self._widen(lanes, self._terms.index_select(1, columns))[:, : self.depth]
        return weights if self._order is None else weights[:, self._order.argsort()]

    def _multiply(self, rows: Tensor) -> Tensor:
        if self._order is not None:
            rows = rows.index_select(1, self._order)
        rows = _widened(rows, len(self._terms) * self._group)
        if len(rows) > _FEW_ROWS or not self.has_kernel:
            lanes = self._tiles.view(*self._tiles.shape[:2], 8, -1).transpose(1, 2).flatten(0, 1)
            return functional.linear(rows, self._widen(lanes, self._terms))
        result: Tensor = torch.ops.aten._weight_int4pack_mm(
            rows.bfloat16().contiguous(), self._tiles, self._group, self._terms
        )
        return result

    def _widen(self, lanes: Tensor, terms: Tensor) -> Tensor:
        """Undoes `pack_int4`. The lanes are shaped (columns, runs, words)."""
        bytes_ = lanes.contiguous().view(torch.uint8).view(*lanes.shape[:2], 4, 4, 2, 2)
        bytes_ = bytes_.permute(0, 1, 3, 5, 2, 4)
        levels = torch.stack([bytes_ & 15, bytes_ >> 4], dim=4).view(torch.int8).sub_(8)
        scales, middles = terms.to(self.dtype).permute(2, 1, 0)[..., None]
        return torch.addcmul(middles, levels.view(len(lanes), -1, self._group), scales).flatten(1)


def pack_int4(levels: Tensor, terms: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """As CUDA's kernel reads them, on any device. `terms` is shaped (columns, groups, 2).

    Input `32 * word + 16 * tile + 8 * half + 2 * lane + odd` of a run lies in byte `2 * odd + tile`
    of that lane's word, and `half` picks the nibble.
    """
    columns, depth = round_up(len(levels), 8), round_up(levels.shape[1], max(group, _RUN))
    levels = functional.pad(levels, (0, depth - levels.shape[1], 0, columns - len(levels)))
    low, high = levels.reshape(columns // 8, 8, depth // _RUN, 4, 2, 2, 4, 2).unbind(5)
    bytes_ = (low | high << 4).permute(0, 2, 1, 5, 3, 6, 4).contiguous()
    missing = (0, 0, 0, depth // group - terms.shape[1], 0, columns - len(terms))
    return (
        bytes_.view(columns // 8, depth // _RUN, 32, 16).view(torch.int32),
        functional.pad(terms, missing).bfloat16().transpose(0, 1).contiguous(),
    )


def _fit(weights: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """By turns: rounds to the levels, then fits the terms to that rounding by least squares."""
    groups = weights.view(len(weights), -1, group)
    low, high = groups.aminmax(dim=2, keepdim=True)
    scales, means = (high - low) / 15, groups.mean(dim=2, keepdim=True)
    middles = low + 8 * scales

    def signed_levels() -> Tensor:
        return (groups - middles).div_(scales.clamp_min(_TINY)).round_().clamp_(-8, 7)

    for _ in range(_REFITS):
        levels = signed_levels()
        mean_levels = levels.mean(dim=2, keepdim=True)
        levels -= mean_levels
        spread = levels.square().sum(dim=2, keepdim=True).clamp_min_(_TINY)
        scales = (levels * groups).sum(dim=2, keepdim=True) / spread
        middles = means - scales * mean_levels
    scales, middles = scales.bfloat16().float(), middles.bfloat16().float()
    return signed_levels().add_(8).to(torch.uint8).flatten(1), torch.cat([scales, middles], dim=2)


def _by_slices(
    quantize: Callable[[Tensor], tuple[Tensor, Tensor]], weights: Tensor, columns: int, depth: int
) -> tuple[Tensor, Tensor]:
    """Gives `quantize` a little at a time in float32, padded to multiples of those two."""
    pieces = []
    for some in torch.split(weights, round_up(max(_SLICE_WEIGHTS // weights.shape[1], 1), columns)):
        missing = (0, -some.shape[1] % depth, 0, -len(some) % columns)
        pieces.append(quantize(functional.pad(some.float(), missing).contiguous()))
    levels, scales = zip(*pieces, strict=True)
    return torch.cat(levels), torch.cat(scales)


def _steps(rows: Tensor, largest_level: float) -> Tensor:
    peaks: Tensor = torch.linalg.vector_norm(rows, torch.inf, 1, True, dtype=torch.float32)
    return peaks.clamp_min_(_TINY).div_(largest_level)


def _nonzero(scales: Tensor) -> Tensor:
    limits = torch.finfo(scales.dtype)
    return scales.clamp_min_(max(limits.tiny * limits.eps, _TINY))


def _widened(rows: Tensor, depth: int) -> Tensor:
    return rows if rows.shape[1] == depth else functional.pad(rows, (0, depth - rows.shape[1]))
