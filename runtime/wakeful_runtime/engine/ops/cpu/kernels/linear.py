"""Linear layers: `out = inputs @ weights.T + bias`.

A task is one panel of output columns, for all rows. Its weights come from memory once, and the
next panel's are fetched meanwhile, so one kernel serves both a single row, where memory is the
limit, and many, where arithmetic is. It is batch-invariant: a row's sums are added in the same
order whatever rows are beside it, so they never change its result, not even in the last bit.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I8,
    I16,
    I32,
    Pointer,
    either,
    loop,
)
from wakeful_runtime.engine.ops.cpu.kernels.inputs import (
    INTEGER_SUM_GROUP,
    LinearInput,
    input_form,
    integer_trailer,
)
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    MAX_ROWS,
    FloatPtr,
    Int,
    IntPtr,
    Kernel,
    KernelCall,
    KernelTask,
    address,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.matmul import (
    multiply,
    padded_features,
    panel_bytes,
    panel_width,
)
from wakeful_runtime.engine.ops.cpu.kernels.matrix import Matrix
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel
from wakeful_runtime.engine.ops.cpu.kernels.vector import minimum


def permuted_linear(
    inputs: LinearInput,
    matrices: Sequence[Matrix],
    out: NDArray[np.float32],
    *,
    bias: NDArray[np.float32] | None = None,
    accumulate: bool = False,
) -> list[KernelCall]:
    """As `linear`, but first permutes a copy of the inputs if the matrices have act-order."""
    calls = []
    if order := matrices[0].order:
        padded = inputs.rows.shape[1]
        permute = _permute(
            inputs.target,
            rows_per_task=4,
            source=inputs.rows,
            indices=np.append(order.indices, np.arange(inputs.in_features, padded)),
            in_features=inputs.in_features,
            padded=padded,
            out=order.rows,
            row_stride=stride(inputs.rows),
        )
        calls.append(permute)
        inputs = replace(inputs, rows=order.rows)
    return [*calls, linear(inputs, matrices, out, bias=bias, accumulate=accumulate)]


def linear(
    inputs: LinearInput,
    matrices: Sequence[Matrix],
    out: NDArray[np.float32],
    *,
    bias: NDArray[np.float32] | None = None,
    accumulate: bool = False,
) -> KernelCall:
    """Concatenates the outputs of several matrices, without copying their weights into one.

    `out` is (MAX_ROWS, the sum of their output features).
    """
    target, first = inputs.target, matrices[0]
    columns = sum(matrix.out_features for matrix in matrices)
    if (
        {(matrix.format, matrix.in_features) for matrix in matrices}
        != {(first.format, inputs.in_features)}
        or input_form(first.format, target) != inputs.form
        or any(m.order is not first.order for m in matrices)
        or (first.order and first.order.rows is not inputs.rows)
        or out.shape != (MAX_ROWS, columns)
        or (bias is not None and bias.shape != (columns,))
    ):
        raise ValueError("the inputs, weights and outputs of a linear layer do not fit together")
    width = panel_width(first.format, target)
    tables, offset = [], 0
    for matrix in matrices:
        table = _panel_table(matrix.out_features, width, panel_bytes(matrix, target))
        tables.append(table + np.array([address(matrix.data), offset, 0]))
        offset += matrix.out_features
    panels, padded_bias = np.concatenate(tables), np.zeros(columns + width, np.float32)
    if bias is not None:
        padded_bias[:columns] = bias
    return _matmul(
        target,
        first.format,
        parts=len(panels),
        keep=matrices,
        panels=panels,
        inputs=inputs.rows,
        input_stride=stride(inputs.rows),
        in_features=inputs.in_features,
        padded_features=padded_features(first),
        bias=padded_bias,
        accumulate=accumulate,
        out=out,
        out_stride=stride(out),
    )


@cache
def _panel_table(out_features: int, width: int, panel_bytes: int) -> NDArray[np.int64]:
    """For each panel: the offset of its weights, its first column, and the columns left."""
    starts = np.arange(0, out_features, width)
    return np.stack([starts // width * panel_bytes, starts, out_features - starts], axis=1)


@Kernel
def _matmul(
    task: KernelTask,
    format_: str,
    *,
    panels: IntPtr,
    inputs: FloatPtr,
    input_stride: Int,
    in_features: Int,
    padded_features: Int,
    bias: FloatPtr,
    accumulate: Int,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    """A row of `panels` is a panel's address, its first output column, and the columns left."""
    width = panel_width(format_, task.target)
    weights, column, remaining = (panels[task.part * 3 + field] for field in range(3))
    panel = Panel(
        target=task.target,
        format=format_,
        weights=Pointer.at(weights, I8),
        columns=minimum(remaining, width),
        in_features=in_features,
        padded_features=padded_features,
        rows=task.end,
        inputs=inputs,
        input_stride=input_stride,
        sums=Pointer.on_stack(F32, MAX_ROWS * width),
        output_row=lambda row: out + row * out_stride + column,
    )
    multiply(panel)
    nothing = Pointer.on_stack(F32, width)
    nothing.store(vector.zeros(width))
    for row in loop(0, panel.rows):
        destination = out + row * out_stride + column
        result = (panel.sums + row * width).load(width) + (bias + column).load(width)
        result += either(accumulate > 0, destination, nothing).load(width)
        vector.store_first(destination, result, panel.columns)


@Kernel
def _permute(
    task: KernelTask,
    *,
    source: FloatPtr,
    indices: IntPtr,
    in_features: Int,
    padded: Int,
    out: FloatPtr,
    row_stride: Int,
) -> None:
    """Permutes `int16` rows. The sums in a row's trailer are of its new groups."""
    size = INTEGER_SUM_GROUP
    for row in loop(task.first, task.end):
        original, permuted = source + row * row_stride, out + row * row_stride
        for k in loop(0, padded):
            permuted.view(I16)[k] = original.view(I16)[indices[k]]
        scale, sums = integer_trailer(permuted, in_features)
        scale[0] = integer_trailer(original, in_features)[0][0]
        for k in loop(0, padded, size):
            sums[k // size] = vector.reduce((permuted.view(I16) + k).load(size).to(I32)).to(F32)
