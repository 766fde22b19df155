"""Stores weights on a torch device, in a format that the card has a working kernel for.

Matrices are moved and quantized one at a time, so the model need never fit at its full size.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wakeful_runtime.engine.loader.checkpoint import MemoryLock
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.quantization import describe_formats
from wakeful_runtime.engine.loader.weight_cache import CachedWeight, WeightCache
from wakeful_runtime.engine.loader.weights import StoredMatrix
from wakeful_runtime.engine.ops.cpu.kernels.matrix import to_float32
from wakeful_runtime.engine.ops.packed import PackedWeight, decode_scales
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.linear import (
    INT4_GROUP_SIZES,
    ConcatenatedLinearMethod,
    Float32LinearMethod,
    Fp8LinearMethod,
    Int4LinearMethod,
    Int8LinearMethod,
    LinearMethod,
    UnquantizedLinearMethod,
    pack_int4,
    pad_by_channel,
)
from wakeful_runtime.engine.ops.torch.lora import TorchLoRAStack
from wakeful_runtime.engine.ops.torch.moe import TorchExpertStack, has_grouped_product
from wakeful_runtime.engine.ops.torch.packed_linear import PackedLinearMethod, unpack_codes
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
        self._has_grouped_product = cache(lambda: has_grouped_product(self._dtype, device))
        self._format = options.quantization
        if self._format == "fp8" and not self._has_kernel("fp8"):
            self._format = "int8"
        self._kept_formats: set[str] = set()
        # The fp8 kernel rounds its inputs, and on a CPU it is only emulated.
        is_meant_for_fp8 = bool(options.checkpoint and options.checkpoint.has_fp8_inputs)
        self._may_use_fp8 = options.device == "cuda" and (is_meant_for_fp8 or self._format == "fp8")
        self._cache = None
        if source and tuning.artifact_cache and self._format:
            folder, reader = source
            key = ("torch", reader, self.dtype, self._format)
            self._cache = WeightCache(tuning.artifact_cache, folder, key, torch.get_num_threads())

    @property
    def quantization(self) -> str | None:
        return describe_formats(self._kept_formats, self._format)

    def matrices(
        self,
        stored: Sequence[StoredMatrix],
        vocab_fraction: float | None = None,
        names: Sequence[str] = (),
    ) -> LinearMethod:
        format_ = self._format and (self._format if vocab_fraction is None else "int8")
        parts = [self._from_alike(run, format_) for run in _runs(stored)]
        weight = parts[0] if len(parts) == 1 else ConcatenatedLinearMethod(parts)
        for each in stored:
            for array in each.arrays if isinstance(each, PackedWeight) else [each]:
                self._release(array)
        for tensor in weight.tensors:
            self.matrix_bytes += tensor.nbytes
            if self._lock:
                self._lock(tensor.data_ptr(), tensor.nbytes)
        return weight

    def float_matrices(self, stored: Sequence[StoredMatrix]) -> LinearMethod:
        floats = (x.dense() if isinstance(x, PackedWeight) else to_float32(x) for x in stored)
        weight = self.float32_vector(np.concatenate([*floats]))
        self.matrix_bytes += weight.nbytes
        return Float32LinearMethod(weight)

    def expert_stack(
        self, weights: Sequence[LinearMethod], bias: NDArray[np.float32] | None
    ) -> TorchExpertStack:
        on_device = None if bias is None else self.vector(bias)
        return TorchExpertStack(weights, on_device, self._has_grouped_product)

    def vector(self, values: NDArray[np.float32]) -> Tensor:
        return self.to_device(as_tensor(values))

    def float32_vector(self, values: NDArray[np.float32]) -> Tensor:
        return as_tensor(values).to(self.device)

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

    def _from_alike(self, stored: list[Any], format_: str | None) -> LinearMethod:
        shape = sum(map(len, stored)), stored[0].shape[1]
        if not isinstance(first := stored[0], PackedWeight):
            return self._from_floats(shape, lambda: self._joined(stored), format_)
        kernel = self._kernel_for(first)
        is_narrower = first.bits == 4 and format_ != "int4"
        # Quantizing to the same format again pays only if a kernel then takes the result.
        gains_nothing = format_ == first.format and not self._has_kernel(first.format)
        if format_ and format_ != kernel and not (is_narrower or gains_nothing):
            self.has_dequantized = True
            return self._from_floats(shape, lambda: self._packed(stored).dense(), format_)
        self._kept_formats.add(first.format)
        if kernel == "int4":
            return self._as_int4(stored, shape)
        return self._by_channel(stored, shape, kernel) if kernel else self._packed(stored)

    def _joined(self, stored: list[NDArray[Any]]) -> Tensor:
        moved = [self.to_device(as_tensor(each)) for each in stored]
        return moved[0] if len(moved) == 1 else torch.cat(moved)

    def _from_floats(
        self, shape: tuple[int, int], joined: Callable[[], Tensor], format_: str | None
    ) -> LinearMethod:
        if not format_:
            return UnquantizedLinearMethod(joined())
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

    def _kernel_for(self, packed: PackedWeight) -> str | None:
        """Returns the format whose kernel works here, and takes the codes as they are."""
        is_by_channel = packed.scales.shape[1] == 1 and packed.read_zeros is None
        fits = {
            "int4": packed.group_size(INT4_GROUP_SIZES) is not None,
            "int8": is_by_channel,
            "fp8": is_by_channel and self._may_use_fp8,
        }
        return (
            packed.format if fits.get(packed.format) and self._has_kernel(packed.format) else None
        )

    def _packed(self, parts: list[PackedWeight]) -> PackedLinearMethod:
        weight = PackedLinearMethod.of(parts, self._dtype, self.device)
        for tensor in weight.tensors if self._copies else ():
            tensor.data = tensor.clone()
        return weight

    def _codes_and_scales(self, parts: list[PackedWeight]) -> tuple[Tensor, Tensor]:
        scales = np.concatenate([decode_scales(part.row_scales()) for part in parts])
        codes = torch.cat([unpack_codes(part, self.device) for part in parts])
        return codes, torch.from_numpy(scales).to(self.device)

    def _by_channel(
        self, parts: list[PackedWeight], shape: tuple[int, int], format_: str
    ) -> LinearMethod:
        codes, scales = self._codes_and_scales(parts)
        if format_ == "int8":
            signed = codes ^ 128 if parts[0].element == "uint8" else codes
            codes, scales = signed.view(torch.int8), scales.to(self._dtype)
        return _METHODS[format_](shape, self._dtype, *pad_by_channel(codes, scales))

    def _as_int4(self, parts: list[PackedWeight], shape: tuple[int, int]) -> LinearMethod:
        levels, scales = self._codes_and_scales(parts)
        zeros = torch.from_numpy(np.concatenate([part.zeros() for part in parts])).to(self.device)
        group_size = parts[0].group_size(INT4_GROUP_SIZES) or 0
        groups, order = torch.from_numpy(np.sort(parts[0].groups())).to(self.device), []
        if (indices := parts[0].order()) is not None:
            order = [torch.from_numpy(indices).to(self.device)]
            levels = levels[:, order[0]]
        params = torch.stack([scales, -zeros * scales], dim=2)[:, groups[::group_size]]
        return Int4LinearMethod(shape, self._dtype, *pack_int4(levels, params, group_size), *order)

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


def _runs(stored: Sequence[StoredMatrix]) -> list[list[StoredMatrix]]:
    """Splits matrices into runs that can be joined. A checkpoint may mix formats in one layer."""
    runs = [[stored[0]]]
    for last, each in pairwise(stored):
        if isinstance(last, PackedWeight) and isinstance(each, PackedWeight):
            is_alike = last.is_compatible(each)
        else:
            is_alike = isinstance(last, PackedWeight) == isinstance(each, PackedWeight)
        if not is_alike:
            runs.append([])
        runs[-1].append(each)
    return runs
