"""The experts' linear layers, their activation, and the weighted sum of their outputs.

Between the two linear layers, each pair of a row and an expert has a row of its own. A panel of an
expert's weights is read once, for all of its pairs. A row's pairs are summed in the order of their
choice, so the result is batch-invariant, as a linear layer's is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I8,
    Pointer,
    Value,
    Variable,
    loop,
    select,
    when,
)
from wakeful_runtime.engine.ops.cpu.kernels.inputs import (
    ACTIVATIONS,
    LinearInput,
    load_within,
    write_row,
)
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    MAX_ROWS,
    Float,
    FloatPtr,
    Int,
    IntPtr,
    Kernel,
    KernelCall,
    KernelTask,
    address,
    round_up,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.lora import LoRAMapping
from wakeful_runtime.engine.ops.cpu.kernels.matmul import (
    multiply,
    padded_features,
    panel_bytes,
    panel_width,
)
from wakeful_runtime.engine.ops.cpu.kernels.matrix import Matrix
from wakeful_runtime.engine.ops.cpu.kernels.panel import Panel
from wakeful_runtime.engine.ops.cpu.kernels.routing import ExpertMapping, share_of_panels
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma, maximum, minimum, zeros
from wakeful_runtime.engine.ops.interface import Activation
from wakeful_runtime.engine.ops.moe import ClampedSwiGLU

Floats = NDArray[np.float32]

_STEP = 64


@dataclass(frozen=True, slots=True)
class ExpertMatrices:
    """One linear layer of every expert. All have one format and the same shapes."""

    matrices: Sequence[Sequence[Matrix]]
    """For each expert, the matrices whose outputs lie side by side."""
    addresses: NDArray[np.int64]
    panels: NDArray[np.int64]
    """For each panel of an expert: its matrix, its offset, its first column, the columns left."""
    bias: Floats
    """With a row for each expert, or one row of zeros for all."""
    orders: NDArray[np.int64] | None
    """With act-order, each expert takes its inputs in an order of its own."""

    @classmethod
    def of(cls, matrices: Sequence[Sequence[Matrix]], bias: Floats | None, target: Target) -> Self:
        width, panels, columns = panel_width(matrices[0][0].format, target), [], 0
        for index, matrix in enumerate(matrices[0]):
            size, starts = panel_bytes(matrix, target), range(0, matrix.out_features, width)
            panels += [
                (index, start // width * size, columns + start, matrix.out_features - start)
                for start in starts
            ]
            columns += matrix.out_features
        padded = np.zeros((1 if bias is None else len(bias), columns + width), np.float32)
        padded[:, :columns] = 0 if bias is None else bias
        addresses = np.array([[address(matrix.data) for matrix in each] for each in matrices])
        orders, firsts = None, [each[0] for each in matrices]
        if any(x.order for x in firsts):
            orders = np.stack(
                [x.order.indices if x.order else range(x.in_features) for x in firsts]
            )
        return cls(matrices, addresses, np.array(panels, np.int64), padded, orders)


@dataclass(frozen=True, slots=True)
class ExpertLoRA:
    """One adapter's update to some outputs of every expert, padded with zeros."""

    adapter: int
    outputs: range
    a: Floats
    """Shaped (experts, rank, in_features)."""
    b: Floats
    """Shaped (experts, rank, outputs)."""

    @classmethod
    def of(cls, adapter: int, outputs: range, a: Floats, b: Floats) -> Self:
        def padded(factor: Floats) -> Floats:
            out = np.zeros((*factor.shape[:2], round_up(factor.shape[2], _STEP)), np.float32)
            out[..., : factor.shape[2]] = factor
            return out

        return cls(adapter, outputs, padded(a), padded(b.transpose(0, 2, 1)))


def grouped_linear(
    mapping: ExpertMapping, inputs: LinearInput, weights: ExpertMatrices, out: Floats
) -> KernelCall:
    """`inputs` has a row for each token or for each pair, and `out` has one for each pair."""
    first, parts = weights.matrices[0][0], mapping.top_k * len(weights.panels)
    has_pairs = len(inputs.rows) > MAX_ROWS
    return _grouped_matmul(
        inputs.target,
        first.format,
        parts=parts,
        keep=weights,
        num_parts=parts,
        groups=mapping.groups,
        sources=mapping.sorted_pairs if has_pairs else mapping.sorted_rows,
        destinations=mapping.sorted_pairs,
        addresses=weights.addresses,
        num_matrices=weights.addresses.shape[1],
        panels=weights.panels,
        num_panels=len(weights.panels),
        inputs=inputs.rows,
        input_stride=stride(inputs.rows),
        in_features=inputs.in_features,
        padded_features=padded_features(first),
        bias=weights.bias,
        bias_stride=stride(weights.bias) if len(weights.bias) > 1 else 0,
        out=out,
        out_stride=stride(out),
    )


def permute(
    mapping: ExpertMapping,
    source: LinearInput,
    orders: NDArray[np.int64],
    scratch: Floats,
    out: LinearInput,
) -> KernelCall:
    """Writes each pair's inputs in its expert's order. `source` is float32."""
    return _permute(
        out.target,
        out.form,
        parts=mapping.top_k,
        rows_per_task=4,
        experts=mapping.experts,
        top_k=mapping.top_k,
        orders=orders,
        source=source.rows,
        has_pairs=len(source.rows) > MAX_ROWS,
        in_features=out.in_features,
        row_stride=stride(out.rows),
        scratch=scratch,
        out=out.rows,
    )


def activate(
    mapping: ExpertMapping, source: Floats, activation: Activation | ClampedSwiGLU, out: LinearInput
) -> KernelCall:
    """Applies a gated activation to each pair's row."""
    clamped = activation if isinstance(activation, ClampedSwiGLU) else None
    return _activate(
        out.target,
        "clamped" if clamped else activation,
        out.form,
        rows_per_task=2,
        experts=mapping.experts,
        top_k=mapping.top_k,
        source=source,
        source_stride=stride(source),
        in_features=out.in_features,
        alpha=clamped.alpha if clamped else 0.0,
        limit=clamped.limit if clamped else 0.0,
        out=out.rows,
        out_stride=stride(out.rows),
    )


def combine(
    target: Target, mapping: ExpertMapping, source: Floats, out: Floats, *, accumulate: bool
) -> KernelCall:
    """Sums each row's pairs by their weights."""
    return _combine(
        target,
        rows_per_task=4,
        experts=mapping.experts,
        weights=mapping.weights,
        top_k=mapping.top_k,
        source=source,
        source_stride=stride(source),
        width=out.shape[1],
        accumulate=accumulate,
        out=out,
        out_stride=stride(out),
    )


def apply_expert_lora(
    mapping: ExpertMapping,
    adapters: LoRAMapping,
    inputs: LinearInput,
    updates: Sequence[ExpertLoRA],
    out: Floats,
) -> KernelCall:
    """Adds the update of each pair's adapter for the pair's expert. `inputs` are float32."""
    table = [
        (x.adapter, x.outputs.start, len(x.outputs), x.a.shape[1], address(x.a), address(x.b))
        for x in updates
    ]
    return _lora(
        inputs.target,
        parts=mapping.top_k,
        rows_per_task=8,
        keep=updates,
        experts=mapping.experts,
        top_k=mapping.top_k,
        adapters=adapters.adapters,
        scales=adapters.scales,
        table=np.array(table, np.int64),
        num_updates=len(table),
        inputs=inputs.rows,
        has_pairs=len(inputs.rows) > MAX_ROWS,
        input_stride=stride(inputs.rows),
        in_features=round_up(inputs.in_features, _STEP),
        out=out,
        out_stride=stride(out),
    )


def _own_pairs(row: Value, experts: Pointer, top_k: Value) -> Iterator[Value]:
    for pair in loop(row * top_k, (row + 1) * top_k):
        with when(experts[pair] >= 0):
            yield pair


@Kernel
def _grouped_matmul(
    task: KernelTask,
    format_: str,
    *,
    num_parts: Int,
    groups: IntPtr,
    sources: IntPtr,
    destinations: IntPtr,
    addresses: IntPtr,
    num_matrices: Int,
    panels: IntPtr,
    num_panels: Int,
    inputs: FloatPtr,
    input_stride: Int,
    in_features: Int,
    padded_features: Int,
    bias: FloatPtr,
    bias_stride: Int,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    def output_row(pairs: Pointer, column: Value, row: Value) -> Pointer:
        return out + pairs[row] * out_stride + column

    width = panel_width(format_, task.target)
    for group, index in share_of_panels(groups, num_panels, task.part, num_parts):
        matrix, offset, column, remaining = (panels[index * 4 + field] for field in range(4))
        panel = Panel(
            target=task.target,
            format=format_,
            weights=Pointer.at(addresses[group.expert * num_matrices + matrix] + offset, I8),
            columns=minimum(remaining, width),
            in_features=in_features,
            padded_features=padded_features,
            rows=group.count,
            inputs=inputs,
            input_stride=input_stride,
            sums=Pointer.on_stack(F32, MAX_ROWS * width),
            row_indices=sources + group.first,
            output_row=partial(output_row, destinations + group.first, column),
        )
        multiply(panel)
        own_bias = (bias + group.expert * bias_stride + column).load(width)
        for row in loop(0, panel.rows):
            destination = output_row(destinations + group.first, column, row)
            result = (panel.sums + row * width).load(width) + own_bias
            vector.store_first(destination, result, panel.columns)


@Kernel
def _permute(
    task: KernelTask,
    form: str,
    *,
    experts: IntPtr,
    top_k: Int,
    orders: IntPtr,
    source: FloatPtr,
    has_pairs: Int,
    in_features: Int,
    row_stride: Int,
    scratch: FloatPtr,
    out: FloatPtr,
) -> None:
    """A part is a choice."""
    for row in loop(task.first, task.end):
        pair = row * top_k + task.part
        original = source + select(has_pairs > 0, pair, row) * row_stride
        permuted, order = scratch + pair * row_stride, orders + experts[pair] * in_features
        with when(experts[pair] >= 0):
            for k in loop(0, in_features):
                permuted[k] = original[order[k]]
            read = partial(load_within, permuted, length=in_features)
            write_row(task.target, form, read, out + pair * row_stride, in_features)


@Kernel
def _activate(
    task: KernelTask,
    activation: str,
    form: str,
    *,
    experts: IntPtr,
    top_k: Int,
    source: FloatPtr,
    source_stride: Int,
    in_features: Int,
    alpha: Float,
    limit: Float,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    def gated(k: Value) -> Value:
        gate, up = (load_within(start, k, in_features) for start in (own, own + in_features))
        return ACTIVATIONS[activation](gate) * up

    def clamped(k: Value) -> Value:
        low = load_within(own, k * 2, in_features * 2)
        high = load_within(own, k * 2 + low.lanes, in_features * 2)
        gate, up = (low.shuffle(range(first, 2 * low.lanes, 2), high) for first in range(2))
        gate, up = minimum(gate, limit), maximum(minimum(up, limit), 0.0 - limit)
        return gate / (vector.exp(0.0 - gate * alpha) + 1.0) * (up + 1.0)

    for row in loop(task.first, task.end):
        for pair in _own_pairs(row, experts, top_k):
            own, read = source + pair * source_stride, clamped if activation == "clamped" else gated
            write_row(task.target, form, read, out + pair * out_stride, in_features)


@Kernel
def _combine(
    task: KernelTask,
    *,
    experts: IntPtr,
    weights: FloatPtr,
    top_k: Int,
    source: FloatPtr,
    source_stride: Int,
    width: Int,
    accumulate: Int,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    for row in loop(task.first, task.end):
        for k in loop(0, width, _STEP):
            total, destination = Variable(zeros(_STEP)), out + row * out_stride + k
            for pair in _own_pairs(row, experts, top_k):
                output = (source + pair * source_stride + k).load(_STEP)
                total.value = fma(output, weights[pair], total.value)
            with when(accumulate > 0):
                total.value += destination.load(_STEP)
            destination.store(total.value)


@Kernel
def _lora(
    task: KernelTask,
    *,
    experts: IntPtr,
    top_k: Int,
    adapters: IntPtr,
    scales: FloatPtr,
    table: IntPtr,
    num_updates: Int,
    inputs: FloatPtr,
    has_pairs: Int,
    input_stride: Int,
    in_features: Int,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    """A part is a choice. Few pairs share both an adapter and an expert, so each goes alone."""
    for row in loop(task.first, task.end):
        pair = row * top_k + task.part
        x = inputs + select(has_pairs > 0, pair, row) * input_stride
        for index in loop(0, num_updates):
            adapter, first, count, rank, a, b = (table[index * 6 + field] for field in range(6))
            outputs, padded = out + pair * out_stride + first, (count + (_STEP - 1)) & -_STEP
            with when(adapter.equals(adapters[row]) & (experts[pair] >= 0)):
                for r in loop(experts[pair] * rank, (experts[pair] + 1) * rank):
                    lora_a = Pointer.at(a, F32) + r * in_features
                    lora_b, total = Pointer.at(b, F32) + r * padded, Variable(zeros(_STEP))
                    for k in loop(0, in_features, _STEP):
                        weights = (lora_a + k).load(_STEP)
                        total.value = fma((x + k).load(_STEP), weights, total.value)
                    shrunk = vector.reduce(total.value) * scales[row]
                    for k in loop(0, count, _STEP):
                        added = fma((lora_b + k).load(_STEP), shrunk, (outputs + k).load(_STEP))
                        vector.store_first(outputs + k, added, count - k)
