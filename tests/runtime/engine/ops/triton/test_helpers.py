"""The interpreter and the compiler, as the kernels' tests use them, find what they should."""

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.errors import InterpreterError

from tests.runtime.engine import cuda_emulation
from tests.runtime.engine.ops.triton.compiler import assert_compiles
from tests.runtime.engine.ops.triton.interpreter import interpreted
from tests.runtime.engine.ops.triton.launches import L4
from wakeful_runtime.engine.ops.triton import is_usable

pytestmark = pytest.mark.slow


@triton.jit
def _square(x, out, size: tl.constexpr):
    cells = tl.arange(0, size)[:, None] * size + tl.arange(0, size)
    matrix = tl.load(x + cells)
    tl.store(out + cells, tl.dot(matrix * matrix, matrix) + tl.sum(matrix.to(tl.float32)))


def square(x, size=16, **options):
    out = torch.empty(x.shape, device=x.device)
    _square[(1,)](x, out, size, **options)
    return out


def test_bfloat16_is_computed_as_on_a_gpu(kernel_device):
    x = torch.randn(16, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    expected = (x * x).float() @ x.float() + x.float().sum()
    torch.testing.assert_close(square(x.to(kernel_device)).cpu(), expected)


def test_a_read_outside_the_tensors_fails():
    with interpreted(), pytest.raises(InterpreterError, match="outside its tensors"):
        square(torch.ones(15, 16))


def test_an_emulated_graph_replays_launches():
    x, out = torch.zeros(16, 16), torch.empty(16, 16)
    with interpreted():
        replay = cuda_emulation.capture(lambda: out.copy_(square(x)))
        x.fill_(1)
        replay()
    assert out.unique().tolist() == [16 + 256]


def test_a_cpu_uses_only_the_kernels_that_are_interpreted():
    cpu = torch.device("cpu")
    with interpreted("attention"):
        assert (is_usable("attention", cpu), is_usable("delta_net", cpu)) == (True, False)
    assert not is_usable("attention", cpu)


def test_a_kernel_with_too_few_registers_fails_the_compile_check():
    x = torch.empty(64, 64, dtype=torch.bfloat16, device="meta")
    (compiled,) = assert_compiles(lambda: square(x, 64), L4)
    assert "mma.sync" in compiled.asm["ptx"]
    with pytest.raises(AssertionError, match="spills"):
        assert_compiles(lambda: square(x, 64, maxnreg=48, num_warps=2), L4)
