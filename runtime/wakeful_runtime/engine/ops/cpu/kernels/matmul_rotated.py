"""The inner loop for the formats of `rotated`. Each lane is a column.

Sums are exact integers within a group, and floats across groups. The first few rows unpack the
weights in registers, as they come from memory. If more rows follow, they also store them, a block
at a time, and the block stays in the L1 cache while the other tiles of rows pass over it.
"""

from collections.abc import Sequence

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I8,
    I16,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    select,
    specialized,
    when,
)
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel, row_tiles
from wakeful_runtime.engine.ops.cpu.kernels.rotated import (
    QUADS,
    ROTATED_GROUP,
    RotatedInputs,
    rotated_layout,
    unpack_quads,
)
from wakeful_runtime.engine.ops.cpu.kernels.vector import CACHE_LINE, fma, minimum

_BLOCK_GROUPS = 4
_FIRST_TILE_ROWS = 4
_STEPS = QUADS // 2


def multiply_rotated(panel: Panel) -> None:
    block = _Block(panel)
    for start in loop(0, block.groups, _BLOCK_GROUPS):
        block.begin(start)
        count = minimum(block.groups - start, _BLOCK_GROUPS)
        for rows in specialized(minimum(panel.rows, _FIRST_TILE_ROWS), _FIRST_TILE_ROWS):
            inputs = [panel.input_row(constant(row)) for row in range(rows)]
            for index in loop(0, count):
                block.unpack_and_multiply(inputs, index, keep=rows == _FIRST_TILE_ROWS)
        for row, inputs in row_tiles(panel, panel.target.rotated_tile[0], _FIRST_TILE_ROWS):
            with when(start.equals(0)):
                panel.prefetch_outputs(row, len(inputs), panel.target.rotated_tile[1])
            for index in loop(0, count):
                block.multiply(row, inputs, index)


class _Tile:
    """The sums of some rows over one group, with a register for each row and strip."""

    def __init__(self, panel: Panel, first_row: Value, rows: list[Pointer], group: Value) -> None:
        self._lanes, (_, self._width) = panel.target.lanes, panel.target.rotated_tile
        self._totals = (panel.sums + first_row * self._width).opaque()
        self.inputs = [RotatedInputs(panel.target, row, group) for row in rows]
        strips = range(self._width // self._lanes)
        self._sums = [[Variable(x.initial_sums()) for _ in strips] for x in self.inputs]

    def add(self, quad: Value, weights: Sequence[Value], first_strip: int = 0) -> None:
        for x, row_sums in zip(self.inputs, self._sums, strict=True):
            for w, total in zip(weights, row_sums[first_strip:], strict=False):
                total.value = x.add_products(total.value, w, quad)

    def finish(self, scales: Value) -> None:
        for row, (x, row_sums) in enumerate(zip(self.inputs, self._sums, strict=True)):
            products = x.scaled(vector.join([each.value for each in row_sums]))
            total = self._totals + row * self._width
            total.store(fma(products, scales, total.load(self._width)))


class _Block:
    """A few successive groups of a panel."""

    def __init__(self, panel: Panel) -> None:
        tile_rows, self._width = panel.target.rotated_tile
        self._panel, self._lanes = panel, panel.target.lanes
        self._strips = range(self._width // self._lanes)
        self.groups = panel.padded_features // ROTATED_GROUP
        self._group_bytes = rotated_layout(panel.format, self._lanes).itemsize
        self._strip_bytes = self.groups * self._group_bytes
        self._weights = Pointer.on_stack(I8, _BLOCK_GROUPS * ROTATED_GROUP * self._width)
        self._scales = Pointer.on_stack(F32, _BLOCK_GROUPS * self._width)
        # With several tiles, the next block is fetched at an even pace while they work on this one.
        tiles = (panel.rows + (2 * tile_rows - _FIRST_TILE_ROWS - 1)) // tile_rows
        # The lead is in whole groups, so that none is missed where one panel ends.
        lead = select(tiles > 1, constant(_BLOCK_GROUPS), 1)
        self._lead = minimum(lead, self.groups) * self._group_bytes
        self._pace = (tiles + (self._group_bytes // _STEPS - 1)) // tiles
        self._ahead = Variable(constant(0))

    def begin(self, start: Value) -> None:
        self._start = start
        self._ahead.value = start * self._group_bytes + self._lead

    def unpack_and_multiply(self, rows: list[Pointer], index: Value, *, keep: bool) -> None:
        panel, group = self._panel, self._start + index
        first = panel.weights + group * self._group_bytes
        packed = [(first + strip * self._strip_bytes).opaque() for strip in self._strips]
        tile, ahead = _Tile(panel, constant(0), rows, group), self._next_prefetch()
        for pair in loop(0, _STEPS):
            for line in range(0, self._group_bytes // _STEPS, CACHE_LINE):
                self._prefetch(ahead + pair * self._pace + line)
            for strip in self._strips:
                for i, w in enumerate(
                    unpack_quads(panel.format, panel.target, packed[strip], pair)
                ):
                    tile.add(2 * pair + i, [w], strip)
                    if keep:
                        self._unpacked(index, 2 * pair + i, strip).store(w)
        stored = (each.view(I16).load(self._lanes) for each in packed)
        scales = vector.join([vector.widen(each, "bfloat16", panel.target) for each in stored])
        if keep:
            (self._scales + index * self._width).store(scales)
        tile.finish(scales)

    def multiply(self, first_row: Value, rows: list[Pointer], index: Value) -> None:
        tile, ahead = (
            _Tile(self._panel, first_row, rows, self._start + index),
            self._next_prefetch(),
        )
        for x in tile.inputs:
            x.prefetch(_BLOCK_GROUPS)
        # With more than one quad in a step, LLVM loads too far ahead and spills the sums.
        for line in loop(0, self._pace * _STEPS, CACHE_LINE):
            self._prefetch(ahead + line)
        # With more than one quad in a step, LLVM loads too far ahead and spills the sums.
        for quad in loop(0, QUADS):
            pointers = (self._unpacked(index, quad, strip) for strip in self._strips)
            tile.add(quad, [each.load(4 * self._lanes) for each in pointers])
        tile.finish((self._scales + index * self._width).load(self._width))

    def _unpacked(self, index: Value, quad: Value, strip: int) -> Pointer:
        return self._weights + (index * QUADS + quad) * (4 * self._width) + 4 * self._lanes * strip

    def _next_prefetch(self) -> Pointer:
        """After a strip comes the same strip of the next panel."""
        ahead = self._ahead.value
        self._ahead.value += self._pace * _STEPS
        skipped = select(ahead < self._strip_bytes, 0, self._strip_bytes * (len(self._strips) - 1))
        return self._panel.weights + ahead + skipped

    def _prefetch(self, ahead: Pointer) -> None:
        for strip in self._strips:
            vector.prefetch(ahead + strip * self._strip_bytes)
