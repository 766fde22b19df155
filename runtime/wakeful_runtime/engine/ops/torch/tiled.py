"""The one layout that quantized matrices have on a torch device, whatever their format.

    weight = (VALUES[element][code] * scale + offset) * factor

The inputs are cut into tiles of 128, and a tile of all the outputs is contiguous, so a kernel reads
one run of memory at each step. Within a tile, each half of a 32-bit word holds two or four codes
that are 64 or 32 inputs apart, and the other half holds their neighbours. One shift and one mask
then give two neighbours, in the register in which a tensor core wants them.
"""

from functools import cache
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops.packed import VALUES

TILE_INPUTS = 128
GROUP_SIZES = (128, 64, 32, 16)
BITS = {"uint4": 4, "e2m1": 4, "int8": 8, "e4m3": 8}

# Times any code, a scale up to this is still a float16.
_MAX_SCALE = 64
_TINY = 1e-30
_EXPONENT_BITS = 0x7F800000


class Scheme(NamedTuple):
    """What a kernel is compiled for."""

    element: str
    """A key of `BITS`, or "float" for weights that are not quantized."""
    group_size: int = 0
    """The inputs that share a scale, or 0 if there are only factors."""
    has_byte_scales: bool = False
    """Whether a scale is bits 7 to 14 of a float16, with no offset. FP4's scales fit that."""
    is_reordered: bool = False


class TiledWeight(NamedTuple):
    """A stack of experts has one more axis, before the others."""

    codes: Tensor
    """int32, shaped (tiles, out_features, words)."""
    factors: Tensor
    """float32, one for each output."""
    scales: Tensor | None = None
    """Shaped (tiles, out_features, groups) if bytes. Else a last axis has scale and offset."""
    order: Tensor | None = None
    """The input that each column multiplies. A column of padding has the number of inputs."""

    @classmethod
    def by_channel(cls, element: str, codes: Tensor, factors: Tensor) -> Self:
        """`codes` has a byte for each weight."""
        return cls(_pack(codes, BITS[element]), factors.float().flatten())

    @classmethod
    def by_group(
        cls, scheme: Scheme, dtype: torch.dtype, codes: Tensor, scales: Tensor, offsets: Tensor
    ) -> Self:
        """`scales` and `offsets` are float32, shaped (out_features, groups).

        A power of two moves from them to the factor, so that 16 bits hold them whatever their size.
        """
        peaks = torch.maximum(scales.abs(), offsets.abs() / 128).amax(dim=1, keepdim=True)
        powers = (peaks.clamp_min_(_TINY).view(torch.int32) & _EXPONENT_BITS).view(torch.float32)
        factors = powers * (2 / _MAX_SCALE)
        per_tile = TILE_INPUTS // scheme.group_size
        scales, offsets = (_tiles(each / factors, per_tile) for each in (scales, offsets))
        if scheme.has_byte_scales:
            stored = (scales.half().view(torch.int16) >> 7).to(torch.uint8).contiguous()
        else:
            stored = torch.stack([scales, offsets], dim=3).to(dtype).contiguous()
        return cls(_pack(codes, BITS[scheme.element]), factors.flatten(), stored)

    def to(self, device: torch.device) -> Self:
        return type(self)._make(None if each is None else each.to(device) for each in self)

    def select(self, rows: Tensor | slice) -> Self:
        scales = None if self.scales is None else self.scales[:, rows]
        return self._replace(codes=self.codes[:, rows], factors=self.factors[rows], scales=scales)

    def dequantize(self, element: str, dtype: torch.dtype) -> Tensor:
        """Returns the columns as they are stored: in `order`, and padded to whole tiles."""
        values = _values(self.codes, element, dtype)
        if self.scales is not None:
            scales = self.scales.transpose(0, 1)
            grouped = values.view(*scales.shape[:3], -1)
            if scales.dtype == torch.uint8:
                grouped.mul_((scales.to(torch.int16) << 7).view(torch.float16)[..., None])
            else:
                torch.addcmul(scales[..., 1:], grouped, scales[..., :1], out=grouped)
        return values.mul_(self.factors[:, None])


def _tiles(matrix: Tensor, width: int) -> Tensor:
    padded = functional.pad(matrix, (0, -matrix.shape[1] % width))
    return padded.reshape(len(matrix), -1, width).transpose(0, 1)


def _pack(codes: Tensor, bits: int) -> Tensor:
    tiles = torch.unflatten(_tiles(codes, TILE_INPUTS), 2, (2, -1))
    if bits == 4:
        low, high = tiles.chunk(2, dim=3)
        tiles = low | high << 4
    return tiles.mT.contiguous().flatten(2).view(torch.int32)


def _values(codes: Tensor, element: str, dtype: torch.dtype) -> Tensor:
    """Undoes `_pack`, and returns what the codes stand for. Any `dtype` has that exactly."""
    bytes_ = torch.unflatten(codes.view(torch.uint8), 2, (-1, 2)).permute(1, 0, 3, 2)
    if BITS[element] == 4:
        bytes_ = torch.cat([bytes_ & 15, bytes_ >> 4], dim=3)
    if element == "e2m1":
        return _e2m1(dtype, codes.device)[bytes_.flatten(1).int()]
    stored = bytes_.view(torch.float8_e4m3fn if element == "e4m3" else torch.int8)
    values = stored.to(dtype, memory_format=torch.contiguous_format).flatten(1)
    return values.sub_(8) if element == "uint4" else values


@cache
def _e2m1(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.from_numpy(VALUES["e2m1"]).to(device, dtype)
