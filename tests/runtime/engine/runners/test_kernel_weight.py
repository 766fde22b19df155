import pytest
import torch

from wakeful_runtime.engine.ops.cpu.kernels.matrix import Matrix
from wakeful_runtime.engine.ops.cpu.kernels.target import host_target
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool
from wakeful_runtime.engine.runners.transformers.kernel_weight import (
    CpuLinearMethod,
    KernelWeight,
    SharedBuffers,
)

WEIGHTS, X = torch.randn(2, 5, 7, generator=torch.Generator().manual_seed(0))
USES = {
    "a linear layer": lambda w: torch.nn.functional.linear(X, w, X[:, 0]),
    "no rows at all": lambda w: torch.nn.functional.linear(X[:0], w),
    "a transposed product": lambda w: X[None] @ w.T,
    "GPT-2's product": lambda w: torch.addmm(X[:, 0], X, w.t()),
    "a lookup": lambda w: torch.nn.functional.embedding(torch.tensor([[4, 0]]), w),
    "a product with no kernel": lambda w: w @ X.T,
    "a slice": lambda w: w[1:3] * 2,
}


@pytest.fixture(scope="module")
def weight():
    matrix = CpuLinearMethod(
        Matrix.of(WEIGHTS.numpy()), SharedBuffers(ThreadPool(host_target(), 1))
    )
    return KernelWeight([matrix], False, False)


@pytest.mark.parametrize("use", USES.values(), ids=list(USES))
def test_it_acts_as_its_weights(weight, use):
    with torch.inference_mode():
        torch.testing.assert_close(use(weight), use(WEIGHTS))


def test_a_change_is_refused_rather_than_lost(weight):
    with torch.inference_mode(), pytest.raises(NotImplementedError, match="changes its weights"):
        weight.div_(2)
