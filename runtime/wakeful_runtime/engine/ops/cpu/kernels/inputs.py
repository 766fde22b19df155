"""Prepares a linear kernel's input: the norm or activation before it, fused with a conversion.

| Form          | A row holds                                                       |
|---------------|-------------------------------------------------------------------|
| `float32`     | The numbers                                                       |
| `split`       | For each two vectors, the even numbers and then the odd ones      |
| `bfloat16`    | The numbers, rounded                                              |
| `fixed_point` | Integers; then the scales of each block, as `fixed_point` says    |
| `fp8`         | Integers; then the scale of each 128, as `fp8_fixed_point` says   |
| `int16`       | Integers; then, as floats, the row's scale and the sum of each 32 |
| `rotated`     | Groups of integers, as `RotatedInputs` has them                   |

The form `accumulate` is for no linear kernel: it adds the numbers to the floats that a row holds.

A checkpoint's own integer weights are multiplied by 16-bit inputs. Those need no rotation, since
one scale serves a whole row, even one with outliers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I16,
    I32,
    Pointer,
    Value,
    Variable,
    loop,
    select,
)
from wakeful_runtime.engine.ops.cpu.kernels.fixed_point import write_fixed_point
from wakeful_runtime.engine.ops.cpu.kernels.fp8_fixed_point import write_fp8_inputs
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    MAX_ROWS,
    Float,
    FloatPtr,
    Int,
    Kernel,
    KernelCall,
    KernelTask,
    buffer,
    round_up,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.packed_matrix import is_packed, packed_format
from wakeful_runtime.engine.ops.cpu.kernels.rotated import (
    ROTATED_BITS,
    ROTATED_GROUP,
    RotatedInputs,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.interface import Activation

_PADDING = 64
INTEGER_SUM_GROUP = _STEP = 32
_ROWS_PER_TASK = 4


def input_form(weight_format: str, target: Target) -> str:
    if is_packed(weight_format):
        return packed_format(weight_format).inputs
    if weight_format in ROTATED_BITS:
        return "rotated"
    if weight_format == "bfloat16" and target.prefers_fixed_point:
        return "fixed_point"
    if weight_format == "bfloat16":
        return "bfloat16" if target.multiplies_bfloat16 else "split"
    return "float32"


def integer_trailer(row: Pointer, in_features: Value) -> tuple[Pointer, Pointer]:
    """Returns pointers to the scale and the group sums, which follow an `int16` row's integers."""
    scale = (row.view(I16) + _padded(in_features)).view(F32)
    return scale, scale + 1


@dataclass(frozen=True, slots=True)
class LinearInput:
    """A linear kernel's input buffer. Each method returns a kernel call that fills it."""

    target: Target
    form: str
    in_features: int
    rows: NDArray[np.float32]

    @classmethod
    def for_weights(
        cls, weight_format: str, in_features: int, target: Target, rows: int = MAX_ROWS
    ) -> "LinearInput":
        return cls(
            target,
            input_form(weight_format, target),
            in_features,
            buffer(round_up(in_features, _PADDING), rows),
        )

    def copy(self, source: NDArray[np.float32]) -> KernelCall:
        return self._call("copy", source, source, 0.0)

    def rms_norm(
        self, source: NDArray[np.float32], weight: NDArray[np.float32], eps: float
    ) -> KernelCall:
        return self._call(
            "rms_norm", source, np.append(weight, np.zeros(_PADDING, np.float32)), eps
        )

    def gated(self, source: NDArray[np.float32], activation: Activation) -> KernelCall:
        """Writes `activation(gate) * up`, where each row of `source` is `gate` and then `up`."""
        return self._call(activation, source, source, 0.0)

    def _call(
        self,
        operation: str,
        source: NDArray[np.float32],
        weight: NDArray[np.float32],
        eps: float,
    ) -> KernelCall:
        return _prepare(
            self.target,
            operation,
            self.form,
            rows_per_task=_ROWS_PER_TASK,
            source=source,
            source_stride=stride(source),
            in_features=self.in_features,
            weight=weight,
            eps=eps,
            out=self.rows,
            out_stride=stride(self.rows),
        )


@Kernel
def _prepare(
    task: KernelTask,
    operation: str,
    form: str,
    *,
    source: FloatPtr,
    source_stride: Int,
    in_features: Int,
    weight: FloatPtr,
    eps: Float,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    for row in loop(task.first, task.end):
        read = _fused_operation(operation, source + row * source_stride, in_features, weight, eps)
        write_row(task.target, form, read, out + row * out_stride, in_features)


def write_row(
    target: Target, form: str, read: Callable[[Value], Value], row: Pointer, in_features: Value
) -> None:
    """`read` computes a vector of the numbers from an index on, with zeros past the row's end."""
    if form == "rotated":
        for k in loop(0, in_features, ROTATED_GROUP):
            numbers = vector.join([read(k + i) for i in range(0, ROTATED_GROUP, _STEP)])
            RotatedInputs(target, row, k // ROTATED_GROUP).write(numbers)
        return
    if form == "fixed_point":
        write_fixed_point(read, row, in_features)
        return
    if form == "fp8":
        write_fp8_inputs(read, row, in_features)
        return
    if form == "int16":
        _write_integers(read, row, in_features)
        return
    for k in loop(0, _padded(in_features), _STEP):
        if form == "bfloat16":
            (row.view(I16) + k).store(vector.narrow(read(k), "bfloat16"))
        elif form == "accumulate":
            (row + k).store((row + k).load(_STEP) + read(k))
        elif form == "split":
            pair = 2 * target.lanes
            order = sorted(range(_STEP), key=lambda lane: (lane // pair, lane % 2))
            (row + k).store(read(k).shuffle(order))
        else:
            (row + k).store(read(k))


def load_within(row: Pointer, k: Value, length: Value) -> Value:
    """Loads a vector as `write_row` takes them, with zeros from `length` on."""
    return select(vector.lane_numbers(_STEP, k) < length.to(I32), (row + k).load(_STEP), 0.0)


def _fused_operation(
    operation: str, row: Pointer, in_features: Value, weight: Pointer, eps: Value
) -> Callable[[Value], Value]:
    """Returns a function that computes a vector of results at an index, zero past the row's end."""

    def load(start: Pointer, k: Value) -> Value:
        return load_within(start, k, in_features)

    if operation == "copy":
        return lambda k: load(row, k)
    if operation in ACTIVATIONS:
        return lambda k: ACTIVATIONS[operation](load(row, k)) * load(row + in_features, k)
    squares = Variable(vector.zeros(_STEP))
    for k in loop(0, in_features, _STEP):
        squares.value = vector.fma(load(row, k), load(row, k), squares.value)
    factor = 1.0 / vector.sqrt(vector.reduce(squares.value) / in_features.to(F32) + eps)
    return lambda k: load(row, k) * factor * (weight + k).load(_STEP)


def _write_integers(read: Callable[[Value], Value], row: Pointer, in_features: Value) -> None:
    # The floats are kept in the row itself. Each integer lands on floats that were already read.
    largest = Variable(vector.zeros(_STEP) + 1e-30)
    for k in loop(0, _padded(in_features), _STEP):
        numbers = read(k)
        (row + k).store(numbers)
        largest.value = vector.maximum(largest.value, vector.absolute(numbers))
    step_size = vector.reduce(largest.value, vector.maximum) / 32767.0
    integers = row.view(I16)
    for k in loop(0, _padded(in_features), _STEP):
        (integers + k).store(vector.nearest_integer((row + k).load(_STEP) * (1.0 / step_size)))
    scale, sums = integer_trailer(row, in_features)
    scale.store(step_size)
    for k in loop(0, _padded(in_features), _STEP):
        sums[k // _STEP] = vector.reduce((integers + k).load(_STEP).to(I32)).to(F32)


def _silu(x: Value) -> Value:
    return x / (vector.exp(0.0 - x) + 1.0)


def _gelu_tanh(x: Value) -> Value:
    # (1 + tanh(y)) / 2 equals sigmoid(2y), which takes one exponential and loses no digits.
    return x / (vector.exp((x * x * 0.044715 + 1.0) * x * -math.sqrt(8 / math.pi)) + 1.0)


ACTIVATIONS = {"silu": _silu, "gelu_pytorch_tanh": _gelu_tanh}


def _padded(in_features: Value) -> Value:
    return (in_features + (_PADDING - 1)) & -_PADDING
