"""One task of a linear layer, and the walk over it that floats and integers share."""

from collections.abc import Iterator
from dataclasses import dataclass

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.staging import (
    I8,
    Pointer,
    Value,
    Variable,
    loop,
    select,
    specialized,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import CACHE_LINE, minimum

_NEAR_BYTES = 1280


@dataclass(frozen=True, slots=True)
class Panel:
    target: Target
    format: str
    weights: Pointer
    columns: Value
    depth: Value
    stored_depth: Value
    rows: Value
    inputs: Pointer
    input_stride: Value
    sums: Pointer
    """Shaped (rows, panel width)."""


class Lookahead:
    """Fetches a panel's worth of coming weights, spread evenly over the work on this one.

    If the panel is read once, that is just ahead of the reading, which keeps the processor's own
    prefetcher going too. If it is read once for each of several tiles, it is the next panel.
    """

    def __init__(self, panel: Panel, size: Value, tile_rows: int, streams: int, step: int) -> None:
        """A step of the kernel reads `step` bytes from each of `streams` equal parts of it."""
        self.passes_self_test = (panel.rows - 1) // tile_rows + 1
        lines = range(0, step, CACHE_LINE)
        self._offsets = [size // streams * n + line for n in range(streams) for line in lines]
        self._advance = (self.passes_self_test + (step - 1)) // self.passes_self_test
        self._next = Variable(
            panel.weights.address + select(self.passes_self_test > 1, size, _NEAR_BYTES)
        )

    def step(self) -> None:
        for offset in self._offsets:
            vector.prefetch(Pointer.at(self._next.value, I8) + offset)
        self._next.value += self._advance


def row_tiles(panel: Panel, most: int) -> Iterator[tuple[Value, list[Pointer]]]:
    """The first row of each tile, and the inputs of its rows."""
    for row in loop(0, panel.rows, most):
        for count in specialized(minimum(panel.rows - row, most), most):
            yield row, [panel.inputs + (row + i) * panel.input_stride for i in range(count)]
