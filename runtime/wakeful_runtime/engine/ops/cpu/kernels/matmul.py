"""Multiplies input rows by one panel of weights, with the inner loop that suits their format."""

from wakeful_runtime.engine.ops.cpu.kernels.dsl import loop
from wakeful_runtime.engine.ops.cpu.kernels.matmul_floats import FLOAT_PANEL, multiply_floats
from wakeful_runtime.engine.ops.cpu.kernels.matmul_integers import multiply_integers
from wakeful_runtime.engine.ops.cpu.kernels.matrix import GROUP, STORAGE, Matrix
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import zeros


def multiply(panel: Panel) -> None:
    """Fills `panel.sums`. Columns past `panel.columns` get numbers that mean nothing."""
    width = panel_width(panel.format, panel.target)
    for row in loop(0, panel.rows):
        (panel.sums + row * width).store(zeros(width))
    if panel.format in STORAGE:
        multiply_floats(panel)
    else:
        multiply_integers(panel)


def panel_width(format_: str, target: Target) -> int:
    return FLOAT_PANEL if format_ in STORAGE else target.integer_tile[1]


def panel_bytes(matrix: Matrix, target: Target) -> int:
    """The distance from one panel's weights to the next one's."""
    rows = panel_width(matrix.format, target) if matrix.format in STORAGE else 1
    return matrix.data.strides[0] * rows


def padded_features(matrix: Matrix) -> int:
    return int(matrix.data.shape[1] * GROUP.get(matrix.format, 1))
