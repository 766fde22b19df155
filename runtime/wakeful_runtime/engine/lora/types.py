"""What layers and adapters tell each other. Every wake imports this, so it imports little."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class LoRATarget(NamedTuple):
    """A module of the base model that an adapter may update, with its whole, unsharded size."""

    in_features: int
    out_features: int
    is_embedding: bool = False
    read_rows: Callable[[NDArray[np.int64]], NDArray[np.float32]] | None = None
    """Of the embedding and the LM head: returns the weights of some tokens of `vocab_range`."""
    vocab_range: slice = slice(None)
    num_experts: int = 0
    """Set for a parameter that stacks this many matrices, of which each has its own update."""


@dataclass(frozen=True, slots=True)
class LoRAWeights:
    """Adds `x @ a.T @ b.T` to a module's output. For an embedding, `x` is a one-hot token.

    For stacked experts, the two have one more dimension in front.
    """

    a: NDArray[np.float32]
    """Shaped (rank, in_features)."""
    b: NDArray[np.float32]
    """Shaped (out_features, rank), and already multiplied by the adapter's scaling."""
