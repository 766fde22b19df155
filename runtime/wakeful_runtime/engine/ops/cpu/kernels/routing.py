"""Chooses each row's experts, and groups the choices by expert.

A *pair* is one of a row's `top_k` choices, and has the number `row * top_k + choice`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I32,
    I64,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    select,
    when,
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
    buffer,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import maximum, minimum
from wakeful_runtime.engine.ops.moe import Routing

_LANES = 16
# Above minus infinity, which marks the experts that cannot be chosen.
_LOWEST = -1e37
# Reading a panel of weights from memory takes about as long as multiplying this many rows by it.
_READ_COST = 4
# The fields of a group. The table's first entry has the number of groups and their whole cost.
_EXPERT, _FIRST, _COUNT, _COST_BEFORE, _GROUP_FIELDS = range(5)


class ExpertMapping:
    """Tells the kernels which pairs have which expert. The kernels here fill it at each step."""

    def __init__(self, num_experts: int, top_k: int) -> None:
        self.top_k = top_k
        self.experts = np.zeros(MAX_ROWS * top_k, np.int64)
        """Each pair's expert among those of this rank, or -1 if another rank has it."""
        self.weights = np.zeros(MAX_ROWS * top_k, np.float32)
        self.groups = np.zeros((1 + num_experts, _GROUP_FIELDS), np.int64)
        self.sorted_pairs = np.zeros(MAX_ROWS * top_k, np.int64)
        """The pairs of the first group, then those of the second, and so on."""
        self.sorted_rows = np.zeros(MAX_ROWS * top_k, np.int64)
        """The row of each of `sorted_pairs`."""
        self._keys, self._cursors = buffer(num_experts), np.zeros(num_experts, np.int64)

    def route(
        self, target: Target, logits: NDArray[np.float32], routing: Routing, own: range
    ) -> list[KernelCall]:
        """Overwrites the logits."""
        spec = routing.spec
        bias = np.zeros(spec.num_experts + _LANES, np.float32)
        scales = np.full(spec.num_experts, spec.scale, np.float32)
        if routing.correction_bias is not None:
            bias[: spec.num_experts] = routing.correction_bias
        if routing.expert_scales is not None:
            scales *= routing.expert_scales
        choose = _choose(
            target,
            spec.scoring,
            spec.top_k_groups < spec.num_groups,
            rows_per_task=8,
            logits=logits,
            keys=self._keys,
            row_stride=stride(logits),
            num_experts=spec.num_experts,
            top_k=spec.top_k,
            num_groups=spec.num_groups,
            top_k_groups=spec.top_k_groups,
            renormalize=spec.renormalize,
            eps=spec.eps,
            bias=bias,
            scales=scales,
            own_start=own.start,
            own_stop=own.stop,
            experts=self.experts,
            weights=self.weights,
        )
        group = _group(
            target,
            experts=self.experts,
            num_experts=len(own),
            top_k=spec.top_k,
            cursors=self._cursors,
            groups=self.groups,
            sorted_pairs=self.sorted_pairs,
            sorted_rows=self.sorted_rows,
        )
        return [choose, group]


@dataclass(frozen=True, slots=True)
class Group:
    """The pairs that have one expert."""

    expert: Value
    first: Value
    """An index into `ExpertMapping.sorted_pairs`."""
    count: Value


def share_of_panels(
    groups: Pointer, num_panels: Value, part: Value, parts: Value
) -> Iterator[tuple[Group, Value]]:
    """Yields one task's groups and panels. All `parts` tasks get about the same amount of work.

    The number of tasks is fixed when a call is recorded, but the groups differ at each step.
    """
    total = groups[_COST_BEFORE] * num_panels
    start, stop = total * part // parts, total * (part + 1) // parts
    for index in loop(1, groups[_COUNT] + 1):
        entry = groups + index * _GROUP_FIELDS
        before, cost = entry[_COST_BEFORE] * num_panels, entry[_COUNT] + _READ_COST
        with when((before < stop) & (before + cost * num_panels > start)):
            first, end = ((edge - before + cost - 1) // cost for edge in (start, stop))
            for panel in loop(maximum(first, 0), minimum(end, num_panels)):
                yield Group(entry[_EXPERT], entry[_FIRST], entry[_COUNT]), panel


@Kernel
def _choose(
    task: KernelTask,
    scoring: str,
    has_groups: bool,
    *,
    logits: FloatPtr,
    keys: FloatPtr,
    row_stride: Int,
    num_experts: Int,
    top_k: Int,
    num_groups: Int,
    top_k_groups: Int,
    renormalize: Int,
    eps: Float,
    bias: FloatPtr,
    scales: FloatPtr,
    own_start: Int,
    own_stop: Int,
    experts: IntPtr,
    weights: FloatPtr,
) -> None:
    """The experts with the highest keys are chosen, and weighted by their scores."""
    for row in loop(task.first, task.end):
        scores, row_keys = logits + row * row_stride, keys + row * row_stride
        _SCORING[scoring](scores, num_experts)
        for k in loop(0, num_experts, _LANES):
            key = (scores + k).load(_LANES) + (bias + k).load(_LANES)
            # Even a row that is not a number must get different experts that exist.
            key = select(key > _LOWEST, key, _LOWEST)
            (row_keys + k).store(select(_exists(k, num_experts), key, -math.inf))
        if has_groups:
            _keep_best_groups(row_keys, num_experts // num_groups, num_groups, top_k_groups)
        total = Variable(eps)
        for pair in loop(row * top_k, (row + 1) * top_k):
            experts[pair] = best = _argmax(row_keys, num_experts)
            row_keys[best] = constant(-math.inf, F32)
            total.value += scores[best]
        divisor = select(renormalize > 0, total.value, 1.0)
        for pair in loop(row * top_k, (row + 1) * top_k):
            expert = experts[pair]
            weights[pair] = scores[expert] / divisor * scales[expert]
            is_own = (expert >= own_start) & (expert < own_stop)
            experts[pair] = select(is_own, expert - own_start, -1)


def _exists(k: Value, count: Value) -> Value:
    return vector.lane_numbers(_LANES, k) < count.to(I32)


def _largest(values: Pointer, count: Value) -> Value:
    largest = Variable(constant(-math.inf, F32, _LANES))
    for k in loop(0, count, _LANES):
        loaded = select(_exists(k, count), (values + k).load(_LANES), -math.inf)
        largest.value = maximum(largest.value, loaded)
    return vector.reduce(largest.value, maximum)


def _argmax(values: Pointer, count: Value) -> Value:
    """Of equal values, it finds the first."""
    largest, found = _largest(values, count), Variable(count.to(I32).splat(_LANES))
    for k in loop(0, count, _LANES):
        is_largest = (values + k).load(_LANES).equals(largest)
        candidates = select(is_largest, vector.lane_numbers(_LANES, k), found.value)
        found.value = minimum(found.value, candidates)
    return vector.reduce(found.value, minimum).to(I64)


def _softmax(values: Pointer, count: Value) -> None:
    largest, total = _largest(values, count), Variable(vector.zeros(_LANES))
    for k in loop(0, count, _LANES):
        powers = select(_exists(k, count), vector.exp((values + k).load(_LANES) - largest), 0.0)
        (values + k).store(powers)
        total.value += powers
    inverse = 1.0 / vector.reduce(total.value)
    for k in loop(0, count, _LANES):
        (values + k).store((values + k).load(_LANES) * inverse)


def _sigmoid(values: Pointer, count: Value) -> None:
    for k in loop(0, count, _LANES):
        (values + k).store(vector.sigmoid((values + k).load(_LANES)))


_SCORING = {"softmax": _softmax, "sigmoid": _sigmoid}


def _keep_best_groups(keys: Pointer, size: Value, num_groups: Value, kept: Value) -> None:
    """Drops the group whose two highest keys have the lowest sum, until `kept` are left."""
    for _ in loop(kept, num_groups):
        worst, lowest = Variable(constant(0)), Variable(constant(math.inf, F32))
        for group in loop(0, num_groups):
            first, second = (Variable(constant(-math.inf, F32)) for _ in range(2))
            for k in loop(group * size, (group + 1) * size):
                second.value = maximum(second.value, minimum(first.value, keys[k]))
                first.value = maximum(first.value, keys[k])
            total = first.value + second.value
            with when((total > -math.inf) & (total <= lowest.value)):
                worst.value, lowest.value = group, total
        for k in loop(worst.value * size, (worst.value + 1) * size):
            keys[k] = constant(-math.inf, F32)


@Kernel
def _group(
    task: KernelTask,
    *,
    experts: IntPtr,
    num_experts: Int,
    top_k: Int,
    cursors: IntPtr,
    groups: IntPtr,
    sorted_pairs: IntPtr,
    sorted_rows: IntPtr,
) -> None:
    """A counting sort, as one task."""
    for expert in loop(0, num_experts):
        cursors[expert] = constant(0)
    for pair in loop(0, task.end * top_k):
        with when(experts[pair] >= 0):
            cursors[experts[pair]] += 1
    found, first = Variable(constant(0)), Variable(constant(0))
    for expert in loop(0, num_experts):
        count = cursors[expert]
        with when(count > 0):
            entry = groups + (found.value + 1) * _GROUP_FIELDS
            entry[_EXPERT], entry[_FIRST], entry[_COUNT] = expert, first.value, count
            entry[_COST_BEFORE] = first.value + found.value * _READ_COST
            cursors[expert] = first.value
            found.value, first.value = found.value + 1, first.value + count
    groups[_COUNT], groups[_COST_BEFORE] = found.value, first.value + found.value * _READ_COST
    for row in loop(0, task.end):
        for pair in loop(row * top_k, (row + 1) * top_k):
            with when(experts[pair] >= 0):
                cursor = cursors + experts[pair]
                sorted_pairs[cursor[0]], sorted_rows[cursor[0]] = pair, row
                cursor[0] += 1
