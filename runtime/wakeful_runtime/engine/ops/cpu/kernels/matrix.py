"""Weight matrices as the kernels read them.

Floating-point weights stay row by row, as they lie in the checkpoint. `rotated` has the formats
that weights are quantized to while loading, and `packed_matrix` those of quantized checkpoints.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels.kernel import round_up
from wakeful_runtime.engine.ops.cpu.kernels.rotated import ROTATED_BITS, dequantize_rotated

STORAGE: dict[str, Any] = {"float32": np.float32, "float16": np.float16, "bfloat16": np.uint16}
_FORMATS = {np.dtype(storage): name for name, storage in STORAGE.items()}
FLOAT_STEP = 32


def to_float32(stored: NDArray[Any]) -> NDArray[np.float32]:
    """numpy has no bfloat16, so an array of uint16 stands for one."""
    if stored.dtype == np.uint16:
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float32)


def convert(stored: NDArray[Any], format_: str) -> NDArray[Any]:
    if stored.dtype == STORAGE[format_]:
        return stored
    if format_ != "bfloat16":
        return to_float32(stored).astype(format_, copy=False)
    bits = to_float32(stored).view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)


def format_of(stored: NDArray[Any]) -> str:
    return _FORMATS[stored.dtype]


def pad_rows(stored: NDArray[Any], multiple: int) -> NDArray[Any]:
    """Pads rows with zeros to a multiple. It copies only if it must, which is rare."""
    missing = round_up(stored.shape[1], multiple) - stored.shape[1]
    return np.ascontiguousarray(np.pad(stored, ((0, 0), (0, missing))) if missing else stored)


@dataclass(frozen=True, slots=True, eq=False)
class InputPermutation:
    """The order in which a matrix that was quantized with act-order takes its inputs."""

    indices: NDArray[np.int64]
    """For each place, the index of the input that goes there."""
    rows: NDArray[np.float32]
    """A buffer for the permuted inputs, which matrices of one input size may share."""


@dataclass(frozen=True, slots=True)
class Matrix:
    """A linear layer's weight, in floats or in a format of `rotated`."""

    format: str
    out_features: int
    in_features: int
    data: NDArray[Any]
    """Shaped (out_features, padded in_features), or (strips, groups) of `rotated_layout`."""
    order: InputPermutation | None = None

    @classmethod
    def of(cls, stored: NDArray[Any]) -> Self:
        out_features, in_features = stored.shape
        return cls(format_of(stored), out_features, in_features, pad_rows(stored, FLOAT_STEP))

    def dequantize_rows(self, columns: NDArray[np.int64]) -> NDArray[np.float32]:
        """Returns the float32 weights of some outputs. It also serves as an embedding lookup."""
        if self.format in ROTATED_BITS:
            return dequantize_rotated(self.format, self.data, columns)[:, : self.in_features]
        return to_float32(self.data[columns, : self.in_features])
