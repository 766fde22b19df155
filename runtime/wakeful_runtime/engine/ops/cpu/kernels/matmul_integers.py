"""The inner loop for integer weights and 16-bit inputs."""

import numpy as np

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I8,
    I16,
    I32,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
)
from wakeful_runtime.engine.ops.cpu.kernels.inputs import integer_trailer
from wakeful_runtime.engine.ops.cpu.kernels.matrix import BITS, GROUP, format_of, group_layout
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel, Prefetcher, row_tiles
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma


def multiply_integers(panel: Panel) -> None:
    """Each lane is a column. Sums are exact integers within a group, and floats across groups."""
    target, size = panel.target, GROUP[panel.format]
    tile_rows, width = target.integer_tile
    layout, groups = group_layout(panel.format, width), panel.padded_features // size
    prefetcher = Prefetcher(
        panel, groups * layout.itemsize, tile_rows, 1, layout.itemsize * 8 // size
    )
    stored_as = format_of(np.empty(0, layout["scales"].base))

    def header_field(header: Pointer, field: int) -> Value:
        stored = (header.view(vector.STORED_AS[stored_as]) + field * width).load(width)
        return vector.widen(stored, stored_as, target)

    for row, inputs in row_tiles(panel, tile_rows):
        totals = [panel.sums + (row + i) * width for i in range(len(inputs))]
        trailers = [integer_trailer(x, panel.in_features) for x in inputs]
        for group in loop(0, groups):
            header = panel.weights + group * layout.itemsize
            values = (header + (layout.itemsize - layout["values"].itemsize)).view(I16)
            sums = [[Variable(constant(0, I32, target.lanes)) for _ in range(2)] for _ in inputs]
            for k in loop(0, size, 8):
                prefetcher.step()
                starts = [x.view(I16) + group * size + k for x in inputs]
                _integer_step(panel, starts, values, k, sums)
            scales = header_field(header, 0)
            for total, row_sums, (_, input_sums) in zip(totals, sums, trailers, strict=True):
                exact = vector.join([s.value for s in row_sums])
                total.store(fma(exact.to(F32), scales, total.load(width)))
                if panel.format != "int8":
                    # The weights' offset multiplies the sum of the group's inputs.
                    count = size // GROUP["int4"]
                    input_sum = vector.reduce((input_sums + group * count).load(count))
                    total.store(fma(input_sum, header_field(header, 1), total.load(width)))
        for total, (scale, _) in zip(totals, trailers, strict=True):
            total.store(total.load(width) * scale[0])


def _integer_step(
    panel: Panel, inputs: list[Pointer], values: Pointer, k: Value, sums: list[list[Variable]]
) -> None:
    """Accumulates eight weights of each column, a pair at a time."""
    lanes, (_, width) = panel.target.lanes, panel.target.integer_tile
    for pair in range(4):
        if BITS[panel.format] == 8:
            start = values.view(I8) + (k + 2 * pair) * width
            halves = [(start + half * width).load(width).to(I16) for half in range(2)]
        else:
            start = values + (k >> 2) * width
            halves = [((start + half * width).load(width) >> 4 * pair) & 15 for half in range(2)]
        for row, row_sums in zip(inputs, sums, strict=True):
            x = row.view(I32)[pair].splat(lanes).view(I16)
            for w, total in zip(halves, row_sums, strict=True):
                total.value = vector.add_int16_pairs(total.value, x, w, panel.target)
