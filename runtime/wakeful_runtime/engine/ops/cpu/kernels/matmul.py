"""Multiplies all input rows by one panel of weights: the inner loops of a linear layer.

A panel is a few dozen output columns. The rows go through it in tiles whose sums stay in registers.
"""

from collections.abc import Iterator
from dataclasses import dataclass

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
    bits,
    compiler_barrier,
    constant,
    loop,
    select,
    specialized,
)
from wakeful_runtime.engine.ops.cpu.kernels.inputs import input_form, integer_trailer
from wakeful_runtime.engine.ops.cpu.kernels.matrix import BITS, GROUP, format_of, group_layout
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import CACHE_LINE, fma, minimum, zeros

FLOAT_PANEL = 48
# This many inputs of a panel and of a tile's rows stay in the L2 cache.
_K_BLOCK = 2560
_PREFETCH_DISTANCE_BYTES = 1280


@dataclass(frozen=True, slots=True)
class Panel:
    target: Target
    format: str
    weights: Pointer
    columns: Value
    in_features: Value
    padded_features: Value
    """With the padding that the weights have."""
    rows: Value
    inputs: Pointer
    input_stride: Value
    sums: Pointer
    """Shaped (rows, panel width). The products are added to it."""


class _Prefetcher:
    """Prefetches a panel's worth of weights, spread evenly over the work on this panel.

    With one tile of rows it runs just ahead of the loads, which keeps the hardware prefetcher going
    too. With several, the panel is read once for each, and it fetches the next panel meanwhile.
    """

    def __init__(self, panel: Panel, size: Value, tile_rows: int, streams: int, step: int) -> None:
        """A step of the kernel reads `step` bytes from each of `streams` parts of the panel."""
        self.tiles = (panel.rows - 1) // tile_rows + 1
        lines = range(0, step, CACHE_LINE)
        self._offsets = [size // streams * n + line for n in range(streams) for line in lines]
        self._advance = (self.tiles + (step - 1)) // self.tiles
        self._next = Variable(
            panel.weights.address + select(self.tiles > 1, size, _PREFETCH_DISTANCE_BYTES)
        )

    def step(self) -> None:
        for offset in self._offsets:
            vector.prefetch(Pointer.at(self._next.value, I8) + offset)
        self._next.value += self._advance


def _row_tiles(panel: Panel, max_rows: int) -> Iterator[tuple[Value, list[Pointer]]]:
    """Yields each tile's first row, and a pointer to each of its rows of inputs."""
    for row in loop(0, panel.rows, max_rows):
        for count in specialized(minimum(panel.rows - row, max_rows), max_rows):
            yield row, [panel.inputs + (row + i) * panel.input_stride for i in range(count)]


def multiply_floats(panel: Panel) -> None:
    """Vectors run along the inputs, as a checkpoint's weights do, and are reduced at the end.

    A tile's columns are far apart, so that successive tiles read a few long sequential streams.
    Memory delivers those a quarter faster than it does neighbouring rows of the weights.
    """
    target, element = panel.target, vector.STORED_AS[panel.format]
    (tile_rows, streams), lanes, size = target.float_tile, target.lanes, bits(element) // 8
    spacing = FLOAT_PANEL // streams
    panel_bytes = panel.padded_features * (size * FLOAT_PANEL)
    prefetcher = _Prefetcher(panel, panel_bytes, tile_rows, streams, 2 * lanes * size)

    def tile(row: Value, inputs: list[Pointer], column: Value, start: Value) -> None:
        # Past the last column, the last is computed again, and the result is dropped.
        columns = (minimum(column + j * spacing, panel.columns - 1) for j in range(streams))
        weights = [panel.weights.view(element) + j * panel.padded_features for j in columns]
        sums = [[Variable(zeros(lanes)) for _ in weights] for _ in inputs]
        for k in loop(start, minimum(start + _K_BLOCK, panel.padded_features), 2 * lanes):
            prefetcher.step()
            _float_step(panel, inputs, weights, k, sums)
        for i, row_sums in enumerate(sums):
            total = panel.sums + (row + i) * FLOAT_PANEL + column * streams
            total.store(total.load(streams) + vector.sum_each([s.value for s in row_sums]))

    # Several tiles share each block of inputs while it is cached. One tile reads straight through.
    columns_per_pass = select(prefetcher.tiles > 1, constant(spacing), 1)
    for first in loop(0, spacing, columns_per_pass):
        for start in loop(0, panel.padded_features, _K_BLOCK):
            for row, inputs in _row_tiles(panel, tile_rows):
                for column in loop(first, first + columns_per_pass):
                    tile(row, inputs, column, start)
    in_order = [column % spacing * streams + column // spacing for column in range(FLOAT_PANEL)]
    for row in loop(0, panel.rows):
        total = panel.sums + row * FLOAT_PANEL
        total.store(total.load(FLOAT_PANEL).shuffle(in_order))


def _float_step(
    panel: Panel,
    inputs: list[Pointer],
    weights: list[Pointer],
    k: Value,
    sums: list[list[Variable]],
) -> None:
    target, lanes = panel.target, panel.target.lanes
    form = input_form(panel.format, target)
    if form == "bfloat16":
        stored = [(column + k).load(2 * lanes) for column in weights]
        for row, row_sums in zip(inputs, sums, strict=True):
            x = (row.view(I16) + k).load(2 * lanes)
            for w, total in zip(stored, row_sums, strict=True):
                total.value = vector.add_bfloat16_pairs(total.value, x, w, target)
        return
    for half in range(2):
        compiler_barrier()
        at = k + half * lanes
        if form == "split":
            wide = [vector.split_bfloat16((column + k).load(2 * lanes))[half] for column in weights]
        else:
            wide = [
                vector.widen((column + at).load(lanes), panel.format, target) for column in weights
            ]
        for row, row_sums in zip(inputs, sums, strict=True):
            x = (row + at).load(lanes)
            for w, total in zip(wide, row_sums, strict=True):
                total.value = fma(x, w, total.value)


def multiply_integers(panel: Panel) -> None:
    """Each lane is a column. Sums are exact integers within a group, and floats across groups."""
    target, size = panel.target, GROUP[panel.format]
    tile_rows, width = target.integer_tile
    layout, groups = group_layout(panel.format, width), panel.padded_features // size
    prefetcher = _Prefetcher(
        panel, groups * layout.itemsize, tile_rows, 1, layout.itemsize * 8 // size
    )
    stored_as = format_of(np.empty(0, layout["scales"].base))

    def header_field(header: Pointer, field: int) -> Value:
        stored = (header.view(vector.STORED_AS[stored_as]) + field * width).load(width)
        return vector.widen(stored, stored_as, target)

    for row, inputs in _row_tiles(panel, tile_rows):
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
