"""Stands in for a kernel's module, with a check that fails as it is told to."""

import os
import time
from pathlib import Path

import torch

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.ops.torch import cuda


def check(device, how, log):
    with Path(log).open("a") as file:
        print(how, file=file)
    if how == "is wrong":
        cuda.check_close(torch.ones(1, 1), torch.full((1, 1), 2.0), 0.01)
    elif how == "has no room":
        raise torch.OutOfMemoryError("CUDA out of memory")
    elif how == "crashes":
        os.abort()
    elif how == "hangs":
        time.sleep(250)
    elif how == "faults":
        _fault(device)


def _fault(device):
    """Every later call to the GPU fails."""
    if device.type == "cuda":
        torch.ones(1, device=device)[torch.tensor([9], device=device)]
        return

    def fail(_):
        raise FatalError(FailureReason.GPU_UNAVAILABLE, "") from RuntimeError("CUDA error")

    cuda.check_alive = fail
