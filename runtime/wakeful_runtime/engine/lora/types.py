"""What layers and adapters tell each other. Every wake imports this, so it imports little."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from wakeful_runtime.engine.lora.config import AdapterConfig


class PeftAdapter(NamedTuple):
    """An adapter's files in memory. Reading them needs no model, so any thread can do it."""

    config: "AdapterConfig"
    tensors: dict[str, NDArray[np.float32]]


AdapterFiles = Path | PeftAdapter
"""An adapter's folder, or what has been read from it."""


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
