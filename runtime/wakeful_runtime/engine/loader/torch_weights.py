"""Stores weights on a torch device, as floats or quantized.

Matrices are moved and quantized one at a time, so the model need never fit at its full size.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
from wakeful_runtime.engine.ops.packed import PackedWeight
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.linear import (
    ConcatenatedLinearMethod,
    Float32LinearMethod,
    LinearMethod,
    UnquantizedLinearMethod,
)
from wakeful_runtime.engine.ops.torch.lora import TorchLoRAStack
from wakeful_runtime.engine.ops.torch.moe import TorchExpertStack
from wakeful_runtime.engine.ops.torch.packed_linear import PackedLinearMethod
from wakeful_runtime.engine.ops.torch.quantize import SCHEMES, quantize
from wakeful_runtime.engine.ops.torch.tiled import TiledWeight
from wakeful_runtime.engine.ops.torch.transfer import as_floats, as_tensor, upload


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
        self._format = options.quantization
        self._kept_formats: set[str] = set()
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
        return TorchExpertStack(weights, on_device)

    def vector(self, values: NDArray[np.float32]) -> Tensor:
        return self.to_device(as_tensor(values))

    def float32_vector(self, values: NDArray[np.float32]) -> Tensor:
        return upload(as_tensor(values), self.device)

    def lora(self, widths: Sequence[int]) -> TorchLoRAStack:
        return TorchLoRAStack(widths, self._dtype, self.device)

    def read_rows(self, weight: LinearMethod, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return as_floats(weight.read_rows(torch.from_numpy(rows).to(self.device)))

    def finish(self) -> None:
        if self._cache:
            self._cache.finish(lambda tensor: tensor.cpu().reshape(-1).view(torch.uint8).numpy())

    def to_device(self, stored: Tensor) -> Tensor:
        # This takes two steps, so that the device does the conversion.
        return self._moved(stored).to(self._dtype)

    def _moved(self, stored: Tensor) -> Tensor:
        return stored.clone() if self._copies else upload(stored, self.device)

    def _from_alike(self, stored: list[Any], format_: str | None) -> LinearMethod:
        shape = sum(map(len, stored)), stored[0].shape[1]
        if not isinstance(first := stored[0], PackedWeight):
            return self._from_floats(shape, lambda: self._joined(stored), format_)
        if format_ and format_ != first.format and first.bits == 8:
            self.has_dequantized = True
            return self._from_floats(shape, lambda: self._packed(stored).dense(), format_)
        self._kept_formats.add(first.format)
        return self._packed(stored)

    def _joined(self, stored: list[NDArray[Any]]) -> Tensor:
        moved = [self.to_device(as_tensor(each)) for each in stored]
        return moved[0] if len(moved) == 1 else torch.cat(moved)

    def _from_floats(
        self, shape: tuple[int, int], joined: Callable[[], Tensor], format_: str | None
    ) -> LinearMethod:
        if not format_:
            return UnquantizedLinearMethod(joined())
        scheme, found = SCHEMES[format_], self._cache.find(shape) if self._cache else None
        tiled = TiledWeight(*self._restore(found)) if found else quantize(joined(), scheme)
        weight = PackedLinearMethod(scheme, tiled, shape[1], self._dtype)
        if self._cache:
            types = [(str(x.dtype).removeprefix("torch."), list(x.shape)) for x in weight.tensors]
            self._cache.add(shape, CachedWeight({"types": types}, weight.tensors))
        return weight

    def _restore(self, cached: CachedWeight) -> Iterator[Tensor]:
        for part, (dtype, shape) in zip(cached.parts, cached.metadata["types"], strict=True):
            yield self._moved(as_tensor(part).view(getattr(torch, dtype)).view(shape))

    def _packed(self, parts: list[PackedWeight]) -> PackedLinearMethod:
        return PackedLinearMethod.of(parts, self._dtype, self.device)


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
