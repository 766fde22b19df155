"""Copies blocks between a pool in torch's memory and the host, beside the running steps."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor

from wakeful_runtime.engine.kv_cache.memory import Bytes, HostMemory, PoolMemory


def pool_memory(tensors: Sequence[Tensor]) -> PoolMemory:
    """Each tensor is contiguous, and its first axis is the block."""
    rows = [each.flatten(1).view(torch.uint8) for each in tensors]
    if rows and rows[0].is_cuda:
        return CudaMemory(rows)
    return HostMemory([each.numpy() for each in rows])


class CudaMemory:
    """Each thread copies through its pinned buffer on its own stream, so no step waits for it."""

    def __init__(self, rows: Sequence[Tensor]) -> None:
        self._rows, self._device = rows, rows[0].device
        self.block_bytes = sum(each.shape[1] for each in rows)
        self._steps = torch.cuda.current_stream(self._device)
        self._local = threading.local()

    def fence(self) -> object:
        return self._steps.record_event()

    def new_buffer(self, size: int) -> Bytes:
        # Pinning on a thread with no current device would make a context on the first GPU.
        with torch.cuda.device(self._device):
            return _pinned_bytes(size).numpy()

    def read(self, blocks: Sequence[int], buffer: Bytes, fence: object) -> None:
        with self._side_stream(fence) as stream:
            index = torch.tensor(blocks, device=self._device)
            for pool, part in self._parts(buffer):
                part.copy_(pool.index_select(0, index), non_blocking=True)
            stream.synchronize()

    def write(
        self,
        blocks: Sequence[int],
        buffer: Bytes,
        rows: slice,
        fence: object,
        guard: AbstractContextManager[bool],
    ) -> None:
        with self._side_stream(fence) as stream:
            # This waits for the fence, which the engine must never do through `guard`.
            index = torch.tensor(blocks, device=self._device)
            stream.synchronize()
            with guard as is_allowed:
                for pool, part in self._parts(buffer) if is_allowed else ():
                    pool.index_copy_(0, index, part[rows].to(self._device, non_blocking=True))
                stream.synchronize()

    @contextmanager
    def _side_stream(self, fence: object) -> Iterator[torch.cuda.Stream]:
        if not hasattr(self._local, "stream"):
            self._local.stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        stream = self._local.stream
        with torch.inference_mode(), torch.cuda.device(self._device), torch.cuda.stream(stream):
            stream.wait_event(fence)
            yield stream

    def _parts(self, buffer: Bytes) -> Iterator[tuple[Tensor, Tensor]]:
        count = len(buffer) // self.block_bytes
        parts = torch.split(torch.from_numpy(buffer), [count * x.shape[1] for x in self._rows])
        for pool, part in zip(self._rows, parts, strict=True):
            yield pool, part.view(count, -1)


def _pinned_bytes(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)
