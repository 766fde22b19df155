"""Linear layers. Quantization, LoRA and tensor parallelism are applied here, for every model.

As in Megatron-LM, a block starts with a column-parallel layer, where each rank computes some of the
outputs. It ends with a row-parallel one, where each rank multiplies those and the results are
summed. So a block costs one all-reduce. With one rank, both are ordinary linear layers.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.loader.weights import WeightLoader, WeightShard
from wakeful_runtime.engine.lora.types import LoRATarget, LoRAWeights
from wakeful_runtime.engine.ops.interface import LoRAStack, Ops, Tensor, Weight


class LoRALayer(Module):
    """A layer whose matrices an adapter may update."""

    def __init__(self, weights: WeightLoader, shards: Sequence[WeightShard]) -> None:
        self.shards = shards
        self.factory, self.tp = weights.factory, weights.tp
        self.lora: LoRAStack | None = None
        self.weights: list[Weight] = []
        """Those that a step may read whole. It reads only a few rows of an embedding."""

    def lora_targets(self) -> dict[str, LoRATarget]:
        return {
            shard.name: LoRATarget(shard.in_features, shard.out_features) for shard in self.shards
        }

    def add_lora(self, adapter: int, updates: Mapping[str, LoRAWeights]) -> int:
        """Takes this rank's part of the updates to its matrices. Returns the bytes used."""
        size = 0
        for part, shard in enumerate(self.shards):
            if update := updates.get(shard.name):
                self.lora = self.lora or self.factory.lora([each.shape[0] for each in self.shards])
                a, b = update.a[:, shard.inputs], update.b[shard.outputs]
                size += self.lora.add(adapter, part, a, b)
        return size

    def remove_lora(self, adapter: int) -> None:
        if self.lora:
            self.lora.remove(adapter)


class Linear(LoRALayer):
    """One or more matrices that take the same input. Their outputs lie side by side."""

    def __init__(
        self, weights: WeightLoader, shards: Sequence[WeightShard], weight: Weight | None = None
    ) -> None:
        """The factory quantizes the matrices. A `weight` that is given is used in their place."""
        super().__init__(weights, shards)
        self.weight = weights.load_matrices(shards) if weight is None else weight
        self.weights.append(self.weight)
        self.bias = None
        if any(weights.has_bias(shard) for shard in shards):
            self.bias = self.factory.vector(np.concatenate([*map(weights.read_bias, shards)]))

    def __call__(self, ops: Ops, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """With a `residual`, the result is added to that, in place."""
        out = ops.linear(x, self.weight, self.bias, residual)
        return ops.lora(out, x, self.lora) if self.lora else out


class UnquantizedLinear(Linear):
    """For small matrices that rounding would harm. It ignores `quantize`, and returns float32."""

    def __init__(self, weights: WeightLoader, shards: Sequence[WeightShard]) -> None:
        super().__init__(weights, shards, weights.load_float_matrices(shards))


class ReplicatedLinear(Linear):
    """Every rank holds all of it, since it is too small to be worth an all-reduce."""

    def __init__(
        self, weights: WeightLoader, name: str, in_features: int, out_features: int
    ) -> None:
        super().__init__(weights, [WeightShard(weights.path(name), out_features, in_features)])


class ColumnParallelLinear(Linear):
    def __init__(self, weights: WeightLoader, in_features: int, outputs: Mapping[str, int]) -> None:
        """`outputs` has the name of each matrix, and its number of output features."""
        shards = [
            WeightShard(weights.path(name), size, in_features, outputs=weights.tp.partition(size))
            for name, size in outputs.items()
        ]
        super().__init__(weights, shards)


class FusedColumnParallelLinear(Linear):
    """One stored matrix that holds several, of each of which a rank computes its own range."""

    def __init__(
        self, weights: WeightLoader, name: str, in_features: int, parts: Sequence[tuple[int, slice]]
    ) -> None:
        super().__init__(weights, fused_shards(weights, name, in_features, parts))


def fused_shards(
    weights: WeightLoader, name: str, in_features: int, parts: Sequence[tuple[int, slice]]
) -> list[WeightShard]:
    """`parts` has each matrix's number of output features, and this rank's range of them."""
    whole = WeightShard(weights.path(name), sum(size for size, _ in parts), in_features)
    shards, offset = [], 0
    for size, own in parts:
        shards.append(whole._replace(outputs=slice(offset + own.start, offset + own.stop)))
        offset += size
    return shards if weights.tp.size > 1 else [whole]


class RowParallelLinear(Linear):
    def __init__(
        self,
        weights: WeightLoader,
        name: str,
        in_features: int,
        out_features: int,
        *,
        reduce_results: bool = True,
    ) -> None:
        """Without `reduce_results`, it returns this rank's part, for the caller to sum."""
        own = weights.tp.partition(in_features)
        shard = WeightShard(weights.path(name), out_features, in_features, inputs=own)
        super().__init__(weights, [shard])
        self._communicator = self.tp.communicator if reduce_results else None
        # The ranks' results are summed, so only rank 0 adds the bias and the residual.
        if self.tp.rank:
            self.bias = None

    def __call__(self, ops: Ops, x: Tensor, residual: Tensor | None = None) -> Tensor:
        out = super().__call__(ops, x, None if self.tp.rank else residual)
        return ops.all_reduce(out, self._communicator) if self._communicator else out
