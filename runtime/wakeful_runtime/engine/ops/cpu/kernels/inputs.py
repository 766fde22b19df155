"""Gets rows ready for a linear kernel: the norm or activation before it, then its input form.

| Form       | A row holds                                                             |
|------------|-------------------------------------------------------------------------|
| `float32`  | The numbers                                                             |
| `split`    | For each two vectors, the even numbers and then the odd ones            |
| `bfloat16` | The numbers, rounded                                                    |
| `int16`    | Integers; then, as floats, the sum of each int4 group and the row scale |

The form `accumulate` is for no linear kernel: it adds the numbers to the floats that a row holds.

Integer weights meet 16-bit inputs, not 8-bit ones. Without VNNI that is as quick, and one scale
serves a whole row, outliers and all.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    Call,
    Float,
    Floats,
    Int,
    Kernel,
    Task,
    buffer,
    round_up,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.matrix import GROUP
from wakeful_runtime.engine.ops.cpu.kernels.staging import (
    F32,
    I16,
    I32,
    Pointer,
    Value,
    Variable,
    loop,
    select,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.interface import Activation

_PADDING = 64
_STEP = GROUP["int4"]
_ROWS_PER_TASK = 4


def input_form(weight_format: str, target: Target) -> str:
    if weight_format in GROUP:
        return "int16"
    if weight_format == "bfloat16":
        return "bfloat16" if target.multiplies_bfloat16 else "split"
    return "float32"


def integer_trailer(row: Pointer, depth: Value) -> tuple[Pointer, Pointer]:
    """Where the scale and the group sums of an `int16` row are."""
    scale = (row.view(I16) + _padded(depth)).view(F32)
    return scale, scale + 1


@dataclass(frozen=True, slots=True)
class Inputs:
    """A buffer that the methods' calls fill, and a linear kernel reads."""

    target: Target
    form: str
    depth: int
    rows: NDArray[np.float32]

    @classmethod
    def for_weights(cls, weight_format: str, depth: int, target: Target) -> "Inputs":
        return cls(
            target, input_form(weight_format, target), depth, buffer(round_up(depth, _PADDING))
        )

    def copy(self, source: NDArray[np.float32]) -> Call:
        return self._call("copy", source, source, 0.0)

    def rms_norm(
        self, source: NDArray[np.float32], gains: NDArray[np.float32], epsilon: float
    ) -> Call:
        return self._call("rms_norm", source, np.pad(gains, (0, _PADDING)), epsilon)

    def gated(self, source: NDArray[np.float32], activation: Activation) -> Call:
        """Writes `activation(gate) * up`, where each row of `source` is `gate` and then `up`."""
        return self._call(activation, source, source, 0.0)

    def _call(
        self,
        operation: str,
        source: NDArray[np.float32],
        gains: NDArray[np.float32],
        epsilon: float,
    ) -> Call:
        return _prepare(
            self.target,
            operation,
            self.form,
            rows_per_task=_ROWS_PER_TASK,
            source=source,
            source_stride=stride(source),
            depth=self.depth,
            gains=gains,
            epsilon=epsilon,
            out=self.rows,
            out_stride=stride(self.rows),
        )


@Kernel
def _prepare(
    task: Task,
    operation: str,
    form: str,
    *,
    source: Floats,
    source_stride: Int,
    depth: Int,
    gains: Floats,
    epsilon: Float,
    out: Floats,
    out_stride: Int,
) -> None:
    for row in loop(task.first, task.end):
        read = _reader(operation, source + row * source_stride, depth, gains, epsilon)
        destination = out + row * out_stride
        if form == "int16":
            _write_integers(read, destination, depth)
            continue
        for k in loop(0, _padded(depth), _STEP):
            if form == "bfloat16":
                (destination.view(I16) + k).store(vector.narrow(read(k), "bfloat16"))
            elif form == "accumulate":
                (destination + k).store((destination + k).load(_STEP) + read(k))
            elif form == "split":
                pair = 2 * task.target.lanes
                order = sorted(range(_STEP), key=lambda lane: (lane // pair, lane % 2))
                (destination + k).store(read(k).pick(order))
            else:
                (destination + k).store(read(k))


def _reader(
    operation: str, row: Pointer, depth: Value, gains: Pointer, epsilon: Value
) -> Callable[[Value], Value]:
    """Gives the results from an index on, which are zero past the end of the row."""

    def load(start: Pointer, k: Value) -> Value:
        return select(vector.lane_numbers(_STEP, k) < depth.to(I32), (start + k).load(_STEP), 0.0)

    if operation == "copy":
        return lambda k: load(row, k)
    if operation in _ACTIVATIONS:
        return lambda k: _ACTIVATIONS[operation](load(row, k)) * load(row + depth, k)
    squares = Variable(vector.zeros(_STEP))
    for k in loop(0, depth, _STEP):
        squares.value = vector.fma(load(row, k), load(row, k), squares.value)
    factor = 1.0 / vector.sqrt(vector.fold(squares.value) / depth.to(F32) + epsilon)
    return lambda k: load(row, k) * factor * (gains + k).load(_STEP)


def _write_integers(read: Callable[[Value], Value], row: Pointer, depth: Value) -> None:
    # The floats are kept in the row itself. Each integer lands on floats that were already read.
    largest = Variable(vector.zeros(_STEP) + 1e-30)
    for k in loop(0, _padded(depth), _STEP):
        numbers = read(k)
        (row + k).store(numbers)
        largest.value = vector.maximum(largest.value, vector.absolute(numbers))
    unit = vector.fold(largest.value, vector.maximum) / 32767.0
    integers = row.view(I16)
    for k in loop(0, _padded(depth), _STEP):
        (integers + k).store(vector.nearest_integer((row + k).load(_STEP) * (1.0 / unit)))
    scale, sums = integer_trailer(row, depth)
    scale.store(unit)
    for k in loop(0, _padded(depth), _STEP):
        sums[k // _STEP] = vector.fold((integers + k).load(_STEP).to(I32)).to(F32)


def _silu(x: Value) -> Value:
    return x / (vector.exp(0.0 - x) + 1.0)


def _gelu_tanh(x: Value) -> Value:
    # (1 + tanh(y)) / 2 equals sigmoid(2y), which takes one exponential and loses no digits.
    return x / (vector.exp((x * x * 0.044715 + 1.0) * x * -math.sqrt(8 / math.pi)) + 1.0)


_ACTIVATIONS = {"silu": _silu, "gelu_pytorch_tanh": _gelu_tanh}


def _padded(depth: Value) -> Value:
    return (depth + (_PADDING - 1)) & -_PADDING
