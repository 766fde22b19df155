import pytest
import torch

from tests.runtime.engine.devices import ON_A_GPU
from tests.runtime.engine.ops.triton.interpreter import interpreted
from tests.runtime.engine.ops.triton.launches import CARDS
from wakeful_runtime.engine.ops.torch import cuda


@pytest.fixture(params=["interpreted", pytest.param("cuda", marks=ON_A_GPU)])
def kernel_device(request):
    """Where Triton's kernels run: in the interpreter, and on a GPU if there is one."""
    if request.param == "interpreted":
        with interpreted():
            yield torch.device("cpu")
    elif torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("the kernels need compute capability 8.0")
    else:
        yield cuda.init_device("cuda", None)


@pytest.fixture(params=CARDS.values(), ids=list(CARDS))
def card(request):
    return request.param
