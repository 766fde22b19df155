"""What `Ops.experts` is given: how a row's experts are chosen, and what they compute."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.interface import Activation, Weight


@dataclass(frozen=True, slots=True)
class RoutingSpec:
    """A row gets the `top_k` experts with the highest scores, and those are its weights."""

    num_experts: int
    top_k: int
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    """From logits to scores."""
    renormalize: bool = True
    """Whether the weights are divided by their sum plus `eps`."""
    eps: float = 0.0
    scale: float = 1.0
    num_groups: int = 1
    top_k_groups: int = 1
    """Only so many equal groups of experts are kept, by the sums of their two highest scores."""

    def __post_init__(self) -> None:
        size, rest = divmod(self.num_experts, self.num_groups)
        if rest or self.top_k_groups > self.num_groups or size < min(self.num_groups, 2):
            raise ValueError(
                f"{self.num_experts} experts cannot form {self.num_groups} groups of which"
                f" {self.top_k_groups} are kept"
            )
        if self.top_k > (choices := size * self.top_k_groups):
            raise ValueError(f"a token cannot have {self.top_k} of {choices} experts")


@dataclass(frozen=True, slots=True)
class Routing:
    """Its vectors are float32, with a number for each expert."""

    spec: RoutingSpec
    correction_bias: Weight | None = None
    """Added to the scores for the choice, but not for the weights."""
    expert_scales: Weight | None = None
    """Multiplies the weights last."""


@dataclass(frozen=True, slots=True)
class ClampedSwiGLU:
    """`gate * sigmoid(alpha * gate) * (up + 1)`, where the columns of `gate` and `up` alternate.

    First `gate` is clamped to at most `limit`, and `up` to within `limit` of zero.
    """

    alpha: float
    limit: float


class ExpertStack(Protocol):
    """One linear layer of each of a rank's experts."""

    def add_lora(
        self, adapter: int, outputs: range, a: NDArray[np.float32], b: NDArray[np.float32]
    ) -> int:
        """Stores an adapter's update to some of the outputs. Returns the bytes used.

        `a` is shaped (experts, rank, in_features) and `b` (experts, outputs, rank).
        """

    def remove_lora(self, adapter: int) -> None:
        """Frees an adapter's updates, if there are any."""


@dataclass(frozen=True, slots=True)
class Experts:
    """Gated MLPs, as two of a `WeightFactory`'s expert stacks."""

    gate_up: Weight
    down: Weight
    activation: Activation | ClampedSwiGLU
    own: range
    """Which of the router's experts these are. The others are on other ranks, and add nothing."""
