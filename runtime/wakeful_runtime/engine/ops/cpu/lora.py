"""LoRA weights in the layout of the CPU kernels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels.lora import PackedLoRA
from wakeful_runtime.engine.ops.cpu.kernels.target import Target


class CpuLoRAStack:
    def __init__(self, widths: Sequence[int], target: Target) -> None:
        self.widths = widths
        self._target = target
        self._parts: list[dict[int, PackedLoRA]] = [{} for _ in widths]

    def add(self, adapter: int, part: int, a: NDArray[np.float32], b: NDArray[np.float32]) -> int:
        self._parts[part][adapter] = PackedLoRA.of(a, b, self._target)
        return a.nbytes + b.nbytes

    def remove(self, adapter: int) -> None:
        for part in self._parts:
            part.pop(adapter, None)

    def __bool__(self) -> bool:
        return any(self._parts)

    def table(self, num_adapters: int) -> list[list[PackedLoRA | None]]:
        """For each of the layer's matrices, each adapter's weights, or None if it has none."""
        return [[part.get(adapter) for adapter in range(num_adapters)] for part in self._parts]

    def add_embeddings(
        self, out: NDArray[np.float32], token_ids: NDArray[np.int64], scales: NDArray[np.float32]
    ) -> None:
        """`scales` is shaped (num_tokens, num_adapters)."""
        for adapter, factors in self._parts[0].items():
            (rows,) = np.nonzero(scales[:, adapter])
            a = factors.lora_a[:, token_ids[rows]] * scales[rows, adapter]
            b = factors.lora_b.transpose(1, 0, 2).reshape(len(a), -1)[:, : out.shape[1]]
            # Unlike a matrix product, this adds in the same order however many rows there are.
            out[rows] += sum(np.outer(x, y) for x, y in zip(a, b, strict=True))
