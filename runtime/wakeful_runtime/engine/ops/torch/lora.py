"""LoRA in torch, for a batch whose rows have different adapters.

A matrix's adapters are concatenated along their rank, and each row's scales zero the ranks that are
not its own. That launches the same kernels for any mix of adapters, so a CUDA graph can replay it.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class _Concatenated(NamedTuple):
    a: Tensor
    """Shaped (total rank, in_features)."""
    b: Tensor
    """Shaped (total rank, out_features)."""
    adapters: Tensor
    """The adapter that each rank belongs to."""


class TorchLoRAStack:
    """`scales` are shaped as `InputBatch.lora_scales`, or have one row that holds for all."""

    def __init__(self, widths: Sequence[int], dtype: torch.dtype, device: torch.device) -> None:
        self._starts = [0, *accumulate(widths)]
        self._dtype, self._device = dtype, device
        self._parts: dict[int, _Concatenated] = {}

    def add(self, adapter: int, part: int, a: NDArray[np.float32], b: NDArray[np.float32]) -> int:
        new = _Concatenated(
            a=torch.from_numpy(np.ascontiguousarray(a)).to(self._device, self._dtype),
            b=torch.from_numpy(np.ascontiguousarray(b.T)).to(self._device, self._dtype),
            adapters=torch.full((len(a),), adapter, device=self._device),
        )
        old = self._parts.get(part)
        joined = _Concatenated(*map(torch.cat, zip(old, new, strict=True))) if old else new
        self._parts[part] = joined
        return new.a.nbytes + new.b.nbytes

    def remove(self, adapter: int) -> None:
        for part, weights in list(self._parts.items()):
            is_kept = weights.adapters != adapter
            if not is_kept.any():
                del self._parts[part]
            elif not is_kept.all():
                self._parts[part] = _Concatenated(*(each[is_kept] for each in weights))

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add_linear(self, out: Tensor, x: Tensor, scales: Tensor) -> None:
        for part, weights in self._parts.items():
            columns = out[:, self._starts[part] : self._starts[part + 1]]
            _expand(columns, x @ weights.a.to(x.dtype).T, weights, scales)

    def add_embeddings(self, out: Tensor, token_ids: Tensor, scales: Tensor) -> None:
        for weights in self._parts.values():
            _expand(out, weights.a.index_select(1, token_ids).T, weights, scales)


def _expand(out: Tensor, low_rank: Tensor, weights: _Concatenated, scales: Tensor) -> None:
    scaled = low_rank * scales.index_select(1, weights.adapters)
    out.addmm_(scaled.to(out.dtype), weights.b.to(out.dtype))
