"""The inner loop for bfloat16 weights that are multiplied as the integers of `fixed_point`.

The weights stay as the checkpoint has them, and a block of them is converted at each use. That
takes less time than memory needs to deliver it. Vectors run along the inputs, as in
`matmul_floats`, and a tile's columns are far apart for the same reason.
"""

from collections.abc import Iterator, Sequence
from functools import partial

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
# A row or two wait only for memory, which delivers more streams faster.
_WIDE_TILE_ROWS, _WIDE_TILE_COLUMNS = 2, 8
# The first rows are multiplied while the weights are converted, which takes registers too.
_FIRST_TILE_ROWS = 4
# Up to this many rows stay in the L2 cache whole, while each tile of columns passes over them.
_FEW_ROWS = 24
# The relative times of a block's passes: for its scales, to convert it, and for each later tile.
_SCALE_COST, _CONVERT_COST, _TILE_COST = 1, 2, 2


def multiply_fixed_point(panel: Panel) -> None:
    blocks = Blocks(panel.in_features)
    with when(panel.rows <= _WIDE_TILE_ROWS):
        _multiply_one_tile(panel, blocks)
    with when(panel.rows > _WIDE_TILE_ROWS):
        _multiply_tiles(panel, blocks)


def _multiply_one_tile(panel: Panel, blocks: Blocks) -> None:
    only = constant(0)
    for first in loop(0, FLOAT_PANEL // _WIDE_TILE_COLUMNS):
        for index in loop(0, blocks.count):
            block = _Block(panel, blocks, index, _WIDE_TILE_COLUMNS, first, constant(1))
            block.convert_and_multiply(only, range(1, _WIDE_TILE_ROWS + 1))
    sort_columns(panel, _WIDE_TILE_COLUMNS)


def _multiply_tiles(panel: Panel, blocks: Blocks) -> None:
    """With few rows, the converted weights stay in L1. With many, a tile of rows does."""
    tiles = FLOAT_PANEL // _TILE_COLUMNS
    tiles_per_pass = select(panel.rows > _FEW_ROWS, constant(tiles), 1)
    for first in loop(0, tiles, tiles_per_pass):
        for index in loop(0, blocks.count):
            block = _Block(panel, blocks, index, _TILE_COLUMNS, first, tiles_per_pass)
            for tile in loop(0, tiles_per_pass):
                block.convert_and_multiply(tile, range(_WIDE_TILE_ROWS + 1, _FIRST_TILE_ROWS + 1))
            for row, inputs in row_tiles(panel, _TILE_ROWS, _FIRST_TILE_ROWS):
                with when((first + index).equals(0)):
                    panel.prefetch_outputs(row, len(inputs), FLOAT_PANEL)
                for tile in loop(0, tiles_per_pass):
                    block.multiply(tile, row, inputs)
    sort_columns(panel, _TILE_COLUMNS)


class _Sums:
    """A register for each row and column of a tile, over one block."""

    def __init__(self, panel: Panel, inputs: list[Pointer], start: Value, columns: int) -> None:
        self._target = panel.target
        self._inputs = [(x.view(I16) + start).opaque() for x in inputs]
        self._sums = [[Variable(constant(0, I32, LANES)) for _ in range(columns)] for _ in inputs]

    def add(self, k: Value, weights: Sequence[Value]) -> None:
        for row, row_sums in zip(self._inputs, self._sums, strict=True):
            x = (row + k).load(STEP)
            for w, total in zip(weights, row_sums, strict=True):
                total.value = vector.add_int16_pairs(total.value, x, w, self._target)

    def finish(self, totals: Pointer, input_scales: list[Pointer], scales: Pointer) -> None:
        totals = totals.opaque()
        for i, (row_sums, row_scales) in enumerate(zip(self._sums, input_scales, strict=True)):
            products = [
                each.value.to(F32) * row_scales.load(LANES) * (scales + j * LANES).load(LANES)
                for j, each in enumerate(row_sums)
            ]
            total = totals + i * FLOAT_PANEL
            total.store(total.load(len(products)) + vector.sum_each(products))


class _Block:
    """One block of inputs of the `count` tiles of `columns` columns from `first` on."""

    def __init__(
        self, panel: Panel, blocks: Blocks, index: Value, columns: int, first: Value, count: Value
    ) -> None:
        self._panel, self._first = panel, first
        self._columns, self._spacing = columns, FLOAT_PANEL // columns
        start, length = self._start, self._length = blocks.extent(index)
        self._input_scales = partial(blocks.input_scales, index=index)
        self._integers = Pointer.on_stack(I16, FLOAT_PANEL * MAX_BLOCK)
        self._scales = Pointer.on_stack(F32, FLOAT_PANEL * LANES)
        # What follows is these columns' next block, the next tiles' first, or the next panel's.
        to_next_panel = constant(FLOAT_PANEL - self._spacing)
        skipped = count + select(first + count < self._spacing, 0, to_next_panel)
        is_last = start + length >= panel.padded_features
        self._to_next = select(is_last, skipped * panel.padded_features - start, length)
        # It is fetched at an even pace, in bytes for each step and unit of cost.
        later_tiles = (panel.rows + (_TILE_ROWS - _FIRST_TILE_ROWS - 1)) // _TILE_ROWS
        cost = later_tiles * _TILE_COST + (_SCALE_COST + _CONVERT_COST)
        self._pace = (cost + (2 * STEP - 1)) // cost

    def convert_and_multiply(self, tile: Value, row_counts: range) -> None:
        """Multiplies the first rows, which are compiled for each of `row_counts`."""
        panel = self._panel
        # Past the last column, the last is computed again, and the result is dropped.
        columns = (self._first + tile + j * self._spacing for j in range(self._columns))
        starts = (minimum(each, panel.columns - 1) * panel.padded_features for each in columns)
        weights = [(panel.weights.view(I16) + self._start + each).opaque() for each in starts]
        inverses = self._find_scales(tile, weights)
        for rows in row_counts:
            with when(minimum(panel.rows, row_counts[-1]).equals(rows)):
                inputs = [panel.input_row(constant(row)) for row in range(rows)]
                sums = _Sums(panel, inputs, self._start, self._columns)
                for k in self._steps(tile, constant(_SCALE_COST), _CONVERT_COST):
                    stored = ((column + k).load(STEP) for column in weights)
                    integers = list(map(weights_to_integers, stored, inverses))
                    sums.add(k, integers)
                    if rows == _FIRST_TILE_ROWS:
                        self._integers_of(tile, k).store(vector.join(integers))
                self._finish(sums, tile, constant(0), inputs)

    def multiply(self, tile: Value, row: Value, inputs: list[Pointer]) -> None:
        panel, sums = self._panel, _Sums(self._panel, inputs, self._start, self._columns)
        # Many rows do not stay in L2, so each tile of columns fetches half a row of the next ones.
        next_row = panel.input_row(minimum(row + _TILE_ROWS + (tile >> 1), panel.rows - 1))
        half = next_row.view(I8) + 2 * self._start + (tile & 1) * self._length
        ahead = either(panel.rows > _FEW_ROWS, half, self._integers).opaque()
        spent = row // _TILE_ROWS * _TILE_COST + (_SCALE_COST + _CONVERT_COST)
        for k in self._steps(tile, spent, _TILE_COST):
            vector.prefetch(ahead + k)
            sums.add(k, vector.split(self._integers_of(tile, k).load(self._columns * STEP), STEP))
        self._finish(sums, tile, row, inputs)

    def _finish(self, sums: _Sums, tile: Value, row: Value, inputs: list[Pointer]) -> None:
        totals = self._panel.sums + row * FLOAT_PANEL + (self._first + tile) * self._columns
        sums.finish(totals, list(map(self._input_scales, inputs)), self._scales_of(tile))

    def _find_scales(self, tile: Value, weights: list[Pointer]) -> Sequence[Value]:
        """Stores the columns' scales, and returns their inverses."""
        largest = [Variable(constant(0, I16, STEP)) for _ in weights]
        for k in self._steps(tile, constant(0), _SCALE_COST):
            for column, size in zip(weights, largest, strict=True):
                size.value = maximum(size.value, (column + k).load(STEP) & 0x7FFF)
        scales, inverses = zip(*(weight_scales(each.value) for each in largest), strict=True)
        self._scales_of(tile).store(vector.join(scales))
        return inverses

    def _steps(self, tile: Value, spent: Value, cost: int) -> Iterator[Value]:
        """Loops over the block, and prefetches this pass's share of the tile's next weights."""
        panel, unit = self._panel, self._length // STEP * self._pace
        following = (self._first + tile) * panel.padded_features + self._start + self._to_next
        first = panel.weights + 2 * following + spent * unit
        columns = [
            first + panel.padded_features * (2 * self._spacing * j) for j in range(self._columns)
        ]
        # With many rows a share is a few lines, which the loop would ask for over and over. They
        # are fetched before it, and its own prefetches are pointed at what is in L1.
        is_few = panel.rows <= _FEW_ROWS
        for at in loop(0, select(is_few, 0, unit * cost), vector.CACHE_LINE):
            for column in columns:
                vector.prefetch(column + at)
        columns = [either(is_few, column, self._scales).opaque() for column in columns]
        ahead = Variable(constant(0))
        for k in loop(0, self._length, STEP):
            for column in columns:
                vector.prefetch(column + ahead.value, into_l1=True)
            ahead.value += select(is_few, self._pace * cost, 0)
            yield k

    def _integers_of(self, tile: Value, k: Value) -> Pointer:
        return self._integers + (tile * self._length + k) * self._columns

    def _scales_of(self, tile: Value) -> Pointer:
        return self._scales + tile * (self._columns * LANES)
