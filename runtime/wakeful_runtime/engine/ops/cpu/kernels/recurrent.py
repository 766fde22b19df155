"""The kernels of the recurrent layers: a causal convolution, and the gated delta rule.

Each row reads its state from one slot and writes the next state to another, or to the same. So a
prompt, a decoded token and a draft token all run the same instructions, and a row's result does not
depend on where its sequence was cut into chunks. A prompt is fast all the same, because a task
takes one small block of the state through all of a sequence's rows, while it is in the L1 cache.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import F32, Pointer, Value, Variable, call, loop
from wakeful_runtime.engine.ops.cpu.kernels.inputs import ACTIVATIONS
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    MAX_ROWS,
    Float,
    FloatPtr,
    Int,
    IntPtr,
    Kernel,
    KernelCall,
    KernelTask,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma, zeros
from wakeful_runtime.engine.ops.recurrent import (
    L2_NORM_EPS,
    ConvWeights,
    GatedDeltaNetSpec,
    GatedDeltaNetWeights,
)

Floats = NDArray[np.float32]

_CHANNELS_PER_TASK = 128
_ROWS_PER_TASK = 4
_PREFETCH_ROWS = 4

_silu = ACTIVATIONS["silu"]


class StateMetadata:
    """The slots and the sequences of the current run's rows."""

    def __init__(self) -> None:
        self.reads = np.zeros(MAX_ROWS, np.int64)
        """The slot with the state before each row."""
        self.writes = np.zeros(MAX_ROWS, np.int64)
        self.lengths = np.zeros(MAX_ROWS, np.int64)
        """At the first row of each sequence, its number of rows. Elsewhere 0."""

    def update(
        self, reads: NDArray[np.int64], writes: NDArray[np.int64], seq_indices: NDArray[np.int64]
    ) -> None:
        self.reads[: len(reads)], self.writes[: len(writes)] = reads, writes
        starts = np.searchsorted(seq_indices, seq_indices)
        self.lengths[:] = np.bincount(starts, minlength=MAX_ROWS)


@dataclass(frozen=True, slots=True)
class CpuRecurrentLayer:
    """One layer's part of every slot. Each method returns the calls that compute the layer."""

    target: Target
    metadata: StateMetadata
    states: list[Floats]
    """For each of the layer's `state_shapes`, a view shaped (num_slots, size)."""

    def short_conv(self, weights: ConvWeights, bcx: Floats, out: Floats) -> list[KernelCall]:
        return [self._convolve(weights, bcx, np.arange(out.shape[1]), out, is_gated=True)]

    def gated_delta_net(
        self,
        spec: GatedDeltaNetSpec,
        weights: GatedDeltaNetWeights,
        qkvz: Floats,
        ba: Floats,
        qkv: Floats,
        out: Floats,
    ) -> list[KernelCall]:
        """`qkv` is room for the convolution's output."""
        *convolved, z = spec.split_qkvz(np.arange(qkvz.shape[1])[None])
        b, a = spec.split_ba(np.arange(ba.shape[1])[None])
        delta_rule = _gated_delta_rule(
            self.target,
            spec.key_dim,
            spec.value_dim,
            parts=spec.num_value_heads,
            rows_per_task=_ROWS_PER_TASK,
            qkv=qkv,
            qkv_stride=stride(qkv),
            qkvz=qkvz,
            qkvz_stride=stride(qkvz),
            ba=ba,
            ba_stride=stride(ba),
            columns=np.stack([z[0, :: spec.value_dim], b[0], a[0]], axis=1),
            group=spec.num_value_heads // spec.num_key_heads,
            key_size=spec.key_size,
            decay_rates=weights.decay_rates,
            dt_bias=weights.dt_bias,
            norm_weight=weights.norm,
            eps=spec.eps,
            states=self.states[1],
            slot_stride=stride(self.states[1]),
            reads=self.metadata.reads,
            writes=self.metadata.writes,
            lengths=self.metadata.lengths,
            out=out,
            out_stride=stride(out),
        )
        columns = np.concatenate(convolved, axis=None)
        return [self._convolve(weights.conv, qkvz, columns, qkv, is_gated=False), delta_rule]

    def _convolve(
        self,
        weights: ConvWeights,
        rows: Floats,
        columns: NDArray[np.int64],
        out: Floats,
        *,
        is_gated: bool,
    ) -> KernelCall:
        """`columns` has each channel's place in `rows`. A task's channels must lie side by side."""
        kernel_size, channels = weights.weight.shape
        gaps = np.flatnonzero(np.diff(columns) != 1) + 1
        width = math.gcd(_CHANNELS_PER_TASK, channels, *gaps.tolist())
        return _causal_conv1d(
            self.target,
            kernel_size,
            width,
            is_gated,
            weights.bias is not None,
            parts=channels // width,
            rows=rows,
            row_stride=stride(rows),
            columns=columns[::width].copy(),
            channels=channels,
            weight=weights.weight,
            bias=weights.weight if weights.bias is None else weights.bias,
            states=self.states[0],
            slot_stride=stride(self.states[0]),
            reads=self.metadata.reads,
            writes=self.metadata.writes,
            out=out,
            out_stride=stride(out),
        )


@Kernel
def _causal_conv1d(
    task: KernelTask,
    kernel_size: int,
    width: int,
    is_gated: bool,
    has_bias: bool,
    *,
    rows: FloatPtr,
    row_stride: Int,
    columns: IntPtr,
    channels: Int,
    weight: FloatPtr,
    bias: FloatPtr,
    states: FloatPtr,
    slot_stride: Int,
    reads: IntPtr,
    writes: IntPtr,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    """Computes `c * conv(b * x)` from rows of `b`, `c` and `x` if gated, or `silu(conv(x))`."""
    lanes = math.gcd(width, task.target.lanes)
    first_channel, first_column = task.part * width, columns[task.part]
    # A task's last inputs are stored together, shaped (kernel_size - 1, width).
    windows = states + first_channel * (kernel_size - 1)
    for row in loop(task.first, task.end):
        before, after = (windows + slots[row] * slot_stride for slots in (reads, writes))
        for offset in loop(0, width, lanes):
            source = rows + row * row_stride + first_column + offset
            channel = first_channel + offset
            destination = out + row * out_stride + channel
            # Rows are pages apart, which is too far for the hardware to predict.
            for part in range(3 if is_gated else 1):
                vector.prefetch(source + part * channels + _PREFETCH_ROWS * row_stride)
            vector.prefetch(destination + _PREFETCH_ROWS * out_stride)
            newest = source.load(lanes)
            if is_gated:
                newest *= (source + 2 * channels).load(lanes)
            window = [(before + offset + tap * width).load(lanes) for tap in range(kernel_size - 1)]
            total = (bias + channel).load(lanes) if has_bias else zeros(lanes)
            for tap, x in enumerate([*window, newest]):
                total = fma((weight + tap * channels + channel).load(lanes), x, total)
                if tap:
                    (after + offset + (tap - 1) * width).store(x)
            result = total * (source + channels).load(lanes) if is_gated else _silu(total)
            destination.store(result)


@dataclass(frozen=True, slots=True)
class _Token:
    """One row's inputs to one value head."""

    query: Pointer
    key: Pointer
    """Neither is normalized. It is cheaper to scale their products with the state."""
    key_scale: Value
    decay: Value
    beta: Value


@Kernel
def _gated_delta_rule(
    task: KernelTask,
    key_dim: int,
    value_dim: int,
    *,
    qkv: FloatPtr,
    qkv_stride: Int,
    qkvz: FloatPtr,
    qkvz_stride: Int,
    ba: FloatPtr,
    ba_stride: Int,
    columns: IntPtr,
    group: Int,
    key_size: Int,
    decay_rates: FloatPtr,
    dt_bias: FloatPtr,
    norm_weight: FloatPtr,
    eps: Float,
    states: FloatPtr,
    slot_stride: Int,
    reads: IntPtr,
    writes: IntPtr,
    lengths: IntPtr,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    """A task is one value head of the sequences that start in its rows, to their ends.

    The columns of a head's state are independent, so it is stored as blocks of (key_dim, width).
    A row of `columns` says where a head's `z`, `b` and `a` are.
    """
    head, width = task.part, math.gcd(value_dim, 4 * task.target.lanes)
    z_column, b_column, a_column = (columns[head * 3 + field] for field in range(3))
    queries = qkv + head // group * key_dim
    keys, values = queries + key_size, qkv + 2 * key_size + head * value_dim
    outputs = out + head * value_dim
    query_scales, key_scales, decays, betas = (Pointer.on_stack(F32, MAX_ROWS) for _ in range(4))

    for first in loop(task.first, task.end):
        end = first + lengths[first]
        for row in loop(first, end):
            query_scales[row] = _inverse_length(queries + row * qkv_stride, key_dim) * key_dim**-0.5
            key_scales[row] = _inverse_length(keys + row * qkv_stride, key_dim)
            b, a = (ba[row * ba_stride + column] for column in (b_column, a_column))
            decays[row] = vector.exp(0.0 - decay_rates[head] * _softplus(a + dt_bias[head]))
            betas[row] = vector.sigmoid(b)
        for column in loop(0, value_dim, width):
            block = states + (head * value_dim + column) * key_dim
            for row in loop(first, end):
                at = row * qkv_stride
                token = _Token(queries + at, keys + at, key_scales[row], decays[row], betas[row])
                before, after = (block + slots[row] * slot_stride for slots in (reads, writes))
                read = _update(token, (values + at + column).load(width), before, after, key_dim)
                (outputs + row * out_stride + column).store(read * query_scales[row])
        for row in loop(first, end):
            output, z = outputs + row * out_stride, qkvz + row * qkvz_stride + z_column
            factor = 1.0 / vector.sqrt(_sum_of_squares(output, value_dim) / value_dim + eps)
            lanes = math.gcd(value_dim, task.target.lanes)
            for i in loop(0, value_dim, lanes):
                normed = (output + i).load(lanes) * factor * (norm_weight + i).load(lanes)
                (output + i).store(normed * _silu((z + i).load(lanes)))


def _update(token: _Token, value: Value, before: Pointer, after: Pointer, key_dim: int) -> Value:
    """Writes a block of the next state, and returns the query's product with it."""
    width = value.lanes
    # With one sum for each vector, every product would wait for the one before it.
    unroll = math.gcd(key_dim, 2)

    sums = [Variable(zeros(width)) for _ in range(unroll)]
    for first in loop(0, key_dim, unroll):
        for n, total in enumerate(sums):
            state = (before + (first + n) * width).load(width)
            total.value = fma(token.key[first + n], state, total.value)
    recalled = _total(sums) * (token.key_scale * token.decay)
    delta = (value - recalled) * (token.key_scale * token.beta)

    sums = [Variable(zeros(width)) for _ in range(unroll)]
    for first in loop(0, key_dim, unroll):
        for n, total in enumerate(sums):
            at = (first + n) * width
            # The decayed state is never a result by itself, since it may be a slow subnormal.
            state = fma(token.decay, (before + at).load(width), token.key[first + n] * delta)
            (after + at).store(state)
            total.value = fma(token.query[first + n], state, total.value)
    return _total(sums)


def _total(sums: list[Variable]) -> Value:
    return sum((each.value for each in sums[1:]), sums[0].value)


def _sum_of_squares(x: Pointer, size: int) -> Value:
    numbers = x.load(size)
    return vector.reduce(numbers * numbers)


def _inverse_length(x: Pointer, size: int) -> Value:
    return 1.0 / vector.sqrt(_sum_of_squares(x, size) + L2_NORM_EPS)


def _softplus(x: Value) -> Value:
    return vector.maximum(x, 0.0) + call("log1pf", F32, vector.exp(0.0 - vector.absolute(x)))
