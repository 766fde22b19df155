"""Quantized matrices on a torch device: a checkpoint's in any format, and those of `quantize`.

Where the Triton kernel cannot run, they are dequantized a slice at a time at each use. Neither way
waits for the device, so a CUDA graph can capture both.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops.packed import PackedWeight, decode_scales
from wakeful_runtime.engine.ops.torch.linear import LinearMethod
from wakeful_runtime.engine.ops.torch.tiled import GROUP_SIZES, TILE_INPUTS, Scheme, TiledWeight
from wakeful_runtime.engine.ops.torch.transfer import as_tensor, upload
from wakeful_runtime.engine.ops.triton import is_usable

if TYPE_CHECKING:
    from wakeful_runtime.engine.ops.triton.matmul import Matmul

MAX_GATHERED_ROWS = 4
"""Beyond this, a pass that reorders the inputs costs less than each program gathering its own."""

_SLICE_WEIGHTS = 1 << 24


class PackedLinearMethod(LinearMethod):
    def __init__(
        self, scheme: Scheme, weight: TiledWeight, in_features: int, dtype: torch.dtype
    ) -> None:
        tensors = (each for each in weight if each is not None)
        super().__init__((len(weight.factors), in_features), dtype, *tensors)
        self.scheme, self.weight = scheme, weight
        self._has_kernel = is_usable("matmul", self.device, dtype, scheme)

    @classmethod
    def of(cls, parts: Sequence[PackedWeight], dtype: torch.dtype, device: torch.device) -> Self:
        """Concatenates the outputs of weights for which `is_compatible` holds."""

        def joined(arrays: Iterator[NDArray[Any]]) -> Tensor:
            return upload(torch.from_numpy(np.concatenate([*arrays])), device)

        first, in_features = parts[0], len(parts[0].inputs)
        codes, element = torch.cat([_unpack_codes(part, device) for part in parts]), first.element
        if element == "uint8":
            codes, element = codes ^ 128, "int8"
        group_size, order, groups = _plan_columns(first)
        scales = joined(decode_scales(part.row_scales()[:, groups]) for part in parts)
        factors = joined(part.factors() for part in parts)
        is_symmetric = first.read_zeros is None
        if is_symmetric and (groups == groups[0]).all():
            weight = TiledWeight.by_channel(element, codes, scales[:, 0] * factors)
            return cls(Scheme(element), weight, in_features, dtype)
        offsets = -scales * (0 if is_symmetric else joined(x.zeros()[:, groups] for x in parts))
        has_byte_scales = is_symmetric and first.scales.itemsize == 1 and group_size <= 32
        scheme = Scheme(element, group_size, has_byte_scales, is_reordered=order is not None)
        indices = None if order is None else upload(torch.from_numpy(order).int(), device)
        weight = TiledWeight.by_group(scheme, dtype, in_order(codes, indices), scales, offsets)
        weight = weight._replace(factors=weight.factors * factors, order=indices)
        return cls(scheme, weight, in_features, dtype)

    def add_to(self, out: Tensor, x: Tensor, bias: Tensor | None = None) -> None:
        if self._has_kernel and len(x) and out.is_contiguous() and x.dtype == self.dtype:
            self._launch(x, bias, out)
        else:
            super().add_to(out, x, bias)

    def read_rows(self, rows: Tensor) -> Tensor:
        return self._read(rows)

    def dense(self) -> Tensor:
        return torch.cat([*map(self._read, self._slices())])

    def _multiply(self, x: Tensor) -> Tensor:
        if self._has_kernel:
            return self._launch(x, None, None)
        x = in_order(x, self.weight.order)
        slices = map(self._dequantize, self._slices())
        products = [functional.linear(x, weights[:, : x.shape[1]]) for weights in slices]
        return products[0] if len(products) == 1 else torch.cat(products, dim=1)

    def _multiply_with_bias(self, x: Tensor, bias: Tensor) -> Tensor:
        if self._has_kernel:
            return self._launch(x, bias, None)
        return super()._multiply_with_bias(x, bias)

    @cached_property
    def _kernel(self) -> "Matmul":
        """An expert's is never made, since its stack multiplies by it."""
        from wakeful_runtime.engine.ops.triton.matmul import Matmul

        return Matmul(self.scheme, self.weight, self.in_features)

    def _launch(self, x: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
        if self.scheme.is_reordered and len(x) > MAX_GATHERED_ROWS:
            return self._kernel(in_order(x, self.weight.order), bias, residual, is_in_order=True)
        return self._kernel(x, bias, residual)

    def _slices(self) -> Iterator[slice]:
        step = max(_SLICE_WEIGHTS // self.in_features, 1)
        return (slice(first, first + step) for first in range(0, self.out_features, step))

    def _dequantize(self, rows: Tensor | slice) -> Tensor:
        return self.weight.select(rows).dequantize(self.scheme.element, self.dtype)

    def _read(self, rows: Tensor | slice) -> Tensor:
        weights = self._dequantize(rows)
        if (order := self.weight.order) is not None:
            unsorted = weights.new_empty(len(weights), self.in_features + 1)
            weights = unsorted.index_copy_(1, order.long(), weights)
        return weights[:, : self.in_features].contiguous()


def in_order(x: Tensor, order: Tensor | None) -> Tensor:
    """Applies a `TiledWeight`'s order to the columns: one for all rows, or one for each."""
    if order is None:
        return x
    if order.shape[-1] > x.shape[1]:
        x = functional.pad(x, (0, 1))
    return x.index_select(1, order) if order.ndim == 1 else x.gather(1, order.long())


def _plan_columns(
    packed: PackedWeight,
) -> tuple[int, NDArray[np.int64] | None, NDArray[np.int64]]:
    """Returns a group size, the inputs' order if it must change, and each new group's old number.

    Groups that no size suits, such as a rank's share of an act-order matrix, are padded to one.
    """
    groups, size = packed.groups(), packed.group_size(GROUP_SIZES)
    if size and packed.order() is None:
        return size, None, groups[::size]

    def padded(inputs: NDArray[np.int64], multiple: int) -> NDArray[np.int64]:
        return np.append(inputs, np.full(-len(inputs) % multiple, len(groups)))

    size, by_group = size or min(GROUP_SIZES), np.argsort(groups, kind="stable")
    runs = np.split(by_group, np.flatnonzero(np.diff(groups[by_group])) + 1)
    order = np.concatenate([padded(run, size) for run in runs])
    return size, padded(order, TILE_INPUTS), groups[order[::size]]


def _unpack_codes(packed: PackedWeight, device: torch.device) -> Tensor:
    """Returns a byte for each weight."""
    if packed.is_transposed:
        raise ValueError("a packed matrix must have its outputs first")
    codes, outputs, inputs = packed.window()
    words = as_tensor(codes.words.view(np.int32) if codes.words.itemsize == 4 else codes.words)
    unpacked = upload(words, device)
    if len(codes.shifts) > 1:
        mask = 2**codes.bits - 1
        parts = [((unpacked >> shift) & mask).to(torch.uint8) for shift in codes.shifts]
        unpacked = torch.stack(parts, dim=codes.axis + 1).flatten(codes.axis, codes.axis + 1)
    if not np.array_equal(outputs, np.arange(len(unpacked))):
        unpacked = unpacked[upload(torch.from_numpy(outputs), device)]
    return unpacked[:, inputs].view(torch.uint8)
