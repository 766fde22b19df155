"""Weight matrices on a torch device, as floats or quantized, with the kernels for each format.

A kernel that suits few rows is slow with many, so a quantized matrix has two paths. With few rows,
reading the weights is the whole cost, and they are multiplied as they are stored. With many, it
pays to dequantize the matrix first.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops.cpu.kernels.kernel import round_up

INT4_GROUP_SIZES = (256, 128, 64, 32)

_MAX_QUANTIZED_ROWS = 256
_SLICE_WEIGHTS = 1 << 25
_TINY = 1e-30
_FP8 = torch.float8_e4m3fn
_FP8_MAX = 448.0
_TILE_INPUTS = 128
_REFITS = 4


class LinearMethod(ABC):
    """A matrix shaped (out_features, in_features), and the way to multiply by it."""

    has_kernel = True
    """If False, integer weights are dequantized for few rows too."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, *tensors: Tensor) -> None:
        self.out_features, self.in_features = shape
        self.dtype, self.device = dtype, tensors[0].device
        self.tensors = tensors

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        rows = x.reshape(-1, self.in_features).to(self.dtype)
        out = self._multiply(rows) if len(rows) else rows.new_empty(0, self.out_features)
        out = out[:, : self.out_features].to(x.dtype).contiguous()
        return (out if bias is None else out.add_(bias)).view(*x.shape[:-1], self.out_features)

    def add_to(self, out: Tensor, x: Tensor) -> None:
        out += self(x)

    @abstractmethod
    def read_rows(self, rows: Tensor) -> Tensor:
        """Returns some rows of the matrix, dequantized. This is also an embedding's lookup."""

    @abstractmethod
    def _multiply(self, x: Tensor) -> Tensor:
        """The result may end in columns of padding."""


class UnquantizedLinearMethod(LinearMethod):
    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight.shape, weight.dtype, weight)
        self._weight = weight

    def add_to(self, out: Tensor, x: Tensor) -> None:
        out.addmm_(x, self._weight.T)

    def read_rows(self, rows: Tensor) -> Tensor:
        return self._weight.index_select(0, rows)

    def _multiply(self, x: Tensor) -> Tensor:
        return functional.linear(x, self._weight)


class ConcatenatedLinearMethod(LinearMethod):
    """Matrices that take the same input, but are in different formats."""

    def __init__(self, parts: Sequence[LinearMethod]) -> None:
        shape = sum(part.out_features for part in parts), parts[0].in_features
        super().__init__(shape, parts[0].dtype, *(x for part in parts for x in part.tensors))
        self._parts = parts

    def read_rows(self, rows: Tensor) -> Tensor:
        weights = torch.zeros(len(rows), self.in_features, dtype=self.dtype, device=self.device)
        for part in self._parts:
            own = rows.clamp(0, part.out_features - 1)
            weights = torch.where((own == rows)[:, None], part.read_rows(own), weights)
            rows = rows - part.out_features
        return weights

    def _multiply(self, x: Tensor) -> Tensor:
        return torch.cat([part(x) for part in self._parts], dim=1)


class Float32LinearMethod(UnquantizedLinearMethod):
    """Its outputs are float32 too, whatever the inputs are."""

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        return super().__call__(x.float(), bias)


class Int8LinearMethod(LinearMethod):
    """int8 with one scale for each output channel.

    `_weight_int8pack_mm` uses no tensor cores on CUDA, so few rows go to cuBLAS's integer product.
    Rounding the activations to 8 bits would lose the small values beside an outlier. So each row
    becomes two, its integer part and its fraction, which is free while memory is the limit.
    """

    @classmethod
    def quantize(cls, weight: Tensor) -> Self:
        def quantize(part: Tensor) -> tuple[Tensor, Tensor]:
            scales = _nonzero((part.abs().amax(dim=1, keepdim=True) / 127).to(weight.dtype))
            return (part / scales).round_().clamp_(-127, 127).to(torch.int8), scales

        return cls(weight.shape, weight.dtype, *_in_slices(quantize, weight, 16, 16))

    def read_rows(self, rows: Tensor) -> Tensor:
        levels, scales = (each.index_select(0, rows) for each in self.tensors)
        return levels[:, : self.in_features] * scales

    def _multiply(self, x: Tensor) -> Tensor:
        levels, scales = self.tensors
        x, count = _pad_columns(x, levels.shape[1]), len(x)
        if count > _MAX_QUANTIZED_ROWS or not self.has_kernel:
            return functional.linear(x, levels * scales)
        x_scales = _row_scales(x, 127)
        scaled = x / x_scales
        # cuBLAS needs more than 16 rows. The results of the extra ones are never read.
        parts = x.new_empty(round_up(2 * count, 32), x.shape[1], dtype=torch.int8)
        parts[:count] = scaled
        parts[count : 2 * count] = scaled.frac_().mul_(127)
        sums = torch._int_mm(parts, levels.T)
        out = torch.add(sums[:count], sums[count : 2 * count] * (1 / 127))
        return out.mul_(x_scales).mul_(scales.T)


class Fp8LinearMethod(LinearMethod):
    """fp8 with one scale for each output channel. Activations are fp8 too, scaled by row."""

    @classmethod
    def quantize(cls, weight: Tensor) -> Self:
        def quantize(part: Tensor) -> tuple[Tensor, Tensor]:
            scales = _row_scales(part, _FP8_MAX)
            # Few of torch's operators take fp8, so it is held as bytes.
            return (part / scales).to(_FP8).view(torch.uint8), scales

        return cls(weight.shape, weight.dtype, *_in_slices(quantize, weight, 16, 16))

    def read_rows(self, rows: Tensor) -> Tensor:
        bytes_, scales = (each.index_select(0, rows) for each in self.tensors)
        return (bytes_.view(_FP8).float()[:, : self.in_features] * scales).to(self.dtype)

    def _multiply(self, x: Tensor) -> Tensor:
        bytes_, scales = self.tensors
        x = _pad_columns(x, bytes_.shape[1])
        x_scales = _row_scales(x, _FP8_MAX)
        return torch._scaled_mm(
            (x / x_scales).to(_FP8),
            bytes_.view(_FP8).T,
            scale_a=x_scales,
            scale_b=scales.view(1, -1),
            out_dtype=torch.bfloat16,
        )


class Int4LinearMethod(LinearMethod):
    """int4 in groups of inputs. A weight is `(level - 8) * scale + offset`.

    Its tensors are the two from `pack_int4`, and then GPTQ's order of the inputs if there is one.
    The kernel computes in bfloat16, and reads all the weights again for every 16 rows.
    """

    def __init__(self, shape: Sequence[int], dtype: torch.dtype, *tensors: Tensor) -> None:
        super().__init__(shape, dtype, *tensors)
        self._tiles, self._params, *order = tensors
        self._order = order[0] if order else None
        self._group_size = self._tiles.shape[1] * _TILE_INPUTS // len(self._params)

    @classmethod
    def quantize(cls, weight: Tensor) -> Self:
        size = min(INT4_GROUP_SIZES)
        levels, params = _in_slices(lambda part: _quantize_int4(part, size), weight, 1, size)
        return cls(weight.shape, weight.dtype, *pack_int4(levels, params, size))

    def read_rows(self, rows: Tensor) -> Tensor:
        # A tile holds eight rows of the matrix, and each has four of its 32 lanes.
        lanes = self._tiles.view(*self._tiles.shape[:2], 8, -1)[rows // 8, :, rows % 8]
        weight = self._dequantize(lanes, self._params.index_select(1, rows))[:, : self.in_features]
        return weight if self._order is None else weight[:, self._order.argsort()]

    def _multiply(self, x: Tensor) -> Tensor:
        if self._order is not None:
            x = x.index_select(1, self._order)
        x = _pad_columns(x, len(self._params) * self._group_size)
        if len(x) > _MAX_QUANTIZED_ROWS or not self.has_kernel:
            lanes = self._tiles.view(*self._tiles.shape[:2], 8, -1).transpose(1, 2).flatten(0, 1)
            return functional.linear(x, self._dequantize(lanes, self._params))
        out: Tensor = torch.ops.aten._weight_int4pack_mm(
            x.bfloat16().contiguous(), self._tiles, self._group_size, self._params
        )
        return out

    def _dequantize(self, lanes: Tensor, params: Tensor) -> Tensor:
        """Undoes `pack_int4`. `lanes` is shaped (out_features, tiles, words)."""
        bytes_ = lanes.contiguous().view(torch.uint8).view(*lanes.shape[:2], 4, 4, 2, 2)
        bytes_ = bytes_.permute(0, 1, 3, 5, 2, 4)
        levels = torch.stack([bytes_ & 15, bytes_ >> 4], dim=4).view(torch.int8).sub_(8)
        scales, offsets = params.to(self.dtype).permute(2, 1, 0)[..., None]
        grouped = levels.view(len(lanes), -1, self._group_size)
        return torch.addcmul(offsets, grouped, scales).flatten(1)


def pad_by_channel(codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """Pads a checkpoint's int8 or fp8 weights as the kernels need them."""
    rows, columns = (-size % 16 for size in codes.shape)
    return functional.pad(codes, (0, columns, 0, rows)), functional.pad(scales, (0, 0, 0, rows))


def pack_int4(levels: Tensor, params: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
    """Lays weights out as CUDA's kernel reads them, on any device.

    `params` holds the scales and the offsets, shaped (out_features, groups, 2). Of a tile's 128
    inputs, number `32 * word + 16 * k + 8 * half + 2 * lane + odd` lies in byte `2 * odd + k` of
    that lane's word, and `half` picks the nibble.
    """
    rows = round_up(len(levels), 8)
    columns = round_up(levels.shape[1], max(group_size, _TILE_INPUTS))
    levels = functional.pad(levels, (0, columns - levels.shape[1], 0, rows - len(levels)))
    low, high = levels.reshape(rows // 8, 8, columns // _TILE_INPUTS, 4, 2, 2, 4, 2).unbind(5)
    bytes_ = (low | high << 4).permute(0, 2, 1, 5, 3, 6, 4).contiguous()
    padding = (0, 0, 0, columns // group_size - params.shape[1], 0, rows - len(params))
    return (
        bytes_.view(rows // 8, columns // _TILE_INPUTS, 32, 16).view(torch.int32),
        functional.pad(params, padding).bfloat16().transpose(0, 1).contiguous(),
    )


def _quantize_int4(weight: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
    """Alternates between rounding, and fitting scale and offset to that by least squares."""
    groups = weight.view(len(weight), -1, group_size)
    low, high = groups.aminmax(dim=2, keepdim=True)
    scales, means = (high - low) / 15, groups.mean(dim=2, keepdim=True)
    offsets = low + 8 * scales

    def signed_levels() -> Tensor:
        return (groups - offsets).div_(scales.clamp_min(_TINY)).round_().clamp_(-8, 7)

    for _ in range(_REFITS):
        levels = signed_levels()
        mean_levels = levels.mean(dim=2, keepdim=True)
        levels -= mean_levels
        spread = levels.square().sum(dim=2, keepdim=True).clamp_min_(_TINY)
        scales = (levels * groups).sum(dim=2, keepdim=True) / spread
        offsets = means - scales * mean_levels
    scales, offsets = scales.bfloat16().float(), offsets.bfloat16().float()
    return signed_levels().add_(8).to(torch.uint8).flatten(1), torch.cat([scales, offsets], dim=2)


def _in_slices(
    quantize: Callable[[Tensor], tuple[Tensor, Tensor]], weight: Tensor, rows: int, columns: int
) -> tuple[Tensor, Tensor]:
    """Quantizes a few rows at a time in float32, padded to multiples of `rows` and `columns`."""
    slices = []
    for part in torch.split(weight, round_up(max(_SLICE_WEIGHTS // weight.shape[1], 1), rows)):
        padding = (0, -part.shape[1] % columns, 0, -len(part) % rows)
        slices.append(quantize(functional.pad(part.float(), padding).contiguous()))
    levels, scales = zip(*slices, strict=True)
    return torch.cat(levels), torch.cat(scales)


def _row_scales(x: Tensor, max_level: float) -> Tensor:
    peaks: Tensor = torch.linalg.vector_norm(x, torch.inf, 1, True, dtype=torch.float32)
    return peaks.clamp_min_(_TINY).div_(max_level)


def _nonzero(scales: Tensor) -> Tensor:
    limits = torch.finfo(scales.dtype)
    return scales.clamp_min_(max(limits.tiny * limits.eps, _TINY))


def _pad_columns(x: Tensor, width: int) -> Tensor:
    return x if x.shape[1] == width else functional.pad(x, (0, width - x.shape[1]))
