"""The inner loop for floating-point weights, which stay as the checkpoint has them."""

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    I16,
    Pointer,
    Value,
    Variable,
    bits,
    compiler_barrier,
    constant,
    loop,
    select,
)
from wakeful_runtime.engine.ops.cpu.kernels.inputs import input_form
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel, Prefetcher, row_tiles
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma, minimum, zeros

FLOAT_PANEL = 48
# This many inputs of a panel and of a tile's rows stay in the L2 cache.
_K_BLOCK = 2560


def multiply_floats(panel: Panel) -> None:
    """Vectors run along the inputs, as a checkpoint's weights do, and are reduced at the end.

    A tile's columns are far apart, so that successive tiles read a few long sequential streams.
    Memory delivers those a quarter faster than it does neighbouring rows of the weights.
    """
    target, element = panel.target, vector.STORED_AS[panel.format]
    (tile_rows, streams), lanes, size = target.float_tile, target.lanes, bits(element) // 8
    spacing = FLOAT_PANEL // streams
    panel_bytes = panel.padded_features * (size * FLOAT_PANEL)
    prefetcher = Prefetcher(panel, panel_bytes, tile_rows, streams, 2 * lanes * size)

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
            for row, inputs in row_tiles(panel, tile_rows):
                for column in loop(first, first + columns_per_pass):
                    tile(row, inputs, column, start)
    sort_columns(panel, streams)


def sort_columns(panel: Panel, streams: int) -> None:
    """Puts the sums in the order of the columns. Until then, each tile's lie together."""
    spacing = FLOAT_PANEL // streams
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
