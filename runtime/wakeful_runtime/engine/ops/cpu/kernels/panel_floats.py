"""Multiplies a panel of floating-point weights, as they lie in the checkpoint."""

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.inputs import input_form
from wakeful_runtime.engine.ops.cpu.kernels.panel import Lookahead, Panel, row_tiles
from wakeful_runtime.engine.ops.cpu.kernels.staging import (
    I16,
    Pointer,
    Value,
    Variable,
    bits,
    constant,
    forget_loads,
    loop,
    select,
)
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma, minimum, zeros

FLOAT_PANEL = 48
# This much of a panel and of a tile's inputs stays in the second-level cache.
_FLOAT_DEPTH = 2560


def multiply_floats(panel: Panel) -> None:
    """Lanes run along the depth, as the weights do, and are added together at the end.

    A tile's columns are far apart, so that tile after tile reads a few long streams. Memory gives
    those a quarter faster than it gives neighbouring rows.
    """
    target, element = panel.target, vector.STORED_AS[panel.format]
    (tile_rows, streams), lanes, size = target.float_tile, target.lanes, bits(element) // 8
    apart = FLOAT_PANEL // streams
    panel_bytes = panel.stored_depth * (size * FLOAT_PANEL)
    ahead = Lookahead(panel, panel_bytes, tile_rows, streams, 2 * lanes * size)

    def tile(row: Value, inputs: list[Pointer], column: Value, start: Value) -> None:
        # Past the last column the last is done again, and the result is dropped.
        columns = (minimum(column + j * apart, panel.columns - 1) for j in range(streams))
        weights = [panel.weights.view(element) + j * panel.stored_depth for j in columns]
        sums = [[Variable(zeros(lanes)) for _ in weights] for _ in inputs]
        for k in loop(start, minimum(start + _FLOAT_DEPTH, panel.stored_depth), 2 * lanes):
            ahead.step()
            _float_step(panel, inputs, weights, k, sums)
        for i, row_sums in enumerate(sums):
            total = panel.sums + (row + i) * FLOAT_PANEL + column * streams
            total.store(total.load(streams) + vector.sum_each([s.value for s in row_sums]))

    # Many rows share each stretch of the depth. A single tile of them reads straight through.
    together = select(ahead.passes_self_test > 1, constant(apart), 1)
    for first in loop(0, apart, together):
        for start in loop(0, panel.stored_depth, _FLOAT_DEPTH):
            for row, inputs in row_tiles(panel, tile_rows):
                for column in loop(first, first + together):
                    tile(row, inputs, column, start)
    in_order = [column % apart * streams + column // apart for column in range(FLOAT_PANEL)]
    for row in loop(0, panel.rows):
        total = panel.sums + row * FLOAT_PANEL
        total.store(total.load(FLOAT_PANEL).pick(in_order))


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
        forget_loads()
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
