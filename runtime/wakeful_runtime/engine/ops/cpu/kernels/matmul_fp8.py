"""The inner loop for E4M3 weights, with float32 inputs. Each lane is a column.

A few rows take each weight straight from memory, and widen it in a register. With more, a block of
weights is widened once, and all rows go through it while it is in the L1 cache. Both ways add the
same products in the same order, so a row's result does not depend on how many are beside it.
"""

from collections.abc import Callable
from functools import partial

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    Pointer,
    Value,
    Variable,
    loop,
    specialized,
    when,
)
from wakeful_runtime.engine.ops.cpu.kernels.matmul_packed import (
    E4M3_AS_FLOAT16,
    PackedPanel,
    PagePrefetcher,
    e4m3_as_float16,
)
from wakeful_runtime.engine.ops.cpu.kernels.packed_matrix import packed_format
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel, row_tiles
from wakeful_runtime.engine.ops.cpu.kernels.vector import CACHE_LINE, fma, zeros

_MAX_BLOCK = 64
_UNROLL = 4


def multiply_fp8(panel: Panel) -> None:
    target, format_ = panel.target, packed_format(panel.format)
    weights = PackedPanel(panel.weights, format_, target)
    width, block = weights.width, min(format_.group, _MAX_BLOCK)
    # A row's sums take four registers, the weights four more, and an input one.
    tile_rows = (target.registers - 5) // 4
    prefetcher = PagePrefetcher(panel, weights, tile_rows, _UNROLL)
    widened = Pointer.on_stack(F32, block * width)

    def read_codes(start: Value, k: Value) -> Value:
        codes = weights.field("codes", start // format_.group) + (start % format_.group + k) * width
        return vector.widen(e4m3_as_float16(codes.load(width)), "float16", target)

    def read_widened(k: Value) -> Value:
        return (widened + k * width).load(width)

    def tile(
        sums: Pointer, inputs: list[Pointer], start: Value, read: Callable[[Value], Value]
    ) -> None:
        products = [Variable(zeros(width)) for _ in inputs]
        for first in loop(0, block, _UNROLL):
            prefetcher.step()
            for k in (first + i for i in range(_UNROLL)):
                w = read(k)
                for x, total in zip(inputs, products, strict=True):
                    total.value = fma((x + start)[k], w, total.value)
        scales = weights.scales(start // format_.group) * E4M3_AS_FLOAT16
        for i, total in enumerate(products):
            (sums + i * width).store(fma(total.value, scales, (sums + i * width).load(width)))

    for count in specialized(panel.rows, tile_rows):
        inputs = [panel.input_row(panel.rows - count + i) for i in range(count)]
        for start in loop(0, panel.padded_features, block):
            tile(panel.sums, inputs, start, partial(read_codes, start))
    with when(panel.rows > tile_rows):
        for start in loop(0, panel.padded_features, block):
            for k in loop(0, block):
                (widened + k * width).store(read_codes(start, k))
            for row, inputs in row_tiles(panel, tile_rows):
                # The hardware does not foresee reads that are this short and this far apart.
                for x in inputs:
                    for line in range(0, block, CACHE_LINE // 4):
                        vector.prefetch(x + start + (block + line))
                tile(panel.sums + row * width, inputs, start, read_widened)
