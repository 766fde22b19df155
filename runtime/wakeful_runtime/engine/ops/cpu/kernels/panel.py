"""A panel is a few dozen output columns of a matrix. This has what all inner loops over one share.

The rows go through a panel in tiles whose sums stay in registers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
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
    row_indices: Pointer | None = None
    """The row of `inputs` for each row of `sums`, if they are not simply the first ones."""
    output_row: Callable[[Value], Pointer] | None = None
    """Where the caller will write a row of `sums`, if that is to be prefetched."""

    def prefetch_outputs(self, first_row: Value, count: int, width: int) -> None:
        """Otherwise, with many rows, writing them would wait for one line after another."""
        if self.output_row:
            for row in range(count):
                for column in range(0, width, CACHE_LINE // 4):
                    vector.prefetch(self.output_row(first_row + row) + column)

    def input_row(self, row: Value) -> Pointer:
        index = row if self.row_indices is None else self.row_indices[row]
        return self.inputs + index * self.input_stride


class Prefetcher:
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


def row_tiles(panel: Panel, max_rows: int, start: int = 0) -> Iterator[tuple[Value, list[Pointer]]]:
    """Yields each tile's first row, and a pointer to each of its rows of inputs."""
    for row in loop(start, panel.rows, max_rows):
        for count in specialized(minimum(panel.rows - row, max_rows), max_rows):
            yield row, [panel.input_row(row + i) for i in range(count)]
