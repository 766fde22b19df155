"""The feed-forward block."""

from collections.abc import Sequence

from wakeful_runtime.engine.layers.linear import (
    ColumnParallelLinear,
    FusedColumnParallelLinear,
    Linear,
    RowParallelLinear,
)
from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.ops.interface import Activation, Ops, Tensor


class GatedMLP(Module):
    """Computes `down_proj(activation(gate_proj(x)) * up_proj(x))`."""

    gate_up_proj: Linear

    def __init__(
        self,
        weights: WeightLoader,
        hidden_size: int,
        intermediate_size: int,
        activation: Activation,
        *,
        names: Sequence[str] = ("gate_proj", "up_proj", "down_proj"),
        reduce_results: bool = True,
    ) -> None:
        """With only two `names`, the first is a matrix that holds `gate_proj`, then `up_proj`."""
        *inputs, output = names
        if len(inputs) == 1:
            parts = [(intermediate_size, weights.tp.partition(intermediate_size))] * 2
            self.gate_up_proj = FusedColumnParallelLinear(weights, inputs[0], hidden_size, parts)
        else:
            outputs = dict.fromkeys(inputs, intermediate_size)
            self.gate_up_proj = ColumnParallelLinear(weights, hidden_size, outputs)
        self.down_proj = RowParallelLinear(
            weights, output, intermediate_size, hidden_size, reduce_results=reduce_results
        )
        self.activation = activation

    def __call__(self, ops: Ops, x: Tensor, residual: Tensor | None = None) -> Tensor:
        gated = ops.gated_activation(self.gate_up_proj(ops, x), self.activation)
        return self.down_proj(ops, gated, residual)
