"""LFM2's gated short convolution. A tensor-parallel rank computes and keeps its own channels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.layers.linear import FusedColumnParallelLinear, RowParallelLinear
from wakeful_runtime.engine.layers.recurrent import RecurrentLayer
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.ops.interface import Ops, Tensor
from wakeful_runtime.engine.ops.recurrent import ConvWeights


class ShortConv(RecurrentLayer):
    def __init__(
        self, weights: WeightLoader, layer: int, hidden_size: int, kernel_size: int
    ) -> None:
        self.layer, own = layer, weights.tp.partition(hidden_size)
        self.state_shapes = ((kernel_size - 1, own.stop - own.start),)
        parts = [(hidden_size, own)] * 3
        self.in_proj = FusedColumnParallelLinear(weights, "in_proj", hidden_size, parts)
        self.conv = load_conv(weights.at("conv"), [hidden_size], kernel_size)
        self.out_proj = RowParallelLinear(weights, "out_proj", hidden_size, hidden_size)

    def __call__(self, ops: Ops, x: Tensor, residual: Tensor | None = None) -> Tensor:
        convolved = ops.short_conv(self.in_proj(ops, x), self.layer, self.conv)
        return self.out_proj(ops, convolved, residual)


def load_conv(weights: WeightLoader, sizes: Sequence[int], kernel_size: int) -> ConvWeights:
    """Reads a depthwise `Conv1d`. Its channels are in parts, each divided among the ranks."""

    def read(name: str, *shape: int) -> NDArray[np.float32]:
        parts = np.split(weights.read_vector(name, sum(sizes), *shape), np.cumsum(sizes[:-1]))
        return np.concatenate([part[weights.tp.partition(len(part))] for part in parts])

    vector = weights.factory.float32_vector
    bias = vector(read("bias")) if weights.path("bias") in weights.tensors else None
    return ConvWeights(vector(read("weight", 1, kernel_size)[:, 0].T.copy()), bias)
