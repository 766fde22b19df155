"""Copies a matrix that a checkpoint stores with its inputs first. NumPy takes many times longer."""

from typing import Any

from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import loop
from wakeful_runtime.engine.ops.cpu.kernels.kernel import BytePtr, Int, Kernel, KernelTask
from wakeful_runtime.engine.ops.cpu.kernels.matrix import format_of
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool
from wakeful_runtime.engine.ops.cpu.kernels.vector import minimum

_TILE = 16
# A task reads whole cache lines.
_TILES_PER_TASK = 4


def copy_transposed(stored: NDArray[Any], out: NDArray[Any], pool: ThreadPool) -> None:
    """`stored` is the transpose of a contiguous matrix, and `out` is contiguous."""
    rows, columns = stored.shape
    if min(rows, columns) < _TILE:
        out[:] = stored
        return
    call = _transpose(
        pool.target,
        format_of(stored),
        parts=-(-rows // (_TILE * _TILES_PER_TASK)),
        source=stored,
        rows=rows,
        columns=columns,
        out=out,
    )
    pool.run(Program([call]), 1)


@Kernel
def _transpose(
    task: KernelTask, format_: str, *, source: BytePtr, rows: Int, columns: Int, out: BytePtr
) -> None:
    """At the edges a tile moves back, and copies some numbers a second time."""
    source, out = (each.view(vector.STORED_AS[format_]) for each in (source, out))
    for start in loop(0, columns, _TILE):
        column = minimum(start, columns - _TILE)
        for tile in loop(task.part * _TILES_PER_TASK, (task.part + 1) * _TILES_PER_TASK):
            row = minimum(tile * _TILE, rows - _TILE)
            loaded = [(source + (column + i) * rows + row).load(_TILE) for i in range(_TILE)]
            for i, numbers in enumerate(vector.transpose(loaded)):
                (out + (row + i) * columns + column).store(numbers)
