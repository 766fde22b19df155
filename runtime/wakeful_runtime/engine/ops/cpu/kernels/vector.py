"""Vector arithmetic for kernels. Each x86 instruction has a portable equivalent beside it."""

import math
from collections.abc import Callable, Sequence

from llvmlite import ir

from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F16,
    F32,
    I8,
    I16,
    I32,
    VOID,
    Operand,
    Pointer,
    Type,
    Value,
    builder,
    call,
    constant,
    loop,
    select,
    unify,
    vector_type,
    when,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target

CACHE_LINE = 64
STORED_AS = {"float32": F32, "float16": I16, "bfloat16": I16}

_FLOAT16_MAX = 65504.0
# Adding this leaves a float's nearest integer in the low bits of the sum.
ROUNDING_BIAS, ROUNDING_BIAS_BITS = 1.5 * 2**23, 0x4B400000
_LN2_HIGH = 355 / 512
_BYTE_SHUFFLES = (
    ("avx512bw", 64, "llvm.x86.avx512.pshuf.b.512"),
    ("avx2", 32, "llvm.x86.avx2.pshuf.b"),
    ("ssse3", 16, "llvm.x86.ssse3.pshuf.b.128"),
)


class _BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()


def _float_intrinsic(name: str, *operands: Operand) -> Value:
    values = unify(*operands)
    suffix = f"v{values[0].lanes}f32" if values[0].lanes else "f32"
    return call(f"llvm.{name}.{suffix}", values[0].ir.type, *values)


def fma(a: Operand, b: Operand, addend: Operand) -> Value:
    return _float_intrinsic("fmuladd", a, b, addend)


def sqrt(x: Value) -> Value:
    return _float_intrinsic("sqrt", x)


def absolute(x: Value) -> Value:
    return _float_intrinsic("fabs", x)


def minimum(a: Value, b: Operand) -> Value:
    return select(a > b, b, a)


def maximum(a: Value, b: Operand) -> Value:
    return select(a < b, b, a)


def zeros(lanes: int) -> Value:
    return constant(0, F32, lanes)


def nearest_integer(x: Value, element: Type = I16) -> Value:
    """The result must fit in the element, and in 22 bits."""
    return ((x + ROUNDING_BIAS).view(I32) - ROUNDING_BIAS_BITS).to(element)


def exp(x: Value) -> Value:
    """Accurate to float32's last digits. Below e^-80 it is 0, which avoids slow subnormals."""
    clamped = minimum(x, 88.0)
    shifted = fma(clamped, 1 / math.log(2), ROUNDING_BIAS)
    power = shifted - ROUNDING_BIAS
    rest = fma(power, _LN2_HIGH - math.log(2), fma(power, -_LN2_HIGH, clamped))
    series = constant(1 / math.factorial(6), F32)
    for order in reversed(range(6)):
        series = fma(series, rest, 1 / math.factorial(order))
    return select(x < -80.0, 0.0, series * ((shifted.view(I32) + 127) << 23).view(F32))


def sigmoid(x: Value) -> Value:
    return 1.0 / (exp(0.0 - x) + 1.0)


def tanh(x: Value) -> Value:
    return 1.0 - 2.0 / (exp(x + x) + 1.0)


def join(vectors: Sequence[Value]) -> Value:
    """Concatenates vectors of one width."""
    lanes = sum(vector.lanes for vector in vectors)
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    return vectors[0].shuffle(range(lanes))


def interleave(a: Value, b: Value) -> Value:
    return a.shuffle((lane // 2 + lane % 2 * a.lanes for lane in range(2 * a.lanes)), b)


def reduce(vector: Value, combine: Callable[[Value, Value], Value] = Value.__add__) -> Value:
    while vector.lanes > 1:
        half = vector.lanes // 2
        low, high = vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half))
        if vector.lanes % 2:
            return combine(reduce(combine(low, high), combine), vector[2 * half])
        vector = combine(low, high)
    return vector[0]


def sum_each(vectors: Sequence[Value]) -> Value:
    """Returns each vector's sum in one lane, with fewer shuffles than one reduction for each."""
    padding = (1 << (len(vectors) - 1).bit_length()) - len(vectors)
    joined, width = join([*vectors, *[vectors[-1]] * padding]), vectors[0].lanes
    while width > 1:
        half = width // 2
        low = [lane for lane in range(joined.lanes) if lane % width < half]
        joined, width = joined.shuffle(low) + joined.shuffle(lane + half for lane in low), half
    return joined.shuffle(range(len(vectors)))


def lane_numbers(lanes: int, start: Value) -> Value:
    return constant(range(lanes), I32) + start.to(I32)


def store_first(destination: Pointer, vector: Value, count: Value) -> None:
    """Stores only the first `count` lanes."""
    # A vector that crosses a branch is taken apart lane by lane, unless its width is a power of 2.
    step = vector.lanes & -vector.lanes
    parts = list(zip(range(0, vector.lanes, step), split(vector, step), strict=True))
    with when(count >= vector.lanes):
        for at, part in parts:
            (destination + at).store(part)
    with when(count < vector.lanes):
        spare = Pointer.on_stack(vector.element, vector.lanes)
        for at, part in parts:
            (spare + at).store(part)
        for lane in loop(0, count):
            destination[lane] = spare[lane]


def prefetch(address: Pointer, *, into_l1: bool = False) -> None:
    """Never faults, wherever it points."""
    read, locality, data = (constant(flag, I32) for flag in (0, 3 if into_l1 else 2, 1))
    call("llvm.prefetch.p0", VOID, address, read, locality, data)


def widen(stored: Value, format_: str, target: Target) -> Value:
    if format_ == "float32":
        return stored
    if format_ == "bfloat16":
        return (stored.to(I32, signed=False) << 16).view(F32)
    if target.converts_float16:
        return stored.view(F16).to(F32)
    # Sign, exponent and mantissa move to their places, and the product corrects the bias.
    return ((stored.to(I32) << 13) & 0x8FFFE000).view(F32) * 2.0**112


def narrow(x: Value, format_: str) -> Value:
    """From float32. Conversion to float16 saturates, and needs `Target.converts_float16`."""
    if format_ == "float32":
        return x
    if format_ == "float16":
        return maximum(minimum(x, _FLOAT16_MAX), -_FLOAT16_MAX).to(F16).view(I16)
    bits = x.view(I32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(I16)


def split_bfloat16(pairs: Value) -> tuple[Value, Value]:
    """Returns the even and the odd lanes as float32, at one instruction each."""
    words = pairs.view(I32)
    return (words << 16).view(F32), (words & 0xFFFF0000).view(F32)


def add_bfloat16_pairs(sums: Value, a: Value, b: Value, target: Target) -> Value:
    """Adds two neighbouring products to each lane."""
    if target.has("avx512bf16") and sums.lanes == 16:
        halves = (Value(builder().bitcast(x.ir, vector_type(_BFLOAT, 32))) for x in (a, b))
        return call("llvm.x86.avx512bf16.dpbf16ps.512", sums.ir.type, sums, *halves)
    for left, right in zip(split_bfloat16(a), split_bfloat16(b), strict=True):
        sums = fma(left, right, sums)
    return sums


def add_int16_pairs(sums: Value, a: Value, b: Value, target: Target) -> Value:
    """Adds two neighbouring products to each lane."""
    if target.has("avx512vnni") and sums.lanes == 16:
        return call("llvm.x86.avx512.vpdpwssd.512", sums.ir.type, sums, a, b)
    if target.has("avx512bw") and sums.lanes == 16:
        return sums + call("llvm.x86.avx512.pmaddw.d.512", sums.ir.type, a, b)
    if target.has("avx2") and sums.lanes == 8:
        return sums + call("llvm.x86.avx2.pmadd.wd", sums.ir.type, a, b)
    products = a.to(I32) * b.to(I32)
    return sums + (products.shuffle(range(0, a.lanes, 2)) + products.shuffle(range(1, a.lanes, 2)))


def add_byte_quads(sums: Value, unsigned: Value, signed: Value, target: Target) -> Value:
    """Adds four neighbouring products to each lane. See `Target.unsigned_byte_offset`."""
    if not target.unsigned_byte_offset:
        name = f"llvm.aarch64.neon.sdot.v{sums.lanes}i32.v{signed.lanes}i8"
        return call(name, sums.ir.type, sums, unsigned + -128, signed)
    if target.has("avx512vnni") or target.has("avxvnni"):
        name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.lanes}"
        return call(name, sums.ir.type, sums, unsigned, signed)
    products = unsigned.to(I32, signed=False) * signed.to(I32)
    for first in range(4):
        sums += products.shuffle(range(first, products.lanes, 4))
    return sums


def look_up(table: Sequence[int], indices: Value, target: Target) -> Value:
    """Replaces each byte of a register, which is below 16, with that entry of the table."""
    entries = constant(list(table) * (indices.lanes // 16), I8)
    if not target.is_x86:
        return call("llvm.aarch64.neon.tbl1.v16i8", entries.ir.type, entries, indices)
    for feature, lanes, name in _BYTE_SHUFFLES:
        if target.has(feature) and indices.lanes == lanes:
            return call(name, entries.ir.type, entries, indices)
    choices = [constant(entry, I8, indices.lanes) for entry in table]
    for bit in (1, 2, 4, 8):
        is_set = (indices & bit).not_equals(0)
        choices = [select(is_set, *pair) for pair in zip(choices[1::2], choices[::2], strict=True)]
    return choices[0]


def look_up_words(table: Sequence[int], indices: Value) -> Value:
    """For AVX-512 only. Replaces each of 32 words with the entry that its low five bits name."""
    return call("llvm.x86.avx512.permvar.hi.512", indices.ir.type, constant(table, I16), indices)


def transpose(rows: Sequence[Value]) -> Sequence[Value]:
    """Transposes a square whose side is a power of two."""
    half = len(rows) // 2
    for _ in range(half.bit_length()):
        zipped = (interleave(a, b) for a, b in zip(rows[:half], rows[half:], strict=True))
        rows = [part for both in zipped for part in split(both, 2 * half)]
    return rows


def split(vector: Value, lanes: int) -> list[Value]:
    return [vector.shuffle(range(at, at + lanes)) for at in range(0, vector.lanes, lanes)]
