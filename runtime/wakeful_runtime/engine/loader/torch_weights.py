"""Decides how each weight matrix is held on the device, by what the card's kernels can do.

Matrices go there and are quantized one at a time, so the model need never fit at full size.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wakeful_runtime.engine.loader.checkpoint import MemoryLock
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.weight_cache import Bytes, CachedWeight, WeightCache
from wakeful_runtime.engine.ops.cpu.kernels.packed import AWQ_SHIFTS, Packed
from wakeful_runtime.engine.ops.torch import cuda as cuda
from wakeful_runtime.engine.ops.torch.linear import (
    INT4_GROUPS,
    Dense,
    Fp8,
    Int4,
    Int8,
    Linear,
    pack_int4,
)
from wakeful_runtime.engine.ops.torch.transfer import as_tensor

_KINDS: dict[str, type[Int8 | Int4 | Fp8]] = {"int8": Int8, "int4": Int4, "fp8": Fp8}
# Against the matrix's own rounded weights. fp8 rounds its inputs too.
_TOLERANCE = {"int8": 0.02, "int4": 0.02, "fp8": 0.06}
# Against the weights that it was made from.
_ROUNDING = 0.15


@contextmanager
def translate_weights_oom() -> Iterator[None]:
    remedy = "Set quantize or a 16-bit dtype, raise gpus, or use a larger GPU"
    with cuda.translate_gpu_oom("the weights", remedy):
        yield


class TorchWeightFactory:
    def __init__(
        self,
        options: LoadOptions,
        dtype: str,
        device: torch.device,
        source: tuple[Path, str] | None,
    ) -> None:
        """With a `source`, as in `WeightMaker`, what is quantized is kept for the next start."""
        self.dtype: torch.dtype = getattr(torch, dtype)
        self.device = device
        self.bytes_made = 0
        self.has_expanded = False
        tuning, is_host = options.tuning, device.type == "cpu"
        self._copies = is_host and not tuning.maps_weights
        self._lock = MemoryLock() if is_host and tuning.locks_weights else None
        self._has_kernel = cache(self._try_kernel)
        self._format = options.quantization
        if self._format == "fp8" and not self._has_kernel("fp8"):
            self._format = "int8"
        self.kernel = self._format
        """What the layers run in, which may be the nearest to what was asked for."""
        self._kept = None
        if source and tuning.artifact_cache and self._format:
            folder, reader = source
            asked = ("torch", reader, dtype, self._format)
            self._kept = WeightCache(tuning.artifact_cache, folder, asked, torch.get_num_threads())

    def matrix(
        self, stored: Tensor | list[Tensor] | Packed, vocabulary_share: float | None = None
    ) -> Linear:
        """The matrices of a list are joined, with their outputs side by side.

        Embeddings and the output layer come with a share. They suffer most, and get int8.
        """
        if isinstance(stored, Packed):
            linear = self._from_packed(stored)
        else:
            format_ = self._format and (self._format if vocabulary_share is None else "int8")
            linear = self._from_floats(stored if isinstance(stored, list) else [stored], format_)
        for tensor in linear.held:
            self.bytes_made += tensor.nbytes
            if self._lock:
                self._lock(tensor.data_ptr(), tensor.nbytes)
        return linear

    def finish(self) -> None:
        if self._kept:
            self._kept.finish(_as_bytes)

    def place(self, stored: Tensor) -> Tensor:
        # In two moves, so that it is the device that converts.
        return stored.to(self.device, copy=self._copies).to(self.dtype)

    def _from_floats(self, parts: list[Tensor], format_: str | None) -> Linear:
        def whole() -> Tensor:
            return self.place(parts[0]) if len(parts) == 1 else torch.cat([*map(self.place, parts)])

        if not format_:
            return Dense(whole())
        shape = sum(map(len, parts)), parts[0].shape[1]
        if self._kept and (found := self._kept.find(shape)):
            linear = _KINDS[format_](shape, self.dtype, *self._restored(found))
        else:
            linear = _KINDS[format_].of(whole())
        if self._kept:
            forms = [(str(x.dtype).removeprefix("torch."), list(x.shape)) for x in linear.held]
            self._kept.add(shape, CachedWeight({"forms": forms}, linear.held))
        linear.has_kernel = self._has_kernel(format_)
        return linear

    def _restored(self, record: CachedWeight) -> Iterator[Tensor]:
        for part, (dtype, shape) in zip(record.parts, record.about["forms"], strict=True):
            tensor = as_tensor(part).view(getattr(torch, dtype)).view(shape)
            yield tensor.to(self.device, copy=self._copies)

    def _from_packed(self, packed: Packed) -> Linear:
        words, zeros, scales = (
            as_tensor(each.view(np.int32) if each.dtype == np.uint32 else each).to(self.device)
            for each in (packed.words, packed.zeros, packed.scales)
        )
        levels = _unpack(packed, words).T if packed.method == "awq" else _unpack(packed, words.T)
        zeros, scales = _unpack(packed, zeros).T.float(), scales.T.float()
        edges = np.flatnonzero(np.diff(np.sort(packed.groups))) + 1
        group = next((size for size in INT4_GROUPS if not (edges % size).any()), None)
        groups = torch.tensor(packed.groups, dtype=torch.int64, device=self.device)
        if packed.bits != 4 or not group:
            self.has_expanded = True
            weights = (levels - zeros[:, groups]).mul_(scales[:, groups])
            return self._from_floats([weights.to(self.dtype).contiguous()], self._format)
        self.kernel, order = "int4", []
        if (np.diff(packed.groups) < 0).any():
            order = [torch.from_numpy(packed.order()).to(self.device)]
            levels, groups = levels[:, order[0]], groups[order[0]]
        terms = torch.stack([scales, (8 - zeros) * scales], dim=2)[:, groups[::group]]
        linear = Int4(packed.shape, self.dtype, *pack_int4(levels, terms, group), *order)
        linear.has_kernel = self._has_kernel("int4")
        return linear

    def _try_kernel(self, name: str) -> bool:
        @torch.inference_mode()
        def trial() -> None:
            if name == "int4":
                cuda.require_capability(self.device, 8)
            random = torch.randn(344, 1152, generator=torch.Generator().manual_seed(0))
            weights, inputs = torch.split(self.place(random), [44, 300])
            linear = _KINDS[name].of(weights / 32)
            held = linear.take(torch.arange(len(weights), device=self.device)).float()
            cuda.check_close(held, weights / 32, _ROUNDING)
            for rows in (inputs[:1], inputs[:24], inputs):
                cuda.check_close(linear(rows), rows.float() @ held.T, _TOLERANCE[name])

        instead = "the weights are widened at each step, which is slower"
        if name == "fp8":
            instead = "the weights are held in int8"
        return cuda.passes_self_test(self.device, f"The {name} kernel", instead, trial)


def _as_bytes(tensor: Tensor) -> Bytes:
    return tensor.cpu().reshape(-1).view(torch.uint8).numpy()


def _unpack(packed: Packed, words: Tensor) -> Tensor:
    """Along the last axis."""
    shifts = AWQ_SHIFTS if packed.method == "awq" else range(0, 32, packed.bits)
    levels = [((words >> shift) & (2**packed.bits - 1)).to(torch.uint8) for shift in shifts]
    return torch.stack(levels, dim=-1).flatten(1)
