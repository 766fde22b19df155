"""The memory behind a pool's blocks or slots, as bytes that can be copied out and back in."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


class PoolMemory(Protocol):
    """Its methods may be called from any thread, while the model runs on other blocks.

    A buffer holds a number of blocks array by array: the first array's part of every block, then
    the second's. So one copy for each array moves any number of blocks.
    """

    @property
    def block_bytes(self) -> int: ...

    def fence(self) -> object:
        """On the engine's thread, marks the steps launched so far. A copy waits for those."""

    def new_buffer(self, size: int) -> Bytes: ...

    def read(self, blocks: Sequence[int], buffer: Bytes, fence: object) -> None:
        """Fills `buffer`, which is exactly large enough."""

    def write(
        self,
        blocks: Sequence[int],
        buffer: Bytes,
        rows: slice,
        fence: object,
        guard: AbstractContextManager[bool],
    ) -> None:
        """Copies the blocks at `rows` of the buffer. It writes only within `guard`, if that allows.

        No step that is launched after `guard` was left can be overtaken by the write.
        """


class KVMemory(NamedTuple):
    format: str
    """Says how the bytes are laid out and were computed. Unequal formats share nothing."""
    blocks: PoolMemory
    states: PoolMemory


class HostMemory:
    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        """The first axis of each array is the block. They may have any strides."""
        self._arrays = arrays
        self.block_bytes = sum(each[:1].nbytes for each in arrays)

    def fence(self) -> None:
        """A step on the host is over when it returns."""

    def new_buffer(self, size: int) -> Bytes:
        return np.empty(size, np.uint8)

    def read(self, blocks: Sequence[int], buffer: Bytes, fence: object) -> None:
        index = _as_index(blocks)
        for array, part in self._parts(buffer):
            part[...] = array[index]

    def write(
        self,
        blocks: Sequence[int],
        buffer: Bytes,
        rows: slice,
        fence: object,
        guard: AbstractContextManager[bool],
    ) -> None:
        index = _as_index(blocks)
        with guard as is_allowed:
            for array, part in self._parts(buffer) if is_allowed else ():
                array[index] = part[rows]

    def _parts(self, buffer: Bytes) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        count, start = len(buffer) // self.block_bytes, 0
        for array in self._arrays:
            end = start + count * array[:1].nbytes
            yield array, buffer[start:end].view(array.dtype).reshape(count, *array.shape[1:])
            start = end


def _as_index(blocks: Sequence[int]) -> slice | NDArray[np.int64]:
    """Blocks are often consecutive, and a slice spares numpy a temporary copy."""
    index = np.array(blocks, np.int64)
    return slice(blocks[0], blocks[-1] + 1) if (np.diff(index) == 1).all() else index
