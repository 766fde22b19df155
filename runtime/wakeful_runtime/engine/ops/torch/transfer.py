"""Converts between numpy and torch, and copies from the host to the device."""

import threading
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.dlpack import from_dlpack

from wakeful_runtime.engine.ops.cpu.kernels.kernel import round_up
from wakeful_runtime.engine.ops.torch.cuda import translate_gpu_failure
from wakeful_runtime.utils.units import MIB

Arrays = Sequence[NDArray[Any]]

_ALIGNMENT = 16
_PINNED_BUFFERS = 4
_PINNED_BUFFER_BYTES = 32 * MIB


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


def upload(source: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copies weights to a device. A GPU may still be receiving them, but `source` has been read."""
    return pinned_buffers(device).upload(source) if device.type == "cuda" else source.to(device)


class PinnedBuffers:
    """Streams tensors to a GPU: all of torch's threads fill one buffer while others are copied.

    A copy from pageable memory, such as a mapped file, would be staged by the driver on one thread,
    and the host would wait for all of it.
    """

    def __init__(self, device: torch.device, size: int = _PINNED_BUFFER_BYTES) -> None:
        self._device, self._size, self._lock = device, size, threading.Lock()
        # A tensor from inference mode could not be written outside it.
        with torch.inference_mode(False):
            self._buffers = cycle(
                [(_pinned_bytes(size), torch.cuda.Event()) for _ in range(_PINNED_BUFFERS)]  # type: ignore[no-untyped-call]
            )

    def upload(self, source: torch.Tensor) -> torch.Tensor:
        """`source` may have any strides. The result is contiguous."""
        target = torch.empty(source.shape, dtype=source.dtype, device=self._device)
        with self._lock:
            self._copy(source.detach(), target)
        return target

    def _copy(self, source: torch.Tensor, target: torch.Tensor) -> None:
        if source.nbytes <= self._size:
            buffer, is_free = next(self._buffers)
            is_free.synchronize()
            staged = buffer[: source.nbytes].view(source.dtype).view(source.shape)
            target.copy_(staged.copy_(source), non_blocking=True)
            is_free.record(torch.cuda.current_stream(self._device))
        elif len(source) == 1:
            self._copy(source[0], target[0])
        else:
            rows = max(self._size // source[0].nbytes, 1)
            for first in range(0, len(source), rows):
                self._copy(source[first : first + rows], target[first : first + rows])


@cache
def pinned_buffers(device: torch.device) -> PinnedBuffers:
    """Pinning memory is slow, so a standby calls this ahead of time."""
    return PinnedBuffers(device)


def _pinned_bytes(size: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


class StagingBuffer:
    """Sends several arrays to the device in one asynchronous copy."""

    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        size = sum(round_up(array.nbytes, _ALIGNMENT) for array in arrays)
        self._memory = torch.empty(size, dtype=torch.uint8, device=device)
        self.tensors = [
            self._memory[where].view(getattr(torch, array.dtype.name)).view(array.shape)
            for array, where in zip(arrays, _byte_ranges(arrays), strict=True)
        ]
        self._stage(arrays)

    def _stage(self, arrays: Arrays) -> None:
        # torch keeps pinned memory from being used again until its copy is done.
        staged = torch.empty(len(self._memory), dtype=torch.uint8, pin_memory=self._memory.is_cuda)
        host = staged.numpy()
        for array, where in zip(arrays, _byte_ranges(arrays), strict=True):
            host[where] = array.ravel().view(np.uint8)
        self._memory.copy_(staged, non_blocking=True)


class MirroredBuffer(StagingBuffer):
    """It keeps the arrays on the host too, where they can be changed in place and sent again."""

    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        super().__init__(arrays, device)
        self._host = np.zeros(len(self._memory), np.uint8)
        self.arrays = [
            self._host[where].view(array.dtype).reshape(array.shape)
            for array, where in zip(arrays, _byte_ranges(arrays), strict=True)
        ]
        for own, array in zip(self.arrays, arrays, strict=True):
            own[...] = array

    def send(self) -> None:
        self._memory.copy_(pinned(self._host, self._memory.device), non_blocking=True)


def pinned(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """A source for a copy to the device. From other memory, that may wait for the queued work."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def _byte_ranges(arrays: Arrays) -> Iterator[slice]:
    first = 0
    for array in arrays:
        yield slice(first, first + array.nbytes)
        first += round_up(array.nbytes, _ALIGNMENT)
