"""Kernels that treat each number of a row by itself, or only move it.

A row's last vector may reach into its buffer's padding, where zeros stay zeros.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import Value, Variable, loop
from wakeful_runtime.engine.ops.cpu.kernels.inputs import ACTIVATIONS
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    Float,
    FloatPtr,
    Int,
    IntPtr,
    Kernel,
    KernelCall,
    KernelTask,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.interface import GateActivation

Floats = NDArray[np.float32]

_LANES = 16
_ROWS_PER_TASK = 16
# A single row of logits is worth sharing among the threads.
_COLUMNS_PER_TASK = 8192


def scale(target: Target, x: Floats, factor: float) -> KernelCall:
    return _with_constant(target, "scale", **_over(x), constant=factor)


def soft_cap(target: Target, x: Floats, cap: float) -> KernelCall:
    return _with_constant(target, "soft_cap", **_over(x), constant=cap)


def multiply(target: Target, x: Floats, y: Floats, activation: GateActivation | None) -> KernelCall:
    if y.shape[1] not in (1, x.shape[1]):
        raise ValueError(f"rows of {x.shape[1]} cannot be multiplied by rows of {y.shape[1]}")
    return _multiply(target, activation, y.shape[1] == 1, **_over(x), y=y, y_stride=stride(y))


def copy_columns(target: Target, x: Floats, ranges: Sequence[range], out: Floats) -> KernelCall:
    return _copy_columns(
        target,
        rows_per_task=_ROWS_PER_TASK,
        x=x,
        x_stride=stride(x),
        ranges=np.array([(each.start, len(each)) for each in ranges], np.int64),
        num_ranges=len(ranges),
        out=out,
        out_stride=stride(out),
    )


def _over(x: Floats) -> dict[str, Any]:
    """The arguments that divide the rows and columns of `x` among tasks."""
    parts = -(-x.shape[1] // _COLUMNS_PER_TASK)
    tasks = {"parts": parts, "rows_per_task": _ROWS_PER_TASK}
    return tasks | {"x": x, "x_stride": stride(x), "width": x.shape[1]}


def _vectors(task: KernelTask, width: Value) -> Iterator[tuple[Value, Value]]:
    """Yields the row and the first column of each vector in the task."""
    first = task.part * _COLUMNS_PER_TASK
    for row in loop(task.first, task.end):
        for column in loop(first, vector.minimum(first + _COLUMNS_PER_TASK, width), _LANES):
            yield row, column


@Kernel
def _with_constant(
    task: KernelTask, operation: str, *, x: FloatPtr, x_stride: Int, width: Int, constant: Float
) -> None:
    for row, column in _vectors(task, width):
        place = x + row * x_stride + column
        numbers = place.load(_LANES)
        if operation == "soft_cap":
            numbers = vector.tanh(numbers / constant)
        place.store(numbers * constant)


@Kernel
def _multiply(
    task: KernelTask,
    activation: GateActivation | None,
    is_one_wide: bool,
    *,
    x: FloatPtr,
    x_stride: Int,
    width: Int,
    y: FloatPtr,
    y_stride: Int,
) -> None:
    for row, column in _vectors(task, width):
        place, own = x + row * x_stride + column, y + row * y_stride
        factors = own[0].splat(_LANES) if is_one_wide else (own + column).load(_LANES)
        if activation == "sigmoid":
            factors = vector.sigmoid(factors)
        elif activation:
            factors = ACTIVATIONS[activation](factors)
        place.store(place.load(_LANES) * factors)


@Kernel
def _copy_columns(
    task: KernelTask,
    *,
    x: FloatPtr,
    x_stride: Int,
    ranges: IntPtr,
    num_ranges: Int,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    """A row of `ranges` is a first column and a width."""
    for row in loop(task.first, task.end):
        written = Variable(row * out_stride)
        for index in loop(0, num_ranges):
            source, width = x + row * x_stride + ranges[index * 2], ranges[index * 2 + 1]
            for column in loop(0, width, _LANES):
                numbers = (source + column).load(_LANES)
                vector.store_first(out + written.value + column, numbers, width - column)
            written.value += width
