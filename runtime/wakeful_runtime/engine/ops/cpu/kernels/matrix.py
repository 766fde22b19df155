"""Weight matrices as the kernels read them.

Floating-point weights stay row by row, as they lie in the checkpoint. Integer weights are made
while loading, so their layout is free: a panel of output columns is one run of memory, in which
each column's neighbouring pair of weights fills one 32-bit lane.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels.kernel import round_up

STORAGE: dict[str, Any] = {"float32": np.float32, "float16": np.float16, "bfloat16": np.uint16}
FLOAT_STEP = 32

_INTEGERS = {"int8": (8, 64), "int4": (4, 32)}
BITS = {name: bits for name, (bits, _) in _INTEGERS.items()}
GROUP = {name: group for name, (_, group) in _INTEGERS.items()}
"""How many weights of a column share a scale."""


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
    return next(name for name, storage in STORAGE.items() if stored.dtype == storage)


def pad_rows(stored: NDArray[Any], multiple: int) -> NDArray[Any]:
    """Pads rows with zeros to a multiple. It copies only if it must, which is rare."""
    missing = round_up(stored.shape[1], multiple) - stored.shape[1]
    return np.ascontiguousarray(np.pad(stored, ((0, 0), (0, missing))) if missing else stored)


def group_layout(format_: str, panel: int) -> np.dtype[np.void]:
    """One group of each column of a panel. Its scales and offsets are bfloat16."""
    names = ("scales",) if format_ == "int8" else ("scales", "offsets")
    header = [(name, "u2", (panel,)) for name in names]
    if BITS[format_] == 8:
        return np.dtype([*header, ("values", "i1", (GROUP[format_] // 2, panel, 2))])
    # A word holds four weights of a column, each two further along than the last.
    return np.dtype([*header, ("values", "u2", (GROUP[format_] // 8, panel, 2))])


@dataclass(frozen=True, slots=True, eq=False)
class InputPermutation:
    """The order in which a matrix that was quantized with act-order takes its inputs."""

    indices: NDArray[np.int64]
    """For each place, the index of the input that goes there."""
    rows: NDArray[np.float32]
    """A buffer for the permuted inputs, which matrices of one input size may share."""


@dataclass(frozen=True, slots=True)
class Matrix:
    """A linear layer's weight, in one of the formats above."""

    format: str
    out_features: int
    in_features: int
    data: NDArray[Any]
    """Shaped (out_features, padded in_features), or (panels, groups) of `group_layout`."""
    order: InputPermutation | None = None

    @classmethod
    def of(cls, stored: NDArray[Any]) -> Self:
        out_features, in_features = stored.shape
        return cls(format_of(stored), out_features, in_features, pad_rows(stored, FLOAT_STEP))

    def dequantize_rows(self, columns: NDArray[np.int64]) -> NDArray[np.float32]:
        """Returns the float32 weights of some outputs. It also serves as an embedding lookup."""
        if self.format not in GROUP:
            return to_float32(self.data[columns, : self.in_features])
        panel, lane = np.divmod(columns, self.data["scales"].shape[-1])
        values = self.data["values"][panel, :, :, lane]
        if BITS[self.format] == 4:
            values = np.concatenate([(values >> shift) & 15 for shift in (0, 4, 8, 12)], axis=-1)
        weights = values * to_float32(self.data["scales"][panel, :, lane])[..., None, None]
        if self.format != "int8":
            weights += to_float32(self.data["offsets"][panel, :, lane])[..., None, None]
        flat: NDArray[np.float32] = weights.reshape(len(columns), -1)[:, : self.in_features]
        return flat
