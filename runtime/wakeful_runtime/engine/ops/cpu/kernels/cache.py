"""The memory behind the cache blocks, and the kernel that writes keys and values into it.

A page is one block of one head. It holds keys as (head_dim, position), then values as
(head_dim / 16, position, 16), so both of attention's products run along 16 numbers at a time.
"""

import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE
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
from wakeful_runtime.engine.ops.interface import AttentionSpec, QKNorm


class Places:
    """Where each row of the current run stands: its position, and its sequence's blocks."""

    def __init__(self) -> None:
        self.positions = np.zeros(MAX_ROWS, np.int64)
        self.tables = np.zeros(MAX_ROWS, np.int64)
        """Addresses within the batch, which must outlive the run."""

    def point_at(
        self,
        positions: NDArray[np.int64],
        seq_indices: NDArray[np.int64],
        tables: NDArray[np.int64],
    ) -> None:
        """`tables` has a block table for each sequence, and `seq_indices` picks each row's."""
        self.positions[: len(positions)] = positions
        self.tables[: len(positions)] = address(tables) + seq_indices * tables.strides[0]


def page_size(head_dim: int) -> int:
    return 2 * round_up(head_dim, BLOCK_SIZE) * BLOCK_SIZE


def page_bytes(spec: AttentionSpec, format_: str) -> int:
    """The memory that one layer takes in a block, over all its key-value heads."""
    return spec.num_kv_heads * page_size(spec.head_dim) * int(np.dtype(STORAGE[format_]).itemsize)


class LayerCache:
    def __init__(self, target: Target, spec: AttentionSpec, format_: str, blocks: int) -> None:
        self.target, self.format = target, format_
        memory = mmap.mmap(-1, blocks * page_bytes(spec, format_), flags=mmap.MAP_PRIVATE)
        # On huge pages, the first block would make megabytes resident for each head of each layer.
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_NOHUGEPAGE)
        self.pages = np.frombuffer(memory, STORAGE[format_]).reshape(spec.num_kv_heads, blocks, -1)

    def store(
        self,
        spec: AttentionSpec,
        places: Places,
        rows: NDArray[np.float32],
        turns: NDArray[np.float32] | None = None,
        norm: QKNorm | None = None,
    ) -> Call:
        """The queries are normed and rotated where they are.

        A row of `turns` is the cosines and then the sines that rotate a head's two halves.
        """
        return _store(
            self.target,
            self.format,
            spec.head_dim,
            turns is not None,
            norm is not None,
            parts=spec.num_kv_heads,
            rows_per_task=BLOCK_SIZE,
            rows=rows,
            row_stride=stride(rows),
            key_heads=spec.num_kv_heads,
            group=spec.num_heads // spec.num_kv_heads,
            turns=rows if turns is None else turns,
            gains=norm.weight if norm else rows,
            epsilon=norm.eps if norm else 0.0,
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
            offset = (task.part * group + member) * dim
            adjust(queries + offset, gains + offset, row)
        adjust(key, gains + (key_heads * group + task.part) * dim, row)

        position = positions[row]
        block = Pointer.at(tables[row], I64)[position // BLOCK_SIZE]
        page, slot = head_pages + block * page_size(dim), position % BLOCK_SIZE
        for d in loop(0, round_up(dim, BLOCK_SIZE), BLOCK_SIZE):
            # What is read past the head's end is stored as padding, and never reaches a result.
            keys, values = (vector.narrow((x + d).load(BLOCK_SIZE), format_) for x in (key, value))
            for lane in range(BLOCK_SIZE):
                page[(d + lane) * BLOCK_SIZE + slot] = keys[lane]
            (page + page_size(dim) // 2 + (d + slot) * BLOCK_SIZE).store(values)
