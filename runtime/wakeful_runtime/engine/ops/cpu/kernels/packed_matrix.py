"""The layout in which the kernels read the matrices of a quantized checkpoint.

Codes, scales and zero points keep their values and their widths, so nothing is rounded and the
matrix is about as large as on the disk. Only their order changes: a panel is one run of memory, in
which each group of inputs has its scales and then its codes, with a lane for each column.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels.kernel import round_up
from wakeful_runtime.engine.ops.cpu.kernels.matrix import STORAGE, Matrix
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.packed import E4M3, E8M0, VALUES, PackedWeight, decode_scales

_PREFIX = "packed"
_SCALES: dict[str, Any] = STORAGE | {"e4m3": E4M3, "e8m0": E8M0}
_INPUT_PADDING = 64
# Integers need the sum of each group's inputs, and the inputs come with sums of 32.
_INTEGER_GROUPS, _FLOAT_GROUPS = (128, 64, 32), (128, 64, 32, 16)


class PackedFormat(NamedTuple):
    element: str
    group: int
    """How many weights of a column share a scale."""
    scale: str
    has_zeros: bool
    inputs: str
    """The form in which the inner loop takes its inputs."""

    @property
    def name(self) -> str:
        zeros = "zeros" if self.has_zeros else "symmetric"
        return f"{_PREFIX} {self.element} {self.group} {self.scale} {zeros} {self.inputs}"

    @property
    def bits(self) -> int:
        return 4 if self.element in ("uint4", "e2m1") else 8

    @property
    def inputs_per_word(self) -> int:
        """Two neighbouring integers of a column are multiplied by one instruction."""
        return 1 if self.inputs == "float32" else 2

    @property
    def has_factors(self) -> bool:
        return self.scale == "e4m3"


def is_packed(format_: str) -> bool:
    return format_.startswith(_PREFIX)


@cache
def packed_format(name: str) -> PackedFormat:
    _, element, group, scale, zeros, inputs = name.split()
    return PackedFormat(element, int(group), scale, zeros == "zeros", inputs)


def format_for(packed: PackedWeight, target: Target) -> PackedFormat | None:
    """Returns the format with the largest groups that fit within the weight's, if any does."""
    if packed.is_transposed:
        return None
    sizes = _INTEGER_GROUPS if "int" in packed.element else _FLOAT_GROUPS
    padded = round_up(len(packed.inputs), _INPUT_PADDING)
    size = packed.group_size([size for size in sizes if not padded % size])
    scale = next(name for name, dtype in _SCALES.items() if packed.scales.dtype == dtype)
    element = "int8" if packed.element == "uint8" else packed.element
    inputs = "int16" if element != "e4m3" else "fp8" if target.prefers_fixed_point else "float32"
    has_zeros = packed.read_zeros is not None
    return PackedFormat(element, size, scale, has_zeros, inputs) if size else None


@cache
def group_layout(format_: PackedFormat, width: int) -> np.dtype[np.void]:
    fields: list[Any] = [("scales", f"u{np.dtype(_SCALES[format_.scale]).itemsize}", (width,))]
    if format_.has_zeros:
        fields.append(("zeros", "i1", (width,)))
    if format_.bits == 8:
        count = format_.inputs_per_word
        return np.dtype([*fields, ("codes", "u1", (format_.group // count, width, count))])
    # A word holds four weights of a column, each two further along than the last.
    return np.dtype([*fields, ("codes", "u2", (format_.group // 8, width, 2))])


@cache
def panel_layout(format_: PackedFormat, width: int, in_features: int) -> np.dtype[np.void]:
    factors = [("factors", "f4", (width,))] if format_.has_factors else []
    count = -(-in_features // format_.group)
    return np.dtype([*factors, ("groups", group_layout(format_, width), (count,))])


@dataclass(frozen=True, slots=True)
class PackedMatrix(Matrix):
    """Its data has one `panel_layout` for each panel."""

    def dequantize_rows(self, columns: NDArray[np.int64]) -> NDArray[np.float32]:
        format_, groups = packed_format(self.format), self.data["groups"]
        panel, lane = np.divmod(columns, groups["scales"].shape[-1])
        codes = groups["codes"][panel, :, :, lane]
        if format_.bits == 4:
            codes = np.concatenate([(codes >> shift) & 15 for shift in (0, 4, 8, 12)], axis=-1)
        weights = VALUES[format_.element][codes.reshape(*codes.shape[:2], -1)]
        if format_.has_zeros:
            weights -= groups["zeros"][panel, :, lane, None]
        scales = decode_scales(groups["scales"][panel, :, lane].view(_SCALES[format_.scale]))
        if format_.has_factors:
            scales *= self.data["factors"][panel, lane, None]
        weights *= scales[..., None]
        flat: NDArray[np.float32] = weights.reshape(len(columns), -1)[:, : self.in_features]
        return flat[:, np.argsort(self.order.indices)] if self.order else flat
