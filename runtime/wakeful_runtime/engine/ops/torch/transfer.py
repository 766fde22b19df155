"""Converts between numpy and torch, and copies from the host to the device."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.dlpack import from_dlpack

from wakeful_runtime.engine.ops.cpu.kernels.kernel import round_up
from wakeful_runtime.engine.ops.torch.cuda import translate_gpu_failure

Arrays = Sequence[NDArray[Any]]

_ALIGNMENT = 16


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    is_bfloat16 = tensor.dtype == torch.bfloat16
    return (tensor.detach().view(torch.uint16) if is_bfloat16 else tensor.detach()).numpy()


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    # Unlike `from_numpy`, this takes memory that is mapped read-only without a warning.
    tensor = from_dlpack(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.uint16 else tensor


def as_floats(tensor: torch.Tensor) -> NDArray[np.float32]:
    with translate_gpu_failure(tensor.device):
        return tensor.float().numpy(force=True)


class StagingBuffer:
    """Sends several arrays to the device in one asynchronous copy."""

    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        size = sum(round_up(array.nbytes, _ALIGNMENT) for array in arrays)
        self._memory = torch.empty(size, dtype=torch.uint8, device=device)
        self.tensors = [
            self._memory[where].view(getattr(torch, array.dtype.name)).view(array.shape)
            for array, where in zip(arrays, _byte_ranges(arrays), strict=True)
        ]
        self.refill(arrays)

    def refill(self, arrays: Arrays) -> None:
        """Sends new arrays of the same shapes and types, into the same tensors."""
        # torch keeps pinned memory from being used again until its copy is done.
        staged = torch.empty(len(self._memory), dtype=torch.uint8, pin_memory=self._memory.is_cuda)
        host = staged.numpy()
        for array, where in zip(arrays, _byte_ranges(arrays), strict=True):
            host[where] = array.ravel().view(np.uint8)
        self._memory.copy_(staged, non_blocking=True)


def _byte_ranges(arrays: Arrays) -> Iterator[slice]:
    first = 0
    for array in arrays:
        yield slice(first, first + array.nbytes)
        first += round_up(array.nbytes, _ALIGNMENT)
