"""Stores weights on a torch device, in a format that the card has a working kernel for.

Matrices are moved and quantized one at a time, so the model need never fit at its full size.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wakeful_runtime.engine.loader.checkpoint import MemoryLock
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.weight_cache import CachedWeight, WeightCache
from wakeful_runtime.engine.loader.weights import StoredMatrix
from wakeful_runtime.engine.ops.cpu.kernels.repack import AWQ_SHIFTS, PackedWeight
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.linear import (
    INT4_GROUP_SIZES,
    Fp8LinearMethod,
    Int4LinearMethod,
    Int8LinearMethod,
    LinearMethod,
    UnquantizedLinearMethod,
    pack_int4,
)
from wakeful_runtime.engine.ops.torch.lora import TorchLoRAStack
from wakeful_runtime.engine.ops.torch.transfer import as_floats, as_tensor

_METHODS: dict[str, type[Int8LinearMethod | Int4LinearMethod | Fp8LinearMethod]] = {
    "int8": Int8LinearMethod,
    "int4": Int4LinearMethod,
    "fp8": Fp8LinearMethod,
}
# How far a kernel may be from a plain product with the same rounded weights. fp8 rounds its inputs.
_KERNEL_TOLERANCE = {"int8": 0.02, "int4": 0.02, "fp8": 0.06}
# How far the rounded weights may be from the original ones.
_ROUNDING_TOLERANCE = 0.15


@contextmanager
def translate_weights_oom() -> Iterator[None]:
    remedy = "Set quantize or a 16-bit dtype, raise gpus, or use a larger GPU"
    with cuda.translate_gpu_oom("the weights", remedy):
        yield


class TorchWeightFactory:
    """A `WeightFactory`. Matrices that take the same input are joined, to launch one kernel."""

    def __init__(
        self,
        options: LoadOptions,
        device: torch.device,
        release: Callable[[NDArray[Any]], None],
        source: tuple[Path, str] | None,
    ) -> None:
        """The options must name a dtype. The other arguments are as for `CpuWeightFactory`."""
        self.dtype, self.device = str(options.dtype), device
        self.has_dequantized = False
        self.matrix_bytes = 0
        self._dtype: torch.dtype = getattr(torch, self.dtype)
        self._release = release
        tuning, is_host = options.tuning, device.type == "cpu"
        self._copies = is_host and not tuning.maps_weights
        self._lock = MemoryLock() if is_host and tuning.locks_weights else None
        self._has_kernel = cache(self._test_kernel)
        self._format = options.quantization
        if self._format == "fp8" and not self._has_kernel("fp8"):
            self._format = "int8"
        self.quantization = self._format
        self._cache = None
        if source and tuning.artifact_cache and self._format:
            folder, reader = source
            key = ("torch", reader, self.dtype, self._format)
            self._cache = WeightCache(tuning.artifact_cache, folder, key, torch.get_num_threads())

    def matrices(
        self, stored: Sequence[StoredMatrix], vocab_fraction: float | None = None
    ) -> LinearMethod:
        arrays = [each for each in stored if not isinstance(each, PackedWeight)]
        if packed := [each for each in stored if isinstance(each, PackedWeight)]:
            weight = self._from_packed(PackedWeight.concatenate(packed))
            arrays = [array for each in packed for array in (each.words, each.scales)]
        else:
            format_ = self._format and (self._format if vocab_fraction is None else "int8")
            weight = self._from_floats([*map(as_tensor, arrays)], format_)
        for array in arrays:
            self._release(array)
        for tensor in weight.tensors:
            self.matrix_bytes += tensor.nbytes
            if self._lock:
                self._lock(tensor.data_ptr(), tensor.nbytes)
        return weight

    def vector(self, values: NDArray[np.float32]) -> Tensor:
        return self.to_device(as_tensor(values))

    def lora(self, widths: Sequence[int]) -> TorchLoRAStack:
        return TorchLoRAStack(widths, self._dtype, self.device)

    def read_rows(self, weight: LinearMethod, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return as_floats(weight.read_rows(torch.from_numpy(rows).to(self.device)))

    def finish(self) -> None:
        if self._cache:
            self._cache.finish(lambda tensor: tensor.cpu().reshape(-1).view(torch.uint8).numpy())

    def to_device(self, stored: Tensor) -> Tensor:
        # This takes two steps, so that the device does the conversion.
        return stored.to(self.device, copy=self._copies).to(self._dtype)

    def _from_floats(self, parts: list[Tensor], format_: str | None) -> LinearMethod:
        def joined() -> Tensor:
            moved = [*map(self.to_device, parts)]
            return moved[0] if len(moved) == 1 else torch.cat(moved)

        if not format_:
            return UnquantizedLinearMethod(joined())
        shape = sum(map(len, parts)), parts[0].shape[1]
        if self._cache and (found := self._cache.find(shape)):
            weight = _METHODS[format_](shape, self._dtype, *self._restore(found))
        else:
            weight = _METHODS[format_].quantize(joined())
        if self._cache:
            types = [(str(x.dtype).removeprefix("torch."), list(x.shape)) for x in weight.tensors]
            self._cache.add(shape, CachedWeight({"types": types}, weight.tensors))
        weight.has_kernel = self._has_kernel(format_)
        return weight

    def _restore(self, cached: CachedWeight) -> Iterator[Tensor]:
        for part, (dtype, shape) in zip(cached.parts, cached.metadata["types"], strict=True):
            tensor = as_tensor(part).view(getattr(torch, dtype)).view(shape)
            yield tensor.to(self.device, copy=self._copies)

    def _from_packed(self, packed: PackedWeight) -> LinearMethod:
        words, zeros, scales = (
            as_tensor(each.view(np.int32) if each.dtype == np.uint32 else each).to(self.device)
            for each in (packed.words, packed.zeros, packed.scales)
        )
        levels = _unpack(packed, words).T if packed.method == "awq" else _unpack(packed, words.T)
        zeros, scales = _unpack(packed, zeros).T.float(), scales.T.float()
        edges = np.flatnonzero(np.diff(np.sort(packed.groups))) + 1
        group_size = next((size for size in INT4_GROUP_SIZES if not (edges % size).any()), None)
        groups = torch.tensor(packed.groups, dtype=torch.int64, device=self.device)
        if packed.bits != 4 or not group_size:
            self.has_dequantized = True
            floats = (levels - zeros[:, groups]).mul_(scales[:, groups])
            return self._from_floats([floats.to(self._dtype).contiguous()], self._format)
        self.quantization, order = "int4", []
        if (np.diff(packed.groups) < 0).any():
            order = [torch.from_numpy(packed.order()).to(self.device)]
            levels, groups = levels[:, order[0]], groups[order[0]]
        params = torch.stack([scales, (8 - zeros) * scales], dim=2)[:, groups[::group_size]]
        tensors = pack_int4(levels, params, group_size)
        weight = Int4LinearMethod(packed.shape, self._dtype, *tensors, *order)
        weight.has_kernel = self._has_kernel("int4")
        return weight

    def _test_kernel(self, format_: str) -> bool:
        @torch.inference_mode()
        def self_test() -> None:
            if format_ == "int4":
                cuda.require_capability(self.device, 8)
            random = torch.randn(344, 1152, generator=torch.Generator().manual_seed(0))
            original, inputs = torch.split(self.to_device(random), [44, 300])
            weight = _METHODS[format_].quantize(original / 32)
            rounded = weight.read_rows(torch.arange(len(original), device=self.device)).float()
            cuda.check_close(rounded, original / 32, _ROUNDING_TOLERANCE)
            for x in (inputs[:1], inputs[:24], inputs):
                cuda.check_close(weight(x), x.float() @ rounded.T, _KERNEL_TOLERANCE[format_])

        instead = "the weights are dequantized at each step, which is slower"
        if format_ == "fp8":
            instead = "the weights are held in int8"
        return cuda.passes_self_test(self.device, f"The {format_} kernel", instead, self_test)


def _unpack(packed: PackedWeight, words: Tensor) -> Tensor:
    """Splits each 32-bit word into its integers, along the last axis."""
    shifts = AWQ_SHIFTS if packed.method == "awq" else range(0, 32, packed.bits)
    levels = [((words >> shift) & (2**packed.bits - 1)).to(torch.uint8) for shift in shifts]
    return torch.stack(levels, dim=-1).flatten(1)
