"""The formats that `quantize` makes: integers, after a Hadamard rotation of each group of inputs.

Rotating a group of weights and a group of inputs alike leaves their dot product as it was, and
spreads any outlier over the whole group. Both then look normally distributed. So inputs lose little
in 8 bits, which doubles the rate of multiplying, and weights need one scale to a group, no offset,
and levels that are spaced for a bell curve.

A *strip* is as many output columns as a register has lanes, and is one run of memory. In it, four
neighbouring weights of a column, a *quad*, fill one lane. A panel is a few strips, because memory
delivers several sequential streams a quarter faster than one.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I8,
    I16,
    I32,
    Pointer,
    Value,
    constant,
    select,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target

ROTATED_BITS = {"int4": 4, "int5": 5, "int8": 8}
ROTATED_GROUP = 64
QUADS = ROTATED_GROUP // 4

# Without random signs, the rotation would gather a group's mean into one outlier.
_SIGNS = [1 - 2 * (0x9E3779B97F4A7C15 >> lane & 1) for lane in range(ROTATED_GROUP)]
# This curve gives normally distributed weights the least squared error.
_CURVATURE = 0.45
LINEAR, CUBIC = 128 / (1 + _CURVATURE), 128 * _CURVATURE / (1 + _CURVATURE)


def level_value(position: Any) -> Any:
    """The weight, in units of the scale, at a position from -1 to 1 among a format's levels."""
    return LINEAR * position + CUBIC * position**3


@cache
def level_table(format_: str) -> list[int]:
    """The weight that each level stands for, plus 128."""
    half = 2 ** ROTATED_BITS[format_] // 2
    return [round(level_value(level / half - 1)) + 128 for level in range(2 * half)]


@cache
def rotated_layout(format_: str, lanes: int) -> np.dtype[np.void]:
    """One group of each column of a strip, with bfloat16 scales.

    In 8 bits a byte is a weight plus 128. Otherwise it holds the levels of two successive quads,
    the first in its low half, or the fifth bits of eight.
    """
    bits = ROTATED_BITS[format_]
    fields = [
        ("scales", "u2", (lanes,)),
        ("values", "u1", (QUADS if bits == 8 else QUADS // 2, lanes, 4)),
        ("fifth_bits", "u1", (QUADS // 8 if bits == 5 else 0, lanes, 4)),
    ]
    return np.dtype(fields)


def register_at(format_: str, lanes: int, group: Pointer, name: str, index: Value) -> Pointer:
    """Points to one register's worth of bytes in a field of `rotated_layout`."""
    fields = rotated_layout(format_, lanes).fields
    assert fields
    return group + fields[name][1] + index * (4 * lanes)


def unpack_quads(format_: str, target: Target, group: Pointer, pair: Value) -> list[Value]:
    """Returns two successive quads of each column of a strip, as weights plus 128."""

    def load(name: str, index: Value) -> Value:
        return register_at(format_, target.lanes, group, name, index).load(4 * target.lanes)

    if format_ == "int8":
        return [load("values", 2 * pair + quad) for quad in range(2)]
    both, table, quads = load("values", pair), level_table(format_), []
    for quad, levels in enumerate((both & 15, (both.view(I16) >> 4).view(I8) & 15)):
        weights = vector.look_up(table[:16], levels, target)
        if format_ == "int5":
            bit = constant(0x01010101 << quad, I32) << (2 * (pair & 3)).to(I32)
            is_upper = load("fifth_bits", pair >> 2) & bit.splat(target.lanes).view(I8)
            upper = vector.look_up(table[16:], levels, target)
            weights = select(is_upper.not_equals(0), upper, weights)
        quads.append(weights)
    return quads


def rotate(group: Value) -> Value:
    group *= constant([sign / math.sqrt(ROTATED_GROUP) for sign in _SIGNS], F32)
    for bit in (1 << n for n in range(ROTATED_GROUP.bit_length() - 1)):
        signs = constant([-1 if lane & bit else 1 for lane in range(ROTATED_GROUP)], F32)
        group = vector.fma(group, signs, group.shuffle(lane ^ bit for lane in range(ROTATED_GROUP)))
    return group


def dequantize_rotated(
    format_: str, data: NDArray[Any], columns: NDArray[np.int64]
) -> NDArray[np.float32]:
    """Returns the weights of some columns with their padding, rotated back."""
    strip, lane = np.divmod(columns, data["scales"].shape[-1])
    values = data["values"][strip, :, :, lane]
    shape = (len(columns), data.shape[1], ROTATED_GROUP)
    if format_ != "int8":
        levels = np.concatenate([values & 15, values >> 4], axis=-1).reshape(shape)
        if format_ == "int5":
            fifth = np.unpackbits(data["fifth_bits"][strip, :, :, lane], 2, bitorder="little")
            levels |= fifth.reshape(shape) << 4
        values = np.array(level_table(format_), np.uint8)[levels]
    scales = (data["scales"][strip, :, lane].astype(np.uint32) << 16).view(np.float32)
    # These sums are of small integers, so they are exact in whatever order BLAS adds them.
    # Taken a group at a time, they are too few for it to start threads of its own.
    weights = (values.reshape(-1, 1, ROTATED_GROUP) - np.float32(128)) @ _inverse_rotation()
    return np.reshape(weights * scales.reshape(-1, 1, 1), (len(columns), shape[1] * ROTATED_GROUP))


@cache
def _inverse_rotation() -> NDArray[np.float32]:
    lanes = range(ROTATED_GROUP)
    hadamard = np.array([[(-1) ** (i & j).bit_count() for j in lanes] for i in lanes])
    return np.asarray(hadamard * _SIGNS / math.sqrt(ROTATED_GROUP), np.float32)


class RotatedInputs:
    """One group of a row in the input form `rotated`: three numbers, and then the integers.

    These are bytes where the processor multiplies bytes. Elsewhere they have 16 bits, and each quad
    has its even inputs first.
    """

    def __init__(self, target: Target, row: Pointer, group: Value) -> None:
        self._target = target
        self._words_per_quad = 1 if target.multiplies_bytes else 2
        self._size = 3 + QUADS * self._words_per_quad
        self._words = (row.view(I32) + group * self._size).opaque()

    def prefetch(self, groups_ahead: int) -> None:
        for word in range(0, self._size, vector.CACHE_LINE // 4):
            vector.prefetch(self._words + (groups_ahead * self._size + word))

    def write(self, numbers: Value) -> None:
        target, rotated = self._target, rotate(numbers)
        largest = vector.reduce(vector.absolute(rotated), vector.maximum)
        scale = vector.maximum(largest, 1e-30) * (1 / (127 if target.multiplies_bytes else 32760))
        # With its last bits clear, the scale's product with the bias is exact.
        scale = (scale.splat(1).view(I32) & -4).view(F32)[0]
        integers = vector.nearest_integer(rotated * (1.0 / scale), I32)
        excess = vector.reduce(integers) * target.unsigned_byte_offset
        self._words[0] = (vector.ROUNDING_BIAS_BITS if target.multiplies_bytes else 0) - excess
        self._words.view(F32)[1], self._words.view(F32)[2] = scale, scale * -vector.ROUNDING_BIAS
        if target.multiplies_bytes:
            (self._words + 3).store(integers.to(I8))
        else:
            order = (quad + i for quad in range(0, ROTATED_GROUP, 4) for i in (0, 2, 1, 3))
            (self._words + 3).store(integers.to(I16).shuffle(order))

    def initial_sums(self) -> Value:
        """What the sums of products start from. It cancels the 128 that each weight has.

        Sums of bytes are small enough to be added to the bits of `ROUNDING_BIAS`, and so need no
        conversion to a float.
        """
        return self._words[0].splat(self._target.lanes)

    def add_products(self, sums: Value, weights: Value, quad: Value) -> Value:
        target, words = self._target, self._words + 3 + quad * self._words_per_quad
        if target.multiplies_bytes:
            return vector.add_byte_quads(sums, weights, words[0].splat(sums.lanes).view(I8), target)
        for index, half in enumerate((weights.view(I16) & 255, weights.view(I16) >> 8)):
            inputs = words[index].splat(sums.lanes).view(I16)
            sums = vector.add_int16_pairs(sums, inputs, half, target)
        return sums

    def scaled(self, sums: Value) -> Value:
        """Converts the finished sums to floats, in the inputs' own units."""
        scale, scaled_bias = self._words.view(F32)[1], self._words.view(F32)[2]
        if self._target.multiplies_bytes:
            return vector.fma(sums.view(F32), scale, scaled_bias)
        return sums.to(F32) * scale
