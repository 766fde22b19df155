"""A quantized checkpoint's matrices on a torch device, for the formats that have no kernel there.

They stay packed, and are dequantized a slice at a time at each use. Nothing waits for the device,
so a CUDA graph can capture that.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops.packed import E4M3, E8M0, VALUES, PackedWeight, decode_scales
from wakeful_runtime.engine.ops.torch.linear import LinearMethod
from wakeful_runtime.engine.ops.torch.transfer import as_tensor

_SLICE_WEIGHTS = 1 << 24
_BYTES = np.arange(256, dtype=np.uint8)


class PackedLinearMethod(LinearMethod):
    def __init__(self, like: PackedWeight, dtype: torch.dtype, *by_row: Tensor) -> None:
        """`by_row` are the codes, the scales and the factors, and then any zero points."""
        super().__init__((len(by_row[0]), len(like.inputs)), dtype, *by_row)
        self._element, self._by_row = like.element, by_row
        self._values = _byte_values(like.element, dtype, self.device)
        self._scale_values = _byte_scales(like.scales.dtype, self.device)
        groups, count = like.groups() - like.groups().min(), by_row[1].shape[1]
        is_even = np.array_equal(groups, np.arange(count).repeat(len(groups) // count))
        # With even groups the scales are broadcast, and otherwise looked up for each input.
        self._groups = None
        if not is_even:
            self._groups = torch.from_numpy(groups).to(self.device, torch.int32)
            self.tensors = (*by_row, self._groups)

    @classmethod
    def of(cls, parts: Sequence[PackedWeight], dtype: torch.dtype, device: torch.device) -> Self:
        """Concatenates the outputs of weights for which `is_compatible` holds."""
        moved = [_tensors(part, device) for part in parts]
        tensors = moved[0] if len(parts) == 1 else map(torch.cat, zip(*moved, strict=True))
        return cls(parts[0], dtype, *tensors)

    def read_rows(self, rows: Tensor) -> Tensor:
        return self._dequantize(*(each.index_select(0, rows) for each in self._by_row))

    def dense(self) -> Tensor:
        return torch.cat([*self._slices()])

    def _multiply(self, x: Tensor) -> Tensor:
        products = [functional.linear(x, weights) for weights in self._slices()]
        return products[0] if len(products) == 1 else torch.cat(products, dim=1)

    def _slices(self) -> Iterator[Tensor]:
        step = max(_SLICE_WEIGHTS // self.in_features, 1)
        for parts in zip(*(torch.split(each, step) for each in self._by_row), strict=True):
            yield self._dequantize(*parts)

    def _dequantize(
        self, codes: Tensor, scales: Tensor, factors: Tensor, zeros: Tensor | None = None
    ) -> Tensor:
        """The product is computed in float32, so that each weight is rounded only once."""
        if self._element == "e4m3":
            values = codes.view(torch.float8_e4m3fn).to(self.dtype)
        elif self._element == "int8":
            values = codes.view(torch.int8).to(self.dtype)
        else:
            values = functional.embedding(codes.int(), self._values).flatten(1)
        if self._scale_values is not None:
            scales = self._scale_values[scales.int()]
        values, scales = values[:, : self.in_features], scales * factors
        if self._groups is None:
            values = torch.unflatten(values, 1, (scales.shape[1], -1))
        if zeros is not None:
            values -= self._spread(zeros)
        return values.mul_(self._spread(scales)).flatten(1)

    def _spread(self, by_group: Tensor) -> Tensor:
        return by_group[..., None] if self._groups is None else by_group[:, self._groups]


def unpack_codes(packed: PackedWeight, device: torch.device) -> Tensor:
    """Returns a byte for each weight."""
    if packed.is_transposed:
        raise ValueError("a packed matrix must have its outputs first")
    codes, outputs, inputs = packed.window()
    words = as_tensor(codes.words.view(np.int32) if codes.words.itemsize == 4 else codes.words)
    unpacked = words.to(device)
    if len(codes.shifts) > 1:
        mask = 2**codes.bits - 1
        parts = [((unpacked >> shift) & mask).to(torch.uint8) for shift in codes.shifts]
        unpacked = torch.stack(parts, dim=codes.axis + 1).flatten(codes.axis, codes.axis + 1)
    if not np.array_equal(outputs, np.arange(len(unpacked))):
        unpacked = unpacked[torch.from_numpy(outputs).to(device)]
    return unpacked[:, inputs].contiguous()


def _tensors(packed: PackedWeight, device: torch.device) -> list[Tensor]:
    codes = unpack_codes(packed, device)
    if packed.bits == 4:
        codes = functional.pad(codes, (0, codes.shape[1] % 2))
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    groups = packed.groups()
    own = slice(groups.min(), groups.max() + 1)
    scales = packed.row_scales()[:, own]
    arrays: list[NDArray[Any]] = [scales.view(np.uint8) if scales.itemsize == 1 else scales]
    arrays.append(packed.factors()[:, None])
    if packed.read_zeros:
        arrays.append(packed.zeros()[:, own])
    return [codes, *(as_tensor(np.ascontiguousarray(each)).to(device) for each in arrays)]


@cache
def _byte_values(element: str, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Returns the one or two numbers that each byte holds. Any `dtype` has them exactly."""
    values = VALUES[element]
    by_byte = [values] if len(values) == 256 else [values[_BYTES & 15], values[_BYTES >> 4]]
    return torch.from_numpy(np.stack(by_byte, axis=1)).to(device, dtype)


@cache
def _byte_scales(stored: np.dtype[Any], device: torch.device) -> Tensor | None:
    if stored not in (E4M3, E8M0):
        return None
    return torch.from_numpy(decode_scales(_BYTES.view(stored))).to(device)
