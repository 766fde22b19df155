"""The activations of gated MLPs, in torch."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops.interface import Activation
from wakeful_runtime.engine.ops.moe import ClampedSwiGLU
from wakeful_runtime.engine.ops.triton import is_usable

Gate = Callable[[Tensor, Activation | ClampedSwiGLU], Tensor]
"""Combines the gate and up projections, which each row holds together."""

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
}


def gate(x: Tensor, activation: Activation | ClampedSwiGLU) -> Tensor:
    if isinstance(activation, ClampedSwiGLU):
        gates = x[:, 0::2].clamp(max=activation.limit)
        ups = x[:, 1::2].clamp(-activation.limit, activation.limit)
        return (gates * activation.alpha).sigmoid_().mul_(gates).mul_(ups.add_(1))
    gates, ups = x.chunk(2, dim=1)
    return ACTIVATIONS[activation](gates).mul_(ups)


def choose_gate(dtype: torch.dtype, device: torch.device) -> Gate:
    if not is_usable("activation", device, dtype):
        return gate
    from wakeful_runtime.engine.ops.triton import activation

    return activation.gate
