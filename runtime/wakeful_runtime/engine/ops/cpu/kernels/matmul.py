"""Multiplies input rows by one panel of weights, with the inner loop that suits their format."""

from wakeful_runtime.engine.ops.cpu.kernels.dsl import loop
from wakeful_runtime.engine.ops.cpu.kernels.inputs import input_form
from wakeful_runtime.engine.ops.cpu.kernels.kernel import round_up
from wakeful_runtime.engine.ops.cpu.kernels.matmul_fixed_point import multiply_fixed_point
from wakeful_runtime.engine.ops.cpu.kernels.matmul_floats import FLOAT_PANEL, multiply_floats
from wakeful_runtime.engine.ops.cpu.kernels.matmul_rotated import multiply_rotated
from wakeful_runtime.engine.ops.cpu.kernels.matrix import STORAGE, Matrix
from wakeful_runtime.engine.ops.cpu.kernels.packed_matrix import is_packed, packed_format
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel
from wakeful_runtime.engine.ops.cpu.kernels.rotated import ROTATED_BITS, ROTATED_GROUP
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import zeros


def multiply(panel: Panel) -> None:
    """Fills `panel.sums`. Columns past `panel.columns` get numbers that mean nothing."""
    width = panel_width(panel.format, panel.target)
    for row in loop(0, panel.rows):
        (panel.sums + row * width).store(zeros(width))
    if input_form(panel.format, panel.target) == "fixed_point":
        multiply_fixed_point(panel)
    elif panel.format in STORAGE:
        multiply_floats(panel)
    elif is_packed(panel.format):
        from wakeful_runtime.engine.ops.cpu.kernels.matmul_packed import multiply_packed

        multiply_packed(panel)
    else:
        multiply_rotated(panel)


def panel_width(format_: str, target: Target) -> int:
    if is_packed(format_):
        return target.packed_tile[1]
    return FLOAT_PANEL if format_ in STORAGE else target.rotated_tile[1]


def panel_bytes(matrix: Matrix, target: Target) -> int:
    """The distance from one panel's weights to the next one's."""
    if matrix.format in ROTATED_BITS:
        return matrix.data.strides[0] * target.rotated_tile[1] // target.lanes
    rows = panel_width(matrix.format, target) if matrix.format in STORAGE else 1
    return matrix.data.strides[0] * rows


def padded_features(matrix: Matrix) -> int:
    if is_packed(matrix.format):
        return round_up(matrix.in_features, packed_format(matrix.format).group)
    return int(matrix.data.shape[1] * (ROTATED_GROUP if matrix.format in ROTATED_BITS else 1))
