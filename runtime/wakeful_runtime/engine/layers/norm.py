"""Normalization layers. Every tensor-parallel rank holds a norm's whole weight."""

from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.ops.interface import Ops, Tensor


class RMSNorm(Module):
    def __init__(
        self,
        weights: WeightLoader,
        size: int,
        eps: float,
        *,
        offset: float = 0.0,
        factor: float = 1.0,
        name: str = "weight",
    ) -> None:
        """`offset` is added to the stored weight, since some families store it less one.

        `factor` is a constant that the result is multiplied by, at no cost.
        """
        self.values = (weights.read_vector(name, size) + offset) * factor
        self.weight = weights.factory.vector(self.values)
        self.eps = eps

    def __call__(self, ops: Ops, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.weight, self.eps)
