"""The activation of a gated MLP and its product with the up projection, in one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wakeful_runtime.engine.ops.interface import Activation
from wakeful_runtime.engine.ops.moe import ClampedSwiGLU
from wakeful_runtime.engine.ops.torch import activation as reference
from wakeful_runtime.engine.ops.torch import cuda

_BLOCK = 1024


@triton.jit
def _gate(x, out, width, alpha, limit, kind: tl.constexpr, block: tl.constexpr):
    row, first = tl.program_id(0).to(tl.int64), tl.program_id(1) * block
    x += row * 2 * width
    columns = first + tl.arange(0, block)
    if kind == "clamped":
        both = 2 * first + tl.arange(0, 2 * block)
        gates, ups = tl.load(x + both, both < 2 * width).to(tl.float32).reshape(block, 2).split()
        gates, ups = tl.minimum(gates, limit), tl.clamp(ups, -limit, limit) + 1
        argument = alpha * gates
    else:
        gates = tl.load(x + columns, columns < width).to(tl.float32)
        ups = tl.load(x + width + columns, columns < width).to(tl.float32)
        argument = gates
        if kind == "gelu_pytorch_tanh":
            # (1 + tanh(z)) / 2 is sigmoid(2 * z), and the constant is 2 * sqrt(2 / pi).
            argument = 1.5957691216057308 * (gates + 0.044715 * gates * gates * gates)
        else:
            tl.static_assert(kind == "silu")
    tl.store(out + row * width + columns, gates * tl.sigmoid(argument) * ups, columns < width)


def gate(x: Tensor, activation: Activation | ClampedSwiGLU) -> Tensor:
    """A `Gate`."""
    out = x.new_empty(len(x), x.shape[1] // 2)
    settings: tuple[float, float, str]
    if isinstance(activation, ClampedSwiGLU):
        settings = float(activation.alpha), float(activation.limit), "clamped"
    else:
        settings = 0.0, 0.0, activation
    grid = len(out), triton.cdiv(out.shape[1], _BLOCK)
    _gate[grid](x.contiguous(), out, out.shape[1], *settings, _BLOCK)
    return out


def check(device: torch.device, dtype: torch.dtype) -> None:
    x = (4 * torch.randn(3, 2 * 1104, generator=torch.Generator().manual_seed(0))).to(dtype)
    for each in (*reference.ACTIVATIONS, ClampedSwiGLU(1.702, 7.0)):
        cuda.check_close(gate(x.to(device), each).cpu(), reference.gate(x.float(), each), 0.005)
