"""LoRA for a batch whose rows have different adapters: `out += scale * inputs @ A.T @ B.T`.

The rows are sorted by adapter and cut into tiles that share each read of its weights. The shrink
kernel projects a tile to the adapter's rank, and the expand kernel to the layer's outputs. As in a
linear layer, a row's result does not depend on the rows beside it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    Pointer,
    Value,
    Variable,
    loop,
    specialized,
    when,
)
from wakeful_runtime.engine.ops.cpu.kernels.inputs import LinearInput
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    MAX_ROWS,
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
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma, minimum, zeros

# A tile's sums are twelve vectors: three rows by four ranks, or by four vectors of columns.
_TILE_ROWS, _TILE_VECTORS = 3, 4
_COLUMNS_PER_TASK = 512
_ROWS_PER_TASK = 48
# The fields of a row's entry in `LoRAMapping`, and of an adapter's entry for a layer.
_ROW, _ADAPTER, _COUNT, _TILE_FIELDS = range(4)
_LORA_A, _LORA_B, _RANK, _ENTRY_FIELDS = range(4)


@dataclass(frozen=True, slots=True)
class PackedLoRA:
    """One adapter's two matrices for one layer, padded with zeros."""

    lora_a: NDArray[np.float32]
    """Shaped (rank, in_features)."""
    lora_b: NDArray[np.float32]
    """Shaped (panels, rank, panel width)."""

    @classmethod
    def of(
        cls, lora_a: NDArray[np.float32], lora_b: NDArray[np.float32], target: Target
    ) -> "PackedLoRA":
        width = _TILE_VECTORS * target.lanes
        lora_a = _padded(lora_a, _TILE_VECTORS, target.lanes)
        panels = _padded(lora_b, width, _TILE_VECTORS).reshape(-1, width, len(lora_a))
        return cls(lora_a, np.ascontiguousarray(panels.transpose(0, 2, 1)))


class LoRAMapping:
    """Tells the kernels which rows have which adapter."""

    def __init__(self) -> None:
        self.table = np.zeros((MAX_ROWS, _TILE_FIELDS), np.int64)
        self.adapters = np.zeros(MAX_ROWS, np.int64)
        self.scales = np.zeros(MAX_ROWS, np.float32)

    def update(self, adapters: NDArray[np.int64], scales: NDArray[np.float32]) -> None:
        """A row's adapter is an index into the lists given to `apply_lora`, or -1."""
        self.adapters[: len(adapters)] = adapters
        order = np.argsort(adapters, kind="stable")
        adapters, indices = adapters[order], np.arange(len(order))
        done = indices - np.searchsorted(adapters, adapters, "left")
        left = np.searchsorted(adapters, adapters, "right") - indices
        # Only the first entry of a tile has a count.
        counts = np.minimum(left, _TILE_ROWS) * (done % _TILE_ROWS == 0) * (adapters >= 0)
        self.table[: len(order)] = np.stack([order, adapters, counts], axis=1)
        self.scales[: len(order)] = scales


def scratch_width(layers: Sequence[Sequence[PackedLoRA | None]]) -> int:
    return sum(_ranks(layers))


def apply_lora(
    tiles: LoRAMapping,
    inputs: LinearInput,
    layers: Sequence[Sequence[PackedLoRA | None]],
    columns: Sequence[int],
    scratch: NDArray[np.float32],
    out: NDArray[np.float32],
) -> list[KernelCall]:
    """Each layer lists every adapter's weights or None. The layers' outputs are concatenated."""
    target, ranks = inputs.target, _ranks(layers)
    in_features, width = round_up(inputs.in_features, target.lanes), _TILE_VECTORS * target.lanes
    if (
        inputs.form != "float32"
        or out.shape != (MAX_ROWS, sum(columns))
        or scratch.shape[1] < sum(ranks)
        or any(
            (each.lora_a.shape[1], *each.lora_b.shape[::2])
            != (in_features, -(-count // width), width)
            for layer, count in zip(layers, columns, strict=True)
            for each in filter(None, layer)
        )
    ):
        raise ValueError("the inputs, weights and outputs of an adapter do not fit together")
    entries = np.array([[_entry(each) for each in layer] for layer in layers], np.int64)
    shrink_parts: list[tuple[int, ...]] = []
    expand_parts: list[tuple[int, ...]] = []
    for index, (rank, count) in enumerate(zip(ranks, columns, strict=True)):
        layer, left = (address(entries[index]), sum(ranks[:index])), sum(columns[:index])
        shrink_parts += [(*layer, first) for first in range(0, rank, _TILE_VECTORS)]
        expand_parts += [
            (*layer, first, min(first + _COLUMNS_PER_TASK, count), left)
            for first in range(0, count if rank else 0, _COLUMNS_PER_TASK)
        ]
    return [
        kernel(
            target,
            parts=len(parts),
            rows_per_task=_ROWS_PER_TASK,
            keep=(layers, entries),
            table=np.array(parts, np.int64),
            tiles=tiles.table,
            scales=tiles.scales,
            in_features=in_features,
            source=source,
            source_stride=stride(source),
            out=destination,
            out_stride=stride(destination),
        )
        for kernel, parts, source, destination in (
            (_shrink, shrink_parts, inputs.rows, scratch),
            (_expand, expand_parts, scratch, out),
        )
    ]


def _padded(matrix: NDArray[np.float32], *multiples: int) -> NDArray[np.float32]:
    missing = [
        (0, -size % multiple) for size, multiple in zip(matrix.shape, multiples, strict=True)
    ]
    return np.ascontiguousarray(np.pad(matrix, missing) if np.any(missing) else matrix)


def _ranks(layers: Sequence[Sequence[PackedLoRA | None]]) -> list[int]:
    return [max(len(each.lora_a) if each else 0 for each in layer) for layer in layers]


def _entry(each: PackedLoRA | None) -> tuple[int, int, int]:
    return (address(each.lora_a), address(each.lora_b), len(each.lora_a)) if each else (0, 0, 0)


def _each_tile(
    task: KernelTask, tiles: Pointer, layer: Value, min_rank: Value | int
) -> Iterator[tuple[Pointer, list[Value]]]:
    """Yields the adapter's entry for the layer, and the tile's rows."""
    for index in loop(task.first, task.end):
        tile = tiles + index * _TILE_FIELDS
        for count in specialized(tile[_COUNT], _TILE_ROWS):
            entry = Pointer.at(layer, tiles.element) + tile[_ADAPTER] * _ENTRY_FIELDS
            with when(entry[_RANK] > min_rank):
                yield entry, [tile[i * _TILE_FIELDS + _ROW] for i in range(count)]


@Kernel
def _shrink(
    task: KernelTask,
    *,
    table: IntPtr,
    tiles: IntPtr,
    scales: FloatPtr,
    in_features: Int,
    source: FloatPtr,
    source_stride: Int,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    """A row of `table` is a layer's entries, its offset in `out`, and the part's first rank."""
    lanes = task.target.lanes
    layer, offset, first = (table[task.part * 3 + field] for field in range(3))
    for entry, rows in _each_tile(task, tiles, layer, first):
        lora_a = Pointer.at(entry[_LORA_A], F32) + first * in_features
        sums = [[Variable(zeros(lanes)) for _ in range(_TILE_VECTORS)] for _ in rows]
        for k in loop(0, in_features, lanes):
            inputs = [(source + row * source_stride + k).load(lanes) for row in rows]
            for j in range(_TILE_VECTORS):
                # The next task's weights, which follow these.
                vector.prefetch(lora_a + (_TILE_VECTORS + j) * in_features + k)
                weights = (lora_a + j * in_features + k).load(lanes)
                for x, row_sums in zip(inputs, sums, strict=True):
                    row_sums[j].value = fma(x, weights, row_sums[j].value)
        for row, row_sums in zip(rows, sums, strict=True):
            total = vector.sum_each([each.value for each in row_sums])
            (out + row * out_stride + offset + first).store(total * scales[row])


@Kernel
def _expand(
    task: KernelTask,
    *,
    table: IntPtr,
    tiles: IntPtr,
    source: FloatPtr,
    source_stride: Int,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    """A row of `table` is as in `_shrink`, but with a range of columns and the layer's first."""
    width = _TILE_VECTORS * task.target.lanes
    layer, offset, first, end, left = (table[task.part * 5 + field] for field in range(5))
    for entry, rows in _each_tile(task, tiles, layer, 0):
        rank = entry[_RANK]
        for column in loop(first, end, width):
            panel = Pointer.at(entry[_LORA_B], F32) + column * rank
            sums = [Variable(zeros(width)) for _ in rows]
            for k in loop(0, rank):
                weights = (panel + k * width).load(width)
                for row, total in zip(rows, sums, strict=True):
                    x = source[row * source_stride + offset + k]
                    total.value = fma(x, weights, total.value)
            for row, total in zip(rows, sums, strict=True):
                destination = out + row * out_stride + left + column
                result = destination.load(width) + total.value
                vector.store_first(destination, result, minimum(end - column, width))
