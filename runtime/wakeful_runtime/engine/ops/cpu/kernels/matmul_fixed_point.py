"""The inner loop for bfloat16 weights that are multiplied as the integers of `fixed_point`.

The weights stay as the checkpoint has them, and a block of them is converted at each use. That
takes less time than memory needs to deliver it. Vectors run along the inputs, as in
`matmul_floats`, and a tile's columns are far apart for the same reason.
"""

from collections.abc import Iterator

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I16,
    I32,
    Pointer,
    Value,
    Variable,
    constant,
    either,
    loop,
    select,
    when,
)
from wakeful_runtime.engine.ops.cpu.kernels.fixed_point import (
    LANES,
    MAX_BLOCK,
    STEP,
    Blocks,
    weight_scales,
    weights_to_integers,
)
from wakeful_runtime.engine.ops.cpu.kernels.matmul_floats import FLOAT_PANEL, sort_columns
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel, row_tiles
from wakeful_runtime.engine.ops.cpu.kernels.vector import maximum, minimum

_TILE_ROWS, _TILE_COLUMNS = 6, 4
_SPACING = FLOAT_PANEL // _TILE_COLUMNS
# Up to this many rows stay in the L2 cache whole, while each tile of columns passes over them.
_FEW_ROWS = 24


def multiply_fixed_point(panel: Panel) -> None:
    """With few rows, the converted weights stay in L1. With many, a tile of rows does."""
    blocks = Blocks(panel.in_features)
    tiles_per_pass = select(panel.rows > _FEW_ROWS, constant(_SPACING), 1)
    for first in loop(0, _SPACING, tiles_per_pass):
        for index, start, length in blocks:
            block = _Block(panel, first, tiles_per_pass, start, length)
            for tile in loop(0, tiles_per_pass):
                block.convert(tile)
            for row, inputs in row_tiles(panel, _TILE_ROWS):
                with when((first + start).equals(0)):
                    panel.prefetch_outputs(row, len(inputs), FLOAT_PANEL)
                for tile in loop(0, tiles_per_pass):
                    block.multiply(
                        tile, row, inputs, [blocks.input_scales(x, index) for x in inputs]
                    )
    sort_columns(panel, _TILE_COLUMNS)


class _Block:
    """One block of inputs of the `count` tiles of columns from `first` on."""

    def __init__(
        self, panel: Panel, first: Value, count: Value, start: Value, length: Value
    ) -> None:
        self._panel, self._first, self._start, self._length = panel, first, start, length
        self._integers = Pointer.on_stack(I16, FLOAT_PANEL * MAX_BLOCK)
        self._scales = Pointer.on_stack(F32, FLOAT_PANEL * LANES)
        # What follows is these columns' next block, the next tiles' first, or the next panel's.
        skipped = count + select(first + count < _SPACING, constant(0), FLOAT_PANEL - _SPACING)
        is_last = start + length >= panel.padded_features
        self._to_next = select(is_last, skipped * panel.padded_features - start, length)
        # It is fetched at an even pace over the passes: two to convert, and one for each tile.
        passes = (panel.rows - 1) // _TILE_ROWS + 3
        self._pace = (passes + (2 * STEP - 1)) // passes

    def convert(self, tile: Value) -> None:
        panel = self._panel
        # Past the last column, the last is computed again, and the result is dropped.
        columns = (self._first + tile + j * _SPACING for j in range(_TILE_COLUMNS))
        starts = (minimum(each, panel.columns - 1) * panel.padded_features for each in columns)
        weights = [(panel.weights.view(I16) + self._start + each).opaque() for each in starts]
        largest = [Variable(constant(0, I16, STEP)) for _ in weights]
        for k in self._steps(tile, constant(0)):
            for column, size in zip(weights, largest, strict=True):
                size.value = maximum(size.value, (column + k).load(STEP) & 0x7FFF)
        scales, inverses = zip(*(weight_scales(each.value) for each in largest), strict=True)
        for j, scale in enumerate(scales):
            self._scales_of(tile, j).store(scale)
        for k in self._steps(tile, constant(1)):
            for j, (column, inverse) in enumerate(zip(weights, inverses, strict=True)):
                integers = weights_to_integers((column + k).load(STEP), inverse)
                self._integers_of(tile, j, k).store(integers)

    def multiply(
        self, tile: Value, row: Value, inputs: list[Pointer], scales: list[Pointer]
    ) -> None:
        panel, columns = self._panel, range(_TILE_COLUMNS)
        starts = [(x.view(I16) + self._start).opaque() for x in inputs]
        sums = [[Variable(constant(0, I32, LANES)) for _ in columns] for _ in inputs]
        for k in self._steps(tile, row // _TILE_ROWS + 2):
            weights = [self._integers_of(tile, j, k).load(STEP) for j in columns]
            for start, row_sums in zip(starts, sums, strict=True):
                x = (start + k).load(STEP)
                for w, total in zip(weights, row_sums, strict=True):
                    total.value = vector.add_int16_pairs(total.value, x, w, panel.target)
        totals = (panel.sums + row * FLOAT_PANEL + (self._first + tile) * _TILE_COLUMNS).opaque()
        for i, (row_sums, scale) in enumerate(zip(sums, scales, strict=True)):
            products = [
                each.value.to(F32) * scale.load(LANES) * self._scales_of(tile, j).load(LANES)
                for j, each in enumerate(row_sums)
            ]
            total = totals + i * FLOAT_PANEL
            total.store(total.load(_TILE_COLUMNS) + vector.sum_each(products))

    def _steps(self, tile: Value, passes_done: Value) -> Iterator[Value]:
        """Loops over the block, and prefetches this pass's share of the tile's next weights."""
        panel, share = self._panel, self._length // STEP * self._pace
        following = (self._first + tile) * panel.padded_features + self._start + self._to_next
        first = panel.weights + 2 * following + passes_done * share
        columns = [first + panel.padded_features * (2 * _SPACING * j) for j in range(_TILE_COLUMNS)]
        # With many rows a share is a few lines, which the loop would ask for over and over. They
        # are fetched before it, and its own prefetches are pointed at what is in L1.
        is_few = panel.rows <= _FEW_ROWS
        for at in loop(0, select(is_few, 0, share), vector.CACHE_LINE):
            for column in columns:
                vector.prefetch(column + at)
        columns = [either(is_few, column, self._scales).opaque() for column in columns]
        ahead = Variable(constant(0))
        for k in loop(0, self._length, STEP):
            for column in columns:
                vector.prefetch(column + ahead.value)
            ahead.value += select(is_few, self._pace, 0)
            yield k

    def _integers_of(self, tile: Value, column: int, k: Value) -> Pointer:
        return self._integers + (tile * self._length + k) * _TILE_COLUMNS + column * STEP

    def _scales_of(self, tile: Value, column: int) -> Pointer:
        return self._scales + (tile * _TILE_COLUMNS + column) * LANES
