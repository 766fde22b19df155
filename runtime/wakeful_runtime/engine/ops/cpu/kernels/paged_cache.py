"""The memory behind the KV cache's blocks, and the kernel that writes keys and values into it.

A page is one block of one head. It holds keys as (head_dim, position), then values as
(head_dim / 16, position, 16), so both of attention's products run along 16 numbers at a time. A
latent, which is both, is therefore held twice.
"""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE
from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import I64, Pointer, Value, loop
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    MAX_ROWS,
    BytePtr,
    Float,
    FloatPtr,
    Int,
    IntPtr,
    Kernel,
    KernelCall,
    KernelTask,
    address,
    round_up,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.matrix import STORAGE
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.interface import AttentionSpec, QKNorm


class AttentionMetadata:
    """The position and the block table of each row of the current run."""

    def __init__(self) -> None:
        self.positions = np.zeros(MAX_ROWS, np.int64)
        self.last_visible = np.zeros(MAX_ROWS, np.int64)
        """The last position that a row attends to, in a layer with bidirectional images."""
        self.tables = np.zeros(MAX_ROWS + 1, np.int64)
        """Addresses into the batch's array of block tables, which must outlive the run. A zero
        follows the last row's."""

    def update(
        self,
        positions: NDArray[np.int64],
        seq_indices: NDArray[np.int64],
        tables: NDArray[np.int64],
        last_visible: NDArray[np.int64] | None = None,
    ) -> None:
        """`tables` has a block table for each sequence, and `seq_indices` picks each row's."""
        self.positions[: len(positions)] = positions
        self.last_visible[: len(positions)] = positions if last_visible is None else last_visible
        self.tables[: len(positions)] = address(tables) + seq_indices * tables.strides[0]
        self.tables[len(positions)] = 0


def page_size(head_dim: int) -> int:
    return 2 * round_up(head_dim, BLOCK_SIZE) * BLOCK_SIZE


def layer_size(spec: AttentionSpec) -> int:
    """The numbers that one layer takes in a block, over all its key-value heads."""
    return spec.num_kv_heads * page_size(spec.head_dim)


def page_bytes(spec: AttentionSpec, format_: str) -> int:
    return layer_size(spec) * int(np.dtype(STORAGE[format_]).itemsize)


def cache_memory(format_: str, blocks: int, size: int) -> NDArray[Any]:
    """Returns an array shaped (blocks, size), which becomes resident only as it is written."""
    storage = np.dtype(STORAGE[format_])
    memory = mmap.mmap(-1, blocks * size * storage.itemsize, flags=mmap.MAP_PRIVATE)
    # On huge pages, the first block would make megabytes resident for each head of each layer.
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, storage).reshape(blocks, size)


class LayerCache:
    def __init__(
        self,
        target: Target,
        spec: AttentionSpec,
        format_: str,
        memory: NDArray[Any],
        *,
        is_by_head: bool = True,
    ) -> None:
        """`memory` is shaped (blocks, `layer_size`).

        With `is_by_head`, each head's blocks lie together, so a sequence is often read in order.
        Layers of another shape cannot share such memory.
        """
        self.target, self.format = target, format_
        heads, blocks = spec.num_kv_heads, len(memory)
        if is_by_head:
            self.pages = memory.reshape(heads, blocks, -1)
        else:
            self.pages = memory.reshape(blocks, heads, -1).swapaxes(0, 1)
        self.head_stride, self.block_stride = (x // memory.itemsize for x in self.pages.strides[:2])

    def store(
        self,
        spec: AttentionSpec,
        metadata: AttentionMetadata,
        rows: NDArray[np.float32],
        cos_sin: NDArray[np.float32] | None = None,
        norm: QKNorm | None = None,
        query_scales: NDArray[np.float32] | None = None,
    ) -> KernelCall:
        """Applies the QK norm and the rotary embedding in place, then caches keys and values.

        `rows` is (MAX_ROWS, qkv_size). A row of `cos_sin` has the cosines and then the sines, as
        many in all as a head has numbers to rotate. `query_scales` has one number for each row.
        """
        return _store(
            self.target,
            self.format,
            spec.head_dim,
            0 if cos_sin is None else cos_sin[0].size,
            norm is not None,
            bool(norm and norm.includes_values),
            query_scales is not None,
            spec.kv_source is None,
            spec.is_latent,
            parts=spec.num_kv_heads,
            rows_per_task=BLOCK_SIZE,
            rows=rows,
            row_stride=stride(rows),
            num_kv_heads=spec.num_kv_heads,
            group=spec.num_heads // spec.num_kv_heads,
            cos_sin=rows if cos_sin is None else cos_sin,
            query_scales=rows if query_scales is None else query_scales,
            norm_weight=norm.weight if norm else rows,
            eps=norm.eps if norm else 0.0,
            positions=metadata.positions,
            tables=metadata.tables,
            pages=self.pages,
            head_stride=self.head_stride,
            block_stride=self.block_stride,
        )


@Kernel
def _store(
    task: KernelTask,
    format_: str,
    head_dim: int,
    rotary_dim: int,
    has_norm: bool,
    has_value_norm: bool,
    has_query_scales: bool,
    has_keys: bool,
    is_latent: bool,
    *,
    rows: FloatPtr,
    row_stride: Int,
    num_kv_heads: Int,
    group: Int,
    cos_sin: FloatPtr,
    query_scales: FloatPtr,
    norm_weight: FloatPtr,
    eps: Float,
    positions: IntPtr,
    tables: IntPtr,
    pages: BytePtr,
    head_stride: Int,
    block_stride: Int,
) -> None:
    def normalized(head: Pointer) -> Value:
        x = head.load(head_dim)
        return x * (1.0 / vector.sqrt(vector.reduce(x * x) / head_dim + eps))

    def norm_and_rotate(head: Pointer, weight: Pointer, row: Value) -> None:
        if has_norm:
            head.store(normalized(head) * weight.load(head_dim))
        if half := rotary_dim // 2:
            cos, sin = ((cos_sin + row * rotary_dim + start).load(half) for start in (0, half))
            a, b = head.load(half), (head + half).load(half)
            head.store(a * cos - b * sin)
            (head + half).store(b * cos + a * sin)

    head_pages = pages.view(vector.STORED_AS[format_]) + task.part * head_stride
    for row in loop(task.first, task.end):
        queries = rows + row * row_stride
        for member in loop(0, group):
            offset = (task.part * group + member) * head_dim
            norm_and_rotate(queries + offset, norm_weight + offset, row)
            if has_query_scales:
                (queries + offset).store((queries + offset).load(head_dim) * query_scales[row])
        if not has_keys:
            continue
        key = queries + (num_kv_heads * group + task.part) * head_dim
        value = key if is_latent else key + num_kv_heads * head_dim
        norm_and_rotate(key, norm_weight + (num_kv_heads * group + task.part) * head_dim, row)
        if has_value_norm:
            value.store(normalized(value))

        position = positions[row]
        block = Pointer.at(tables[row], I64)[position // BLOCK_SIZE]
        page, slot = head_pages + block * block_stride, position % BLOCK_SIZE
        for d in loop(0, round_up(head_dim, BLOCK_SIZE), BLOCK_SIZE):
            # What is read past the head's end is stored as padding, and never reaches a result.
            keys, values = (vector.narrow((x + d).load(BLOCK_SIZE), format_) for x in (key, value))
            for lane in range(BLOCK_SIZE):
                page[(d + lane) * BLOCK_SIZE + slot] = keys[lane]
            (page + page_size(head_dim) // 2 + (d + slot) * BLOCK_SIZE).store(values)
