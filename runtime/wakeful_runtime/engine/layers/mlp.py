"""The feed-forward block."""

from wakeful_runtime.engine.layers.linear import ColumnParallelLinear, RowParallelLinear
from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.ops.interface import Activation, Ops, Tensor


class GatedMLP(Module):
    """Computes `down_proj(activation(gate_proj(x)) * up_proj(x))`."""

    def __init__(
        self,
        weights: WeightLoader,
        hidden_size: int,
        intermediate_size: int,
        activation: Activation,
    ) -> None:
        outputs = {"gate_proj": intermediate_size, "up_proj": intermediate_size}
        self.gate_up_proj = ColumnParallelLinear(weights, hidden_size, outputs)
        self.down_proj = RowParallelLinear(weights, "down_proj", intermediate_size, hidden_size)
        self.activation = activation

    def __call__(self, ops: Ops, x: Tensor, residual: Tensor | None = None) -> Tensor:
        gated = ops.gated_activation(self.gate_up_proj(ops, x), self.activation)
        return self.down_proj(ops, gated, residual)
