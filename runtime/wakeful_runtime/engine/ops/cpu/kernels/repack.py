"""Repacks GPTQ and AWQ weights into the kernels' layout, without quantizing them again.

A weight is `(level - zero) * scale`, and each group of inputs has a zero and a scale for each
output. GPTQ fills a 32-bit word with the levels of neighbouring inputs, and AWQ with those of
neighbouring outputs. With act-order a group's inputs are scattered, and are sorted here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    I8,
    I16,
    I32,
    Pointer,
    Value,
    constant,
    loop,
)
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    BytePtr,
    Int,
    IntPtr,
    Kernel,
    KernelTask,
    round_up,
)
from wakeful_runtime.engine.ops.cpu.kernels.matrix import (
    BITS,
    GROUP,
    PREQUANTIZED_GROUPS,
    group_layout,
    pad_rows,
    prequantized_format,
    to_float32,
)
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool

AWQ_SHIFTS = (0, 16, 4, 20, 8, 24, 12, 28)
# Eight-bit levels are stored as signed bytes.
_SIGN_OFFSET = {4: 0, 8: 128}


@dataclass(frozen=True, slots=True, eq=False)
class PackedWeight:
    method: str
    bits: int
    words: NDArray[np.uint32]
    """Shaped (in_features, out_features), with one axis packed."""
    zeros: NDArray[np.uint32]
    """Shaped (groups, out_features), with the outputs packed."""
    scales: NDArray[Any]
    groups: NDArray[np.int32]
    """The group of each input, which GPTQ calls `g_idx`."""

    @property
    def shape(self) -> tuple[int, int]:
        """Outputs and inputs, as a linear layer's weight has them."""
        return self.scales.shape[1], len(self.groups)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenates the outputs of weights for which `is_compatible` holds."""
        names = ("words", "zeros", "scales") if len(parts) > 1 else ()
        joined: dict[str, Any] = {x: np.hstack([getattr(p, x) for p in parts]) for x in names}
        return replace(parts[0], **joined)

    def is_compatible(self, other: "PackedWeight") -> bool:
        return self.bits == other.bits and np.array_equal(self.groups, other.groups)

    def order(self) -> NDArray[np.int64]:
        """Returns the inputs' indices, sorted by group."""
        return np.argsort(self.groups, kind="stable")

    def format(self) -> str | None:
        """Returns the kernel format with the largest groups that fit within these, if any does."""
        starts = np.flatnonzero(np.diff(np.sort(self.groups))) + 1
        # Inputs are padded to 64, and no further.
        edges = np.append(starts, round_up(len(self.groups), 64))
        size = next((size for size in PREQUANTIZED_GROUPS if not (edges % size).any()), None)
        return prequantized_format(self.bits, size) if size else None

    def dense(self) -> NDArray[np.float32]:
        levels = self._unpack(self.words) if self.method == "awq" else self._unpack(self.words.T).T
        weights = levels.astype(np.float32)
        weights -= self.zero_points()[self.groups]
        weights *= to_float32(self.scales)[self.groups]
        return np.ascontiguousarray(weights.T)

    def zero_points(self) -> NDArray[np.float32]:
        return self._unpack(self.zeros).astype(np.float32)

    def _unpack(self, words: NDArray[np.uint32]) -> NDArray[np.uint8]:
        shifts = AWQ_SHIFTS if self.method == "awq" else range(0, 32, self.bits)
        levels = [(words >> shift).astype(np.uint8) & (2**self.bits - 1) for shift in shifts]
        return np.stack(levels, axis=-1).reshape(len(words), -1)


def repack(
    packed: PackedWeight,
    format_: str,
    pool: ThreadPool,
    allocate: Callable[[int], NDArray[np.uint8]],
) -> NDArray[Any]:
    """Returns the data of a `Matrix` that takes its inputs in `packed.order()`."""
    (columns, in_features), (_, panel), size = (
        packed.shape,
        pool.target.integer_tile,
        GROUP[format_],
    )
    layout, panels = group_layout(format_, panel), -(-columns // panel)
    rows = np.pad(packed.order(), (0, -in_features % size))
    groups = packed.groups[rows[::size]]
    data = allocate(panels * len(groups) * layout.itemsize).view(layout).reshape(panels, -1)

    scales = to_float32(packed.scales)
    offsets = scales * (_SIGN_OFFSET[packed.bits] - packed.zero_points())
    for name, values in (("scales", scales), ("offsets", offsets)):
        data[name] = pad_rows(values[groups], panel).reshape(-1, panels, panel).swapaxes(0, 1)
    words = pad_rows(packed.words, panel // 8 if packed.method == "awq" else panel)
    call = _repack(
        pool.target,
        packed.method,
        format_,
        parts=panels,
        words=words,
        width=words.shape[1],
        rows=rows,
        groups=len(groups),
        out=data,
    )
    pool.run(Program([call]), 1)
    return data


@Kernel
def _repack(
    task: KernelTask,
    method: str,
    format_: str,
    *,
    words: BytePtr,
    width: Int,
    rows: IntPtr,
    groups: Int,
    out: BytePtr,
) -> None:
    """A part is a panel, and a lane is a column."""
    (_, panel), size, bits = task.target.integer_tile, GROUP[format_], BITS[format_]
    layout, source = group_layout(format_, panel), words.view(I32)

    def levels(row: Value) -> Value:
        if method == "awq":
            whole = (source + row * width + task.part * (panel // 8)).load(panel // 8)
            spread = whole.shuffle(lane // 8 for lane in range(panel))
            shifted: Value = spread >> constant(AWQ_SHIFTS * (panel // 8), I32)
        else:
            whole = (source + row // (32 // bits) * width + task.part * panel).load(panel)
            shifted = whole >> (row % (32 // bits) * bits).to(I32)
        return shifted.to(I16) & (1 << bits) - 1

    for group in loop(0, groups):
        end = out + (task.part * groups + group + 1) * layout.itemsize
        values: Pointer = end + -layout["values"].itemsize
        for k in loop(0, size, 8):
            eight = [levels(rows[group * size + k + i]) for i in range(8)]
            if bits == 4:
                (values.view(I16) + k // 4 * panel).store(pack_nibbles(eight))
                continue
            for i in range(0, 8, 2):
                pair = vector.interleave(eight[i], eight[i + 1]) - _SIGN_OFFSET[bits]
                (values + (k + i) * panel).store(pair.to(I8))


def pack_nibbles(levels: Sequence[Value]) -> Value:
    """Packs eight 4-bit weights of each column, as `group_layout` has them."""
    shifted = [level << i // 2 * 4 for i, level in enumerate(levels)]
    even, odd = (a | b | c | d for a, b, c, d in (shifted[::2], shifted[1::2]))
    return vector.interleave(even, odd)
