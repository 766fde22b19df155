"""Repacks a quantized checkpoint's matrix into the kernels' layout, without quantizing it again.

Formats differ in how they fill a word with codes. In all of them, where a code lies is the sum of
what its output and its input contribute, so one kernel reads any of them, and any part of them,
from two tables. With act-order a group's inputs are scattered, and are sorted on the way.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    I8,
    I16,
    I32,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    when,
)
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    BytePtr,
    Int,
    IntPtr,
    Kernel,
    KernelTask,
)
from wakeful_runtime.engine.ops.cpu.kernels.matmul_packed import PackedPanel
from wakeful_runtime.engine.ops.cpu.kernels.matrix import pad_rows
from wakeful_runtime.engine.ops.cpu.kernels.packed_matrix import (
    PackedFormat,
    PackedMatrix,
    panel_layout,
)
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool
from wakeful_runtime.engine.ops.packed import Codes, PackedWeight, index_array

Integers = NDArray[np.int64]

_WORD_BYTES = 4


def repack(
    packed: PackedWeight,
    format_: PackedFormat,
    pool: ThreadPool,
    allocate: Callable[[int], NDArray[np.uint8]],
) -> PackedMatrix:
    """Returns a matrix that takes its inputs in `packed.order()`."""
    (out_features, in_features), width = packed.shape, pool.target.packed_tile[1]
    order = packed.order()
    # The last output and the last input stand in for the padding.
    outputs = _padded(np.arange(out_features), width).reshape(-1, width)
    inputs = _padded(np.arange(in_features) if order is None else order, format_.group)
    layout = panel_layout(format_, width, in_features)
    data = allocate(len(outputs) * layout.itemsize).view(layout)

    groups, own_groups = data["groups"], packed.groups()[inputs[:: format_.group]]
    fields = {"scales": packed.row_scales().view(groups["scales"].dtype)}
    if format_.has_zeros:
        fields["zeros"] = packed.zeros()
    for name, values in fields.items():
        groups[name] = values.take(own_groups, axis=1)[outputs].swapaxes(1, 2)
    if format_.has_factors:
        data["factors"] = packed.factors()[outputs]

    codes = _in_words(packed.codes)
    output_offsets, output_shifts = _locate(codes, 0, index_array(packed.outputs)[outputs])
    input_offsets, input_shifts = _locate(codes, 1, index_array(packed.inputs)[inputs])
    call = _repack(
        pool.target,
        format_,
        _lanes_per_word(codes, output_offsets),
        parts=len(outputs),
        words=codes.words,
        output_offsets=output_offsets,
        output_shifts=output_shifts,
        input_offsets=input_offsets,
        input_shifts=input_shifts,
        sign_bit=128 if packed.element == "uint8" else 0,
        groups=len(own_groups),
        out=data,
        panel_bytes=layout.itemsize,
    )
    pool.run(Program([call]), 1)
    return PackedMatrix(format_.name, out_features, in_features, data)


def _padded(indices: Integers, multiple: int) -> Integers:
    return np.append(indices, indices[-1:].repeat(-len(indices) % multiple))


def _in_words(codes: Codes) -> Codes:
    """Views bytes as words, along the axis on which they are neighbours in memory."""
    if codes.words.itemsize == _WORD_BYTES:
        return codes
    is_transposed = codes.bits == 8 and codes.words.strides[0] == 1
    words = pad_rows(codes.words.T if is_transposed else codes.words, _WORD_BYTES).view(np.uint32)
    return replace(codes, words=words.T, axis=0) if is_transposed else replace(codes, words=words)


def _locate(codes: Codes, axis: int, indices: Integers) -> tuple[Integers, Integers]:
    """Returns what each index along an axis adds to a word's address, and to the shift in it."""
    shifts = np.array(codes.shifts if axis == codes.axis else [0])
    word, place = np.divmod(indices, len(shifts))
    return word * codes.words.strides[axis], shifts[place]


def _lanes_per_word(codes: Codes, offsets: Integers) -> int:
    """Returns 0 unless each panel's words are neighbours in memory, and so can be one load."""
    count = len(codes.shifts) if codes.axis == 0 else 1
    in_a_row = np.arange(offsets.shape[1]) // count * _WORD_BYTES
    return count if (offsets - offsets[:, :1] == in_a_row).all() else 0


@Kernel
def _repack(
    task: KernelTask,
    format_: PackedFormat,
    lanes_per_word: int,
    *,
    words: BytePtr,
    output_offsets: IntPtr,
    output_shifts: IntPtr,
    input_offsets: IntPtr,
    input_shifts: IntPtr,
    sign_bit: Int,
    groups: Int,
    out: BytePtr,
    panel_bytes: Int,
) -> None:
    """A part is a panel, and a lane is a column. `sign_bit` turns unsigned bytes into signed."""
    panel = PackedPanel(out + task.part * panel_bytes, format_, task.target)
    width = panel.width
    offsets = output_offsets + task.part * width
    shifts = (output_shifts + task.part * width).load(width).to(I32)
    loaded, loaded_from = Pointer.on_stack(I32, width), Variable(constant(-1))

    def load(start: Pointer) -> Value:
        if lanes_per_word:
            whole = (start + offsets[0]).view(I32).load(width // lanes_per_word)
            return whole.shuffle(lane // lanes_per_word for lane in range(width))
        with when(start.address.not_equals(loaded_from.value)):
            loaded_from.value = start.address
            for first in loop(0, width, 8):
                eight = [(start + offsets[first + i]).view(I32).load(1) for i in range(8)]
                (loaded + first).store(vector.join(eight))
        return loaded.load(width)

    def code(k: Value) -> Value:
        shifted = load(words + input_offsets[k]) >> shifts + input_shifts[k].to(I32)
        return (shifted.to(I16) + sign_bit.to(I16)) & (1 << format_.bits) - 1

    step = format_.inputs_per_word if format_.bits == 8 else 8
    for group in loop(0, groups):
        for k in loop(0, format_.group, step):
            codes = [code(group * format_.group + k + i) for i in range(step)]
            destination = panel.field("codes", group) + k * (width * format_.bits // 8)
            if format_.bits == 4:
                destination.store(_pack_nibbles(codes))
            else:
                destination.store((codes[0] if step == 1 else vector.interleave(*codes)).to(I8))


def _pack_nibbles(levels: Sequence[Value]) -> Value:
    """Packs eight 4-bit weights of each column, as `group_layout` has them."""
    shifted = [level << i // 2 * 4 for i, level in enumerate(levels)]
    even, odd = (a | b | c | d for a, b, c, d in (shifted[::2], shifted[1::2]))
    return vector.interleave(even, odd)
