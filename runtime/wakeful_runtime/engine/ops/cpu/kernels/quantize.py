"""Quantizes weights to int8 or int4 a slice at a time, so the original is never all resident."""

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
    I16,
    Pointer,
    Value,
    Variable,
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
    GROUP,
    Matrix,
    format_of,
    group_layout,
    pad_rows,
)
from wakeful_runtime.engine.ops.cpu.kernels.repack import pack_nibbles
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma, maximum, minimum, zeros

_SLICE_BYTES = 4 << 20
_HUGE_PAGE = 2 << 20
_CHUNK_BYTES = 256 << 20
_REFITS = 4


class Quantizer:
    def __init__(self, pool: ThreadPool, release: Callable[[NDArray[Any]], None]) -> None:
        """`release` is given each slice of the original once it has been read."""
        self._pool = pool
        self._release = release
        self._free = np.empty(0, np.uint8)

    def __call__(self, stored: NDArray[Any], format_: str) -> Matrix:
        target = self._pool.target
        (columns, in_features), (_, panel) = stored.shape, target.integer_tile
        layout, groups = group_layout(format_, panel), -(-in_features // GROUP[format_])
        memory = self.allocate(-(-columns // panel) * groups * layout.itemsize)
        data = memory.view(layout).reshape(-1, groups)
        step = round_up(max(1, _SLICE_BYTES // stored[0].nbytes), panel)
        for first in range(0, columns, step):
            source = pad_rows(stored[first : first + step], GROUP[format_])
            call = _quantize(
                target,
                format_of(stored),
                format_,
                parts=-(-len(source) // panel),
                source=source,
                columns=len(source),
                groups=groups,
                packed=data[first // panel :],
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
    """A part is a panel. Each group is transposed first, so that a lane works on one column."""
    (_, panel), size = task.target.integer_tile, GROUP[format_]
    stored = source.view(vector.STORED_AS[source_format])
    block = Pointer.on_stack(F32, size * panel)
    for group in loop(0, groups):
        for lane in loop(0, panel):
            column = minimum(task.part * panel + lane, columns - 1)
            weights = (stored + (column * groups + group) * size).load(size)
            weights = vector.widen(weights, source_format, task.target)
            for k in range(size):
                block[lane + k * panel] = weights[k]
        out = packed + (task.part * groups + group) * group_layout(format_, panel).itemsize
        write = _write_int8 if format_ == "int8" else _write_int4
        write(lambda k: (block + k * panel).load(panel), out.view(I16), panel, task.target)


def _write_int8(
    weights: Callable[[Value], Value], out: Pointer, panel: int, target: Target
) -> None:
    largest = Variable(zeros(panel))
    for k in loop(0, GROUP["int8"]):
        largest.value = maximum(largest.value, vector.absolute(weights(k)))
    # Rounding the scale to bfloat16 may shrink it by 2^-8, which still rounds to 127 at most.
    inverse = _inverse(_store_bfloat16(out, largest.value / 126.99, target))
    for k in loop(0, GROUP["int8"], 2):
        pair = (vector.nearest_integer(weights(k + i) * inverse) for i in range(2))
        ((out + panel).view(I8) + k * panel).store(vector.interleave(*pair).to(I8))


def _write_int4(
    weights: Callable[[Value], Value], out: Pointer, panel: int, target: Target
) -> None:
    size = GROUP["int4"]
    low, high, total = (Variable(zeros(panel) + start) for start in (np.inf, -np.inf, 0.0))
    for k in loop(0, size):
        low.value, high.value = minimum(low.value, weights(k)), maximum(high.value, weights(k))
        total.value += weights(k)
    scale, offset = Variable((high.value - low.value) / 15.0), Variable(low.value)

    def level(k: Value, inverse: Value) -> Value:
        return vector.nearest(minimum(maximum((weights(k) - offset.value) * inverse, 0.0), 15.0))

    # Alternately round to the levels, then fit scale and offset to that rounding by least squares.
    for _ in loop(0, _REFITS):
        inverse = _inverse(scale.value)
        levels, squares, products = (Variable(zeros(panel)) for _ in range(3))
        for k in loop(0, size):
            rounded = level(k, inverse)
            levels.value += rounded
            squares.value = fma(rounded, rounded, squares.value)
            products.value = fma(rounded, weights(k), products.value)
        variance = squares.value * size - levels.value * levels.value
        scale.value = (products.value * size - levels.value * total.value) * _inverse(variance)
        offset.value = (total.value - scale.value * levels.value) / size

    inverse = _inverse(_store_bfloat16(out, scale.value, target))
    offset.value = _store_bfloat16(out + panel, offset.value, target)
    for k in loop(0, size, 8):
        eight = [vector.nearest_integer(level(k + i, inverse)) for i in range(8)]
        (out + (k // 4 + 2) * panel).store(pack_nibbles(eight))


def _store_bfloat16(out: Pointer, x: Value, target: Target) -> Value:
    """Returns what was stored, so that the weights are rounded against exactly that."""
    stored = vector.narrow(x, "bfloat16")
    out.store(stored)
    return vector.widen(stored, "bfloat16", target)


def _inverse(x: Value) -> Value:
    return select(x > 1e-30, 1.0 / x, 0.0)
