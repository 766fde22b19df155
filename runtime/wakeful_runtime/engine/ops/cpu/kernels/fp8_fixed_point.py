"""Writes E4M3 weights and their inputs as 16-bit integers, which VNNI multiplies twice as fast.

A weight becomes the nearest multiple of 1/32. That changes only those below 1/4, on a scale that
ends at 448. Each block of inputs has a scale of its own, which keeps the sum of their sizes small
enough that no sum of products overflows.
"""

from collections.abc import Callable

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I16,
    Pointer,
    Value,
    Variable,
    call,
    loop,
)
from wakeful_runtime.engine.ops.cpu.kernels.vector import maximum

WEIGHT_UNIT = 1 / 32

_BLOCK, _STEP = 128, 32
# E4M3's last code reads as 480 here. This leaves room for every input to be rounded up.
_MAX_INPUT_SUM = int(2**31 * WEIGHT_UNIT / 480) - _BLOCK
# The product of a mantissa and a power, over 2^15, is the weight. Subnormals come to zero.
_MANTISSAS = [(8 + index % 8) << 11 for index in range(32)]
_POWERS = [sign * (1 << exponent >> 1) for sign in (1, -1) for exponent in range(16)]


def e4m3_to_integers(codes: Value) -> Value:
    """Takes 32 codes."""
    words = codes.to(I16, signed=False)
    factors = vector.look_up_words(_MANTISSAS, words), vector.look_up_words(_POWERS, words >> 3)
    return call("llvm.x86.avx512.pmul.hr.sw.512", words.ir.type, *factors)


def input_scale(row: Pointer, in_features: Value, k: Value) -> Pointer:
    """Points to the scale of input `k`. The scales follow the row's integers."""
    return (row.view(I16) + _padded(in_features)).view(F32) + k // _BLOCK


def write_fp8_inputs(read: Callable[[Value], Value], row: Pointer, in_features: Value) -> None:
    floats = Pointer.on_stack(F32, _BLOCK)
    for start in loop(0, in_features, _BLOCK):
        length = vector.minimum(_padded(in_features) - start, _BLOCK)
        total, largest = Variable(vector.zeros(_STEP)), Variable(vector.zeros(_STEP) + 1e-20)
        for k in loop(0, length, _STEP):
            numbers = read(start + k)
            (floats + k).store(numbers)
            total.value += vector.absolute(numbers)
            largest.value = maximum(largest.value, vector.absolute(numbers))
        by_sum = vector.reduce(total.value) / _MAX_INPUT_SUM
        scale = maximum(by_sum, vector.reduce(largest.value, maximum) / 32767)
        input_scale(row, in_features, start).store(scale)
        for k in loop(0, length, _STEP):
            integers = vector.nearest_integer((floats + k).load(_STEP) * (1.0 / scale))
            (row.view(I16) + start + k).store(integers)


def _padded(in_features: Value) -> Value:
    return (in_features + 63) & -64
