"""The memory behind the cache blocks, and the kernel that writes keys and values into it.

A page is one block of one head. It holds keys as (head_dim, position), then values as
(head_dim / 16, position, 16), so both of attention's products run along 16 numbers at a time.
"""

import mmap
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE, Batch
from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    MAX_ROWS,
    Bytes,
    Call,
    Float,
    Floats,
    Int,
    Ints,
    Kernel,
    Task,
    address,
    round_up,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.matrix import STORAGE
from wakeful_runtime.engine.ops.cpu.kernels.staging import I64, Pointer, Value, loop
from wakeful_runtime.engine.ops.cpu.kernels.target import Target


@dataclass(frozen=True, slots=True)
class Heads:
    """A row of `width` numbers is all the queries, then all the keys, then all the values."""

    queries: int
    keys: int
    dim: int

    @property
    def width(self) -> int:
        return (self.queries + 2 * self.keys) * self.dim

    def block_bytes(self, format_: str) -> int:
        return self.keys * page_size(self.dim) * int(np.dtype(STORAGE[format_]).itemsize)


@dataclass(frozen=True, slots=True)
class AttentionShape:
    """A `window` or `soft_cap` of 0 is none."""

    heads: Heads
    scale: float
    window: int
    soft_cap: float


@dataclass(frozen=True, slots=True)
class HeadNorm:
    """An RMS norm of each query and key, before the rotation."""

    gains: NDArray[np.float32]
    """The queries' and then the keys'."""
    epsilon: float


class Places:
    """Where each row of the current run stands: its position, and its sequence's blocks."""

    def __init__(self) -> None:
        self.positions = np.zeros(MAX_ROWS, np.int64)
        self.tables = np.zeros(MAX_ROWS, np.int64)
        """Addresses within the batch, which must outlive the run."""

    def point_at(self, batch: Batch, first: int, end: int) -> None:
        self.positions[: end - first] = batch.positions[first:end]
        offsets = batch.span_of_row[first:end] * batch.tables.strides[0]
        self.tables[: end - first] = address(batch.tables) + offsets


def page_size(head_dim: int) -> int:
    return 2 * round_up(head_dim, BLOCK_SIZE) * BLOCK_SIZE


class LayerCache:
    def __init__(self, target: Target, heads: Heads, format_: str, blocks: int) -> None:
        self.target, self.heads, self.format = target, heads, format_
        memory = mmap.mmap(-1, blocks * heads.block_bytes(format_), flags=mmap.MAP_PRIVATE)
        # On huge pages, the first block would make megabytes resident for each head of each layer.
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_NOHUGEPAGE)
        self.pages = np.frombuffer(memory, STORAGE[format_]).reshape(heads.keys, blocks, -1)

    def store(
        self,
        places: Places,
        rows: NDArray[np.float32],
        turns: NDArray[np.float32] | None = None,
        norm: HeadNorm | None = None,
    ) -> Call:
        """The queries are normed and rotated where they are.

        A row of `turns` is the cosines and then the sines that rotate a head's two halves.
        """
        return _store(
            self.target,
            self.format,
            self.heads.dim,
            turns is not None,
            norm is not None,
            parts=self.heads.keys,
            rows_per_task=BLOCK_SIZE,
            rows=rows,
            row_stride=stride(rows),
            key_heads=self.heads.keys,
            group=self.heads.queries // self.heads.keys,
            turns=rows if turns is None else turns,
            gains=norm.gains if norm else rows,
            epsilon=norm.epsilon if norm else 0.0,
            positions=places.positions,
            tables=places.tables,
            pages=self.pages,
            head_stride=stride(self.pages),
        )


@Kernel
def _store(
    task: Task,
    format_: str,
    dim: int,
    rotates: bool,
    norms: bool,
    *,
    rows: Floats,
    row_stride: Int,
    key_heads: Int,
    group: Int,
    turns: Floats,
    gains: Floats,
    epsilon: Float,
    positions: Ints,
    tables: Ints,
    pages: Bytes,
    head_stride: Int,
) -> None:
    def adjust(head: Pointer, head_gains: Pointer, row: Value) -> None:
        if norms:
            x = head.load(dim)
            head.store(
                x * (1.0 / vector.sqrt(vector.fold(x * x) / dim + epsilon)) * head_gains.load(dim)
            )
        if rotates:
            half = dim // 2
            cos, sin = ((turns + row * dim + start).load(half) for start in (0, half))
            a, b = head.load(half), (head + half).load(half)
            head.store(a * cos - b * sin)
            (head + half).store(b * cos + a * sin)

    head_pages = pages.view(vector.STORED_AS[format_]) + task.part * head_stride
    for row in loop(task.first, task.end):
        queries = rows + row * row_stride
        key = queries + (key_heads * group + task.part) * dim
        value = key + key_heads * dim
        for member in loop(0, group):
            adjust(queries + (task.part * group + member) * dim, gains, row)
        adjust(key, gains + dim, row)

        position = positions[row]
        block = Pointer.at(tables[row], I64)[position // BLOCK_SIZE]
        page, slot = head_pages + block * page_size(dim), position % BLOCK_SIZE
        for d in loop(0, round_up(dim, BLOCK_SIZE), BLOCK_SIZE):
            # What is read past the head's end is stored as padding, and never reaches a result.
            keys, values = (vector.narrow((x + d).load(BLOCK_SIZE), format_) for x in (key, value))
            for lane in range(BLOCK_SIZE):
                page[(d + lane) * BLOCK_SIZE + slot] = keys[lane]
            (page + page_size(dim) // 2 + (d + slot) * BLOCK_SIZE).store(values)
