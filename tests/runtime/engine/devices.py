"""Each test with `device` runs on the CPU, with CUDA's kernels emulated, and on a GPU."""

import logging
from contextlib import nullcontext

import pytest
import torch

from tests.runtime.engine import cuda_emulation
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.runners import cuda_graphs

ON_A_GPU = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA device"),
]


@pytest.fixture
def simulated(monkeypatch, caplog):
    caplog.set_level(logging.INFO, cuda.logger.name)
    monkeypatch.setenv("WAKEFUL_KERNELS", "torch")
    monkeypatch.setattr(cuda, "graph_capturer", lambda _: cuda_emulation.capture)
    monkeypatch.setattr(cuda_graphs, "_MAX_MISSES", 0)
    return torch.device("cpu")


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=ON_A_GPU)])
def device(request, monkeypatch):
    """Each size of graph is captured at its first step, so that a short test goes through it."""
    monkeypatch.setattr(cuda_graphs, "_MAX_MISSES", 0)
    monkeypatch.setattr(cuda, "fallbacks", {})
    if request.param == "simulated":
        return request.getfixturevalue("simulated")
    # A child for the checks of each tiny model would take longer than all the tests do.
    monkeypatch.setattr("wakeful_runtime.engine.startup.gpu.isolated", nullcontext)
    return cuda.init_device("cuda", None)


@pytest.fixture
def gpus(device):
    return int(device.type == "cuda")


@pytest.fixture
def needs(device):
    """Skips a test on a card that is older than its kernel."""

    def needs(*capability):
        if device.type == "cuda" and torch.cuda.get_device_capability() < capability:
            pytest.skip(f"the kernel needs compute capability {capability}")

    return needs


@pytest.fixture
def fallbacks(caplog):
    """What the log says was not used."""
    return lambda: [x.partition(" cannot be used")[0] for x in caplog.messages if "be used" in x]
