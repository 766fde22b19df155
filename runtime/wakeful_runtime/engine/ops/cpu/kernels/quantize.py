"""Quantizes weights to the formats of `rotated` a slice at a time, so as to hold little of them."""

import mmap
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I8,
    I32,
    Pointer,
    Value,
    Variable,
    bits,
    constant,
    loop,
    select,
)
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    BytePtr,
    Int,
    Kernel,
    KernelTask,
    address,
    round_up,
)
from wakeful_runtime.engine.ops.cpu.kernels.matrix import (
    Matrix,
    format_of,
    pad_rows,
)
from wakeful_runtime.engine.ops.cpu.kernels.rotated import (
    CUBIC,
    LINEAR,
    QUADS,
    ROTATED_BITS,
    ROTATED_GROUP,
    level_value,
    register_at,
    rotate,
    rotated_layout,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma, maximum, minimum, zeros

_SLICE_BYTES = 4 << 20
_HUGE_PAGE = 2 << 20
_CHUNK_BYTES = 256 << 20
# Where a group's largest weight is tried, as a multiple of the lowest level's value.
_STRETCHES = (0.93, 0.99, 1.05, 1.11)


class Quantizer:
    def __init__(self, pool: ThreadPool, release: Callable[[NDArray[Any]], None]) -> None:
        """`release` is given each slice of the original once it has been read."""
        self._pool = pool
        self._release = release
        self._free = np.empty(0, np.uint8)

    def __call__(self, stored: NDArray[Any], format_: str) -> Matrix:
        target = self._pool.target
        (columns, in_features), lanes = stored.shape, target.lanes
        layout, groups = rotated_layout(format_, lanes), -(-in_features // ROTATED_GROUP)
        _, panel = target.rotated_tile
        memory = self.allocate(round_up(columns, panel) // lanes * groups * layout.itemsize)
        data = memory.view(layout).reshape(-1, groups)
        step = round_up(max(1, _SLICE_BYTES // stored[0].nbytes), panel)
        for first in range(0, columns, step):
            source = pad_rows(stored[first : first + step], ROTATED_GROUP)
            call = _quantize(
                target,
                format_of(stored),
                format_,
                parts=-(-len(source) // lanes),
                source=source,
                columns=len(source),
                groups=groups,
                packed=data[first // lanes :],
            )
            self._pool.run(Program([call]), 1)
            self._release(stored[first : first + step])
        return Matrix(format_, columns, in_features, data)

    def allocate(self, size: int) -> NDArray[np.uint8]:
        """Allocates from large chunks, so that small matrices too are on huge pages."""
        if size > len(self._free):
            length = max(size, _CHUNK_BYTES) + _HUGE_PAGE
            chunk = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
            with suppress(AttributeError, OSError):
                chunk.madvise(mmap.MADV_HUGEPAGE)
            whole = np.frombuffer(chunk, np.uint8)
            self._free = whole[-address(whole) % _HUGE_PAGE :]
        taken, self._free = self._free[:size], self._free[round_up(size, vector.CACHE_LINE) :]
        return taken


@Kernel
def _quantize(
    task: KernelTask,
    source_format: str,
    format_: str,
    *,
    source: BytePtr,
    columns: Int,
    groups: Int,
    packed: BytePtr,
) -> None:
    """A part is a strip. Each group is transposed first, so that a lane works on one column."""
    target, lanes, size = task.target, task.target.lanes, ROTATED_GROUP
    stored = source.view(vector.STORED_AS[source_format])
    by_column, by_input = (Pointer.on_stack(F32, size * lanes) for _ in range(2))
    for group in loop(0, groups):
        for lane in loop(0, lanes):
            column = minimum(task.part * lanes + lane, columns - 1)
            start = stored + (column * groups + group) * size
            for line in range(0, size * bits(stored.element) // 8, vector.CACHE_LINE):
                vector.prefetch((start + 2 * size).view(I8) + line)
            weights = vector.widen(start.load(size), source_format, target)
            (by_column + lane * size).store(rotate(weights))
        for k in loop(0, size, lanes):
            square = [(by_column + k + lane * size).load(lanes) for lane in range(lanes)]
            for i, weights in enumerate(vector.transpose(square)):
                (by_input + (k + i) * lanes).store(weights)
        out = packed + (task.part * groups + group) * rotated_layout(format_, lanes).itemsize
        write = _write_bytes if format_ == "int8" else _write_levels
        write(format_, lambda k: (by_input + k * lanes).load(lanes), out, target)


_Weights = Callable[[Value], Value]
"""Loads the weight of one of a group's inputs, for each column."""


def _write_bytes(format_: str, weights: _Weights, out: Pointer, target: Target) -> None:
    # Rounding the scale to bfloat16 may shrink it by 2^-8, which still rounds to 127 at most.
    inverse = _inverse(_store_bfloat16(out, _extreme(weights, target) / 126.99, target))
    for quad in loop(0, QUADS):
        words = _pack_quad(lambda k: fma(weights(k), inverse, 128.0), quad)
        register_at(format_, target.lanes, out, "values", quad).store(words)


def _write_levels(format_: str, weights: _Weights, out: Pointer, target: Target) -> None:
    lanes, half = target.lanes, 2 ** ROTATED_BITS[format_] // 2
    inverse = _inverse(_store_bfloat16(out, _best_scale(weights, half, target), target))
    for first in loop(0, QUADS // 2, 4):
        fifth_bits = Variable(constant(0, I32, lanes))
        for pair in loop(first, first + 4):
            low, high = (
                _pack_quad(lambda k: _level(weights(k) * inverse, half) + half, 2 * pair + i)
                for i in range(2)
            )
            nibbles = low & 0x0F0F0F0F | (high & 0x0F0F0F0F) << 4
            register_at(format_, lanes, out, "values", pair).store(nibbles)
            fifth_bits.value = (
                fifth_bits.value >> 2 | (low & 0x10101010) << 2 | (high & 0x10101010) << 3
            )
        if format_ == "int5":
            register_at(format_, lanes, out, "fifth_bits", first >> 2).store(fifth_bits.value)


def _best_scale(weights: _Weights, half: int, target: Target) -> Value:
    """Rounds the weights in a few ways, fits a scale to each by least squares, and picks one."""
    unit = _inverse(_extreme(weights, target)) * level_value(-1)
    inverses = [unit * stretch ** (8 / half) for stretch in _STRETCHES]
    sums = [(Variable(zeros(target.lanes)), Variable(zeros(target.lanes))) for _ in inverses]
    for k in loop(0, ROTATED_GROUP):
        for inverse, (products, squares) in zip(inverses, sums, strict=True):
            level = _level(weights(k) * inverse, half)
            value = level * fma(level * level, CUBIC / half**3, LINEAR / half)
            products.value = fma(value, weights(k), products.value)
            squares.value = fma(value, value, squares.value)
    best = best_gain = zeros(target.lanes)
    for products, squares in sums:
        scale = products.value * _inverse(squares.value)
        # The squared error is the weights' own sum of squares, less this.
        gain = scale * products.value
        best, best_gain = select(gain > best_gain, scale, best), maximum(gain, best_gain)
    return best


def _level(value: Value, half: int) -> Value:
    """Returns the nearest level, from `-half` up to `half`, by a fit to `level_value`'s inverse."""
    positions = np.linspace(-1, 1, 64)
    powers = (level_value(positions)[:, None] / 128) ** [1, 3, 5]
    fitted, *_ = np.linalg.lstsq(powers, positions * half)
    first, third, fifth = (fitted / 128.0 ** np.array([1, 3, 5])).tolist()
    value = minimum(maximum(value, level_value(-1)), level_value(1 - 1 / half))
    square = value * value
    ratio = fma(fma(square, fifth, third), square, first)
    return fma(value, ratio, vector.ROUNDING_BIAS) - vector.ROUNDING_BIAS


def _extreme(weights: _Weights, target: Target) -> Value:
    """Returns the weight that is furthest from zero, with its sign."""
    low, high = Variable(zeros(target.lanes)), Variable(zeros(target.lanes))
    for k in loop(0, ROTATED_GROUP, 2):
        low.value = minimum(low.value, minimum(weights(k), weights(k + 1)))
        high.value = maximum(high.value, maximum(weights(k), weights(k + 1)))
    return select(low.value + high.value > 0, high.value, low.value)


def _pack_quad(numbers: _Weights, quad: Value) -> Value:
    """Rounds four successive numbers to the four bytes of each lane."""
    a, b, c, d = (vector.nearest_integer(numbers(4 * quad + i), I32) for i in range(4))
    return a | b << 8 | c << 16 | d << 24


def _store_bfloat16(out: Pointer, x: Value, target: Target) -> Value:
    """Returns what was stored, so that the weights are rounded against exactly that."""
    stored = vector.narrow(x, "bfloat16")
    out.store(stored)
    return vector.widen(stored, "bfloat16", target)


def _inverse(x: Value) -> Value:
    return select(vector.absolute(x) > 1e-30, 1.0 / x, 0.0)
