"""Routed experts in torch. A *pair* is one of a row's `top_k` choices, and has a row of its own.

Only the device knows which experts a step chose. There are three ways to multiply by them:

| Way                                   | For                          | In a CUDA graph |
|---------------------------------------|------------------------------|-----------------|
| One grouped product                   | bfloat16, from Hopper on     | Yes             |
| A copy of each pair's expert, in turn | Few rows and small experts   | Yes             |
| One product for each expert           | The rest. The host must wait | No              |
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops.moe import ClampedSwiGLU, Experts, Routing
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.linear import LinearMethod, UnquantizedLinearMethod
from wakeful_runtime.utils.units import MIB

# Beyond either, copying the pairs' experts takes longer than a launch from Python for each expert.
_MAX_COPIED_BYTES = 256 * MIB
_MAX_COPIED_PAIRS = 64
# Larger experts keep the device busy by themselves, and a copy of one would waste much memory.
_MAX_COPIED_EXPERT_BYTES = 32 * MIB
_ANY_COUNT = 1 << 30
# The grouped product needs rows that start on multiples of 16 bytes.
_ALIGNMENT = 8


@dataclass(frozen=True)
class _Pairs:
    """A step's pairs, sorted by expert. Those of other ranks' experts come last."""

    experts: Tensor
    """An index into this rank's experts, or their number."""
    num_experts: int
    lora_scales: Tensor | None

    @cached_property
    def ends(self) -> Tensor:
        """Where each expert's pairs end."""
        each = torch.arange(self.num_experts, device=self.experts.device)
        return torch.searchsorted(self.experts, each, right=True, out_int32=True)

    @cached_property
    def ranges(self) -> list[tuple[int, int]]:
        """Makes the host wait for the device."""
        return list(pairwise([0, *self.ends.tolist()]))

    @cached_property
    def valid_experts(self) -> Tensor:
        return self.experts.clamp(max=self.num_experts - 1)


class _Update(NamedTuple):
    adapter: int
    outputs: slice
    a: Tensor
    """Shaped (experts, rank, in_features)."""
    b: Tensor
    """Shaped (experts, rank, out_features)."""


class TorchExpertStack:
    """An `ExpertStack`."""

    def __init__(
        self,
        matrices: Sequence[LinearMethod],
        bias: Tensor | None,
        has_grouped_product: Callable[[], bool],
    ) -> None:
        self._matrices, self._bias, first = matrices, bias, matrices[0]
        self._updates: list[_Update] = []
        self._stacked: list[Tensor] = []
        self._copy: LinearMethod | None = None
        self.max_pairs_without_sync = 0
        if not cuda.graph_capturer(first.device) or len({*map(_layout, matrices)}) > 1:
            return
        is_aligned = not (first.in_features % _ALIGNMENT or first.out_features % _ALIGNMENT)
        size = sum(each.nbytes for each in first.tensors)
        if type(first) is UnquantizedLinearMethod and is_aligned and has_grouped_product():
            self.max_pairs_without_sync = _ANY_COUNT
        elif size <= _MAX_COPIED_EXPERT_BYTES:
            self.max_pairs_without_sync = min(_MAX_COPIED_BYTES // size, _MAX_COPIED_PAIRS)
            self._copy = copy.deepcopy(first)
        else:
            return
        self._stacked = [_stack(same) for same in zip(*(x.tensors for x in matrices), strict=True)]

    def add_lora(
        self, adapter: int, outputs: range, a: NDArray[np.float32], b: NDArray[np.float32]
    ) -> int:
        first = self._matrices[0]
        factors = [
            torch.from_numpy(np.ascontiguousarray(each)).to(first.device, first.dtype)
            for each in (a, b.transpose(0, 2, 1))
        ]
        self._updates.append(_Update(adapter, slice(outputs.start, outputs.stop), *factors))
        return sum(each.nbytes for each in factors)

    def __call__(self, x: Tensor, pairs: _Pairs) -> Tensor:
        """The rows of other ranks' pairs get numbers that mean nothing."""
        out = self._multiply(x, pairs)
        if self._bias is not None:
            out += self._bias[pairs.valid_experts]
        if pairs.lora_scales is not None and self._updates:
            self._add_lora(out, x, pairs.experts, pairs.lora_scales)
        return out

    def _multiply(self, x: Tensor, pairs: _Pairs) -> Tensor:
        if len(x) > self.max_pairs_without_sync:
            out = x.new_empty(len(x), self._matrices[0].out_features)
            for matrix, (first, end) in zip(self._matrices, pairs.ranges, strict=True):
                if first < end:
                    out[first:end] = matrix(x[first:end])
            return out
        if self._copy is None:
            return functional.grouped_mm(x, self._stacked[0].mT, offs=pairs.ends)
        rows = []
        for row, expert in zip(x[:, None], pairs.valid_experts[:, None], strict=True):
            for stacked, own in zip(self._stacked, self._copy.tensors, strict=True):
                torch.index_select(stacked, 0, expert, out=own[None])
            rows.append(self._copy(row))
        return torch.cat(rows)

    def _add_lora(self, out: Tensor, x: Tensor, experts: Tensor, scales: Tensor) -> None:
        """As in `TorchLoRAStack`, a pair's scales zero the ranks that are not its own."""
        is_own = experts[:, None] == torch.arange(len(self._matrices), device=x.device)
        for adapter, outputs, a, b in self._updates:
            low_rank = functional.linear(x, a.flatten(0, 1)).view(len(x), len(a), -1)
            low_rank *= (is_own * scales[:, adapter, None])[..., None]
            out[:, outputs].addmm_(low_rank.flatten(1), b.flatten(0, 1))


def max_rows_without_sync(routing: Routing, experts: Experts) -> int:
    """A power of two or 0, so that a step that a graph pads to its next size is within it too."""
    pairs = min(experts.gate_up.max_pairs_without_sync, experts.down.max_pairs_without_sync)
    return int(1 << (pairs // routing.spec.top_k).bit_length() >> 1)


def choose_experts(logits: Tensor, routing: Routing) -> tuple[Tensor, Tensor]:
    """Returns each row's experts and their weights, both shaped (num_tokens, top_k)."""
    spec = routing.spec
    scores = logits.softmax(dim=1) if spec.scoring == "softmax" else logits.sigmoid()
    keys = scores if routing.correction_bias is None else scores + routing.correction_bias
    if spec.top_k_groups < spec.num_groups:
        grouped = keys.view(len(keys), spec.num_groups, -1)
        sums = grouped.topk(2).values.sum(dim=2)
        dropped = sums.topk(spec.num_groups - spec.top_k_groups, largest=False).indices
        places = dropped[..., None].expand(-1, -1, grouped.shape[2])
        keys = grouped.scatter(1, places, -torch.inf).flatten(1)
    chosen = keys.topk(spec.top_k).indices
    weights = scores.gather(1, chosen)
    if spec.renormalize:
        total = weights.sum(dim=1, keepdim=True)
        weights /= total.add_(spec.eps) if spec.eps else total
    if routing.expert_scales is not None:
        weights *= routing.expert_scales[chosen]
    return chosen, weights if spec.scale == 1 else weights.mul_(spec.scale)


def run_experts(
    x: Tensor,
    logits: Tensor,
    routing: Routing,
    experts: Experts,
    activate: Callable[[Tensor], Tensor],
    lora_scales: Tensor | None,
) -> Tensor:
    chosen, weights = choose_experts(logits, routing)
    own, is_sharded = experts.own, len(experts.own) < routing.spec.num_experts
    if is_sharded:
        is_elsewhere = (chosen < own.start) | (chosen >= own.stop)
        chosen = (chosen - own.start).masked_fill_(is_elsewhere, len(own))
    sorted_experts, order = chosen.flatten().sort(stable=True)
    rows = order // routing.spec.top_k
    pairs = _Pairs(sorted_experts, len(own), None if lora_scales is None else lora_scales[rows])
    outputs = experts.down(activate(experts.gate_up(x[rows], pairs)), pairs)
    by_row = torch.empty_like(outputs).index_copy_(0, order, outputs).view(*chosen.shape, -1)
    if is_sharded:
        by_row.masked_fill_(is_elsewhere[..., None], 0)
    return torch.bmm(weights.to(x.dtype)[:, None], by_row)[:, 0]


def clamped_swiglu(x: Tensor, activation: ClampedSwiGLU) -> Tensor:
    gate = x[:, 0::2].clamp(max=activation.limit)
    up = x[:, 1::2].clamp(-activation.limit, activation.limit)
    return (gate * activation.alpha).sigmoid_().mul_(gate).mul_(up.add_(1))


def has_grouped_product(dtype: torch.dtype, device: torch.device) -> bool:
    """Elsewhere torch has only a loop of its own, which reads the groups' sizes on the host."""

    @torch.inference_mode()
    def self_test() -> None:
        cuda.require_capability(device, 9)
        random = torch.randn(136, 64, generator=torch.Generator().manual_seed(0))
        x, weights = random[:40].to(device, dtype), random[40:].view(3, 32, 64).to(device, dtype)
        ends = torch.tensor([1, 2, 40], dtype=torch.int32, device=device)
        out, capture = x.new_empty(40, 32), cuda.graph_capturer(device)
        assert capture

        def multiply() -> None:
            out.copy_(functional.grouped_mm(x, weights.mT, offs=ends))

        replay = capture(multiply)
        ends[:2] = 7
        replay()
        cuda.check_close(out, torch.cat([x[:7] @ weights[0].T, x[7:] @ weights[2].T]), 0.02)

    instead = "steps of more than a few rows launch each expert from Python, which is slower"
    is_suited = dtype == torch.bfloat16
    return is_suited and cuda.passes_self_test(device, "The grouped product", instead, self_test)


def _layout(matrix: LinearMethod) -> object:
    return type(matrix), *((each.shape, each.dtype) for each in matrix.tensors)


def _stack(tensors: tuple[Tensor, ...]) -> Tensor:
    """Each tensor becomes a view of the stack, so that its own memory is freed."""
    stacked = torch.stack(tensors)
    for each, view in zip(tensors, stacked, strict=True):
        each.data = view
    return stacked
