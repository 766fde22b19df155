"""Puts integer inputs in the order of a matrix that was quantized with act-order."""

import numpy as np

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.inputs import Inputs, integer_trailer
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    Call,
    Floats,
    Int,
    Ints,
    Kernel,
    Task,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.matrix import GROUP, Order
from wakeful_runtime.engine.ops.cpu.kernels.staging import F32, I16, I32, loop

SUMMED = GROUP["int4"]
"""How many inputs go into each sum in a row's trailer."""


def reorder(inputs: Inputs, order: Order) -> Call:
    padded = inputs.rows.shape[1]
    return _reorder(
        inputs.target,
        rows_per_task=4,
        source=inputs.rows,
        sources=np.append(order.sources, np.arange(inputs.depth, padded)),
        depth=inputs.depth,
        padded=padded,
        out=order.rows,
        row_stride=stride(inputs.rows),
    )


@Kernel
def _reorder(
    task: Task,
    *,
    source: Floats,
    sources: Ints,
    depth: Int,
    padded: Int,
    out: Floats,
    row_stride: Int,
) -> None:
    for row in loop(task.first, task.end):
        given, wanted = source + row * row_stride, out + row * row_stride
        for k in loop(0, padded):
            wanted.view(I16)[k] = given.view(I16)[sources[k]]
        scale, sums = integer_trailer(wanted, depth)
        scale[0] = integer_trailer(given, depth)[0][0]
        for k in loop(0, padded, SUMMED):
            sums[k // SUMMED] = vector.fold((wanted.view(I16) + k).load(SUMMED).to(I32)).to(F32)
