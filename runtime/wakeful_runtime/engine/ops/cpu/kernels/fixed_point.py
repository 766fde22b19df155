"""Writes bfloat16 weights and their inputs as 16-bit integers, which VNNI multiplies twice as fast.

A row is cut into blocks, and a register holds 32 successive numbers of a block, two in each lane.
Each lane of a block has a scale of its own, so an outlier coarsens only a sixteenth of the block.
The scales keep the weights within 2^13 and the sum of the inputs' sizes within 2^18, so no sum of
products overflows. The weights' scale is a power of two, which leaves all but the smallest exact.
The error is about a tenth of what rounding the inputs to bfloat16 costs, as other processors do.
"""

from collections.abc import Callable

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import F32, I16, I32, Pointer, Value, Variable, loop
from wakeful_runtime.engine.ops.cpu.kernels.vector import ROUNDING_BIAS, fma, maximum, minimum

LANES, STEP = 16, 32
MAX_BLOCK = 1536
_WEIGHT_BITS = 13
# This leaves room for every input to be rounded up.
_MAX_INPUT_SUM = 2 ** (31 - _WEIGHT_BITS) - MAX_BLOCK // LANES
_EXPONENT_BIAS, _MIN_EXPONENT = 127, 64


class Blocks:
    """A row's blocks. They are of nearly equal size, so that none is short."""

    def __init__(self, in_features: Value) -> None:
        self.padded = (in_features + (STEP - 1)) & -STEP
        self.count = (self.padded + (MAX_BLOCK - 1)) // MAX_BLOCK
        self.size = ((self.padded - 1) // self.count + STEP) & -STEP

    def extent(self, index: Value) -> tuple[Value, Value]:
        """Returns a block's start and length."""
        start = index * self.size
        return start, minimum(self.padded - start, self.size)

    def input_scales(self, row: Pointer, index: Value) -> Pointer:
        """They follow the row's integers."""
        return (row.view(I16) + self.padded).view(F32) + index * LANES


def write_fixed_point(read: Callable[[Value], Value], row: Pointer, in_features: Value) -> None:
    blocks, floats = Blocks(in_features), Pointer.on_stack(F32, MAX_BLOCK)
    for index in loop(0, blocks.count):
        start, length = blocks.extent(index)
        total, largest = Variable(vector.zeros(STEP)), Variable(vector.zeros(STEP) + 1e-20)
        for k in loop(0, length, STEP):
            numbers = read(start + k)
            (floats + k).store(numbers)
            total.value += vector.absolute(numbers)
            largest.value = maximum(largest.value, vector.absolute(numbers))
        even, odd = _pairs(total.value)
        scales = maximum((even + odd) / _MAX_INPUT_SUM, maximum(*_pairs(largest.value)) / 32767)
        blocks.input_scales(row, index).store(scales)
        factors = vector.interleave(1.0 / scales, 1.0 / scales)
        for k in loop(0, length, STEP):
            integers = vector.nearest_integer((floats + k).load(STEP) * factors)
            (row.view(I16) + start + k).store(integers)


def weight_scales(largest: Value) -> tuple[Value, Value]:
    """Returns each lane's scale and its inverse, from the bits of its largest two sizes."""
    words = largest.view(I32)
    exponent = maximum(maximum(words >> 23, words >> 7 & 255), _MIN_EXPONENT) + (1 - _WEIGHT_BITS)
    return (exponent << 23).view(F32), (2 * _EXPONENT_BIAS - exponent << 23).view(F32).opaque()


def weights_to_integers(stored: Value, inverse_scales: Value) -> Value:
    halves = vector.split_bfloat16(stored)
    even, odd = (fma(half, inverse_scales, ROUNDING_BIAS).view(I32) for half in halves)
    return (even & 0xFFFF | (odd << 16).opaque()).view(I16)


def _pairs(numbers: Value) -> tuple[Value, Value]:
    return numbers.shuffle(range(0, STEP, 2)), numbers.shuffle(range(1, STEP, 2))
