"""Tells the functions that replace transformers' own which step they are part of.

Not every family passes keyword arguments down to its layers, so this is a context variable. Outside
a step each replacement calls the original, and other models in the process are not affected.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from torch import Tensor

from wakeful_runtime.engine.ops.state_layout import Shape
from wakeful_runtime.engine.ops.torch.sparse_attention import PagedLayer
from wakeful_runtime.engine.ops.torch.state_pool import Advance


class CannotBatch(Exception):
    """A model must run one sequence at a time. The message says why."""


class Step(Protocol):
    """One forward pass. A layer's KV cache and states are found by the order of these calls."""

    positions: Tensor
    lora_scales: Tensor
    """As `InputBatch.lora_scales`."""
    sizes: list[tuple[int, int]]
    """For each sequence, its number of rows and its length. Not exact within a CUDA graph."""

    def attend(self, module: Any, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
        """Tensors are (num_tokens, heads, size). `options` are those of transformers' interface."""

    def next_layer(self, size: int) -> PagedLayer:
        """Returns a layer of the KV cache that keeps this many numbers of each token."""

    def scan(self, shape: Shape, advance: Advance, *inputs: Tensor) -> Tensor:
        """As `StateBatch.scan`, over a state of this shape."""


current_step: ContextVar[Step | None] = ContextVar("current_step", default=None)


@contextmanager
def running(step: Step) -> Iterator[None]:
    token = current_step.set(step)
    try:
        yield
    finally:
        current_step.reset(token)
