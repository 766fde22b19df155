"""Routed experts in torch. A *pair* is one of a row's `top_k` choices, and has a row of its own.

Only the device knows which experts a step chose. Triton's kernels multiply by a whole stack in one
launch, which a CUDA graph can replay. Without them the host waits for the choice, and then launches
one product for each expert.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from wakeful_runtime.engine.ops.moe import Experts, Routing
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.linear import LinearMethod, UnquantizedLinearMethod
from wakeful_runtime.engine.ops.torch.packed_linear import (
    MAX_GATHERED_ROWS,
    PackedLinearMethod,
    in_order,
)
from wakeful_runtime.engine.ops.torch.tiled import Scheme, TiledWeight
from wakeful_runtime.engine.ops.triton import KERNELS, is_usable

if TYPE_CHECKING:
    from wakeful_runtime.engine.ops.triton.matmul import Matmul, SortedPairs


@dataclass(frozen=True)
class Pairs:
    """A step's choices. Pairs are numbered row by row."""

    chosen: Tensor
    """Shaped (num_tokens, top_k)."""
    own: range
    """This rank's experts. The pairs of any others get numbers that mean nothing."""
    lora_scales: Tensor | None = None

    @cached_property
    def experts(self) -> Tensor:
        """For each pair, an index into this rank's experts, or their number."""
        own = self.chosen.flatten() - self.own.start
        return own.masked_fill_((own < 0) | (own >= len(self.own)), len(self.own))

    @cached_property
    def valid_experts(self) -> Tensor:
        return self.experts.clamp(max=len(self.own) - 1)

    @cached_property
    def on_device(self) -> "SortedPairs":
        from wakeful_runtime.engine.ops.triton.experts import sort_pairs

        return sort_pairs(self.chosen, self.own)

    @cached_property
    def on_host(self) -> tuple[Tensor, list[tuple[int, int]]]:
        """Returns the pairs sorted by expert, and each expert's range. The host must wait."""
        experts, order = self.experts.sort(stable=True)
        each = torch.arange(len(self.own), device=experts.device)
        return order, list(pairwise([0, *torch.searchsorted(experts, each, right=True).tolist()]))

    def spread(self, x: Tensor) -> Tensor:
        """Gives each pair a row, if it has none yet."""
        count = self.chosen.numel() // len(x)
        return x[:, None].expand(-1, count, -1).flatten(0, 1)

    def weighted_sum(self, outputs: Tensor, weights: Tensor) -> Tensor:
        outputs = outputs.masked_fill_(self.experts[:, None] == len(self.own), 0)
        return torch.bmm(weights.to(outputs.dtype)[:, None], outputs.view(*weights.shape, -1))[:, 0]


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
        self, matrices: Sequence[LinearMethod], bias: Tensor | None, stacked: Tensor | None = None
    ) -> None:
        """`stacked` spares a copy, where the matrices are views of one tensor of floats."""
        self._matrices, self._bias, first = matrices, bias, matrices[0]
        self._updates: list[_Update] = []
        self._kernel: Matmul | None = None
        self._orders: Tensor | None = None
        scheme = _common_scheme(matrices)
        if scheme and is_usable("experts", first.device, first.dtype, scheme):
            from wakeful_runtime.engine.ops.triton import matmul

            weight = _stack(matrices) if stacked is None else stacked
            self._kernel = matmul.Matmul(scheme, weight, first.in_features)
            self._orders = weight.order if isinstance(weight, TiledWeight) else None

    @property
    def is_grouped(self) -> bool:
        """Whether one launch multiplies by all of the experts, and the host need not wait."""
        return self._kernel is not None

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

    def remove_lora(self, adapter: int) -> None:
        self._updates = [each for each in self._updates if each.adapter != adapter]

    def __call__(self, x: Tensor, pairs: Pairs) -> Tensor:
        """`x` has a row for each token or for each pair, and the result one for each pair."""
        x = x.to(self._matrices[0].dtype)
        if self._kernel is None:
            out = self._multiply_each(x, pairs)
        elif self._orders is not None and len(pairs.chosen) > MAX_GATHERED_ROWS:
            ordered = in_order(pairs.spread(x), self._orders[pairs.valid_experts])
            out = self._kernel(ordered, self._bias, routed=pairs.on_device, is_in_order=True)
        else:
            out = self._kernel(x, self._bias, routed=pairs.on_device)
        if pairs.lora_scales is not None and self._updates:
            self._add_lora(out, pairs.spread(x), pairs.experts, pairs.spread(pairs.lora_scales))
        return out

    def _multiply_each(self, x: Tensor, pairs: Pairs) -> Tensor:
        order, ranges = pairs.on_host
        x = x[order // (len(order) // len(x))]
        by_expert = x.new_empty(len(x), self._matrices[0].out_features)
        for matrix, (first, end) in zip(self._matrices, ranges, strict=True):
            if first < end:
                by_expert[first:end] = matrix(x[first:end])
        out = torch.empty_like(by_expert).index_copy_(0, order, by_expert)
        return out if self._bias is None else out.add_(self._bias[pairs.valid_experts])

    def _add_lora(self, out: Tensor, x: Tensor, experts: Tensor, scales: Tensor) -> None:
        """As in `TorchLoRAStack`, a pair's scales zero the ranks that are not its own."""
        is_own = experts[:, None] == torch.arange(len(self._matrices), device=x.device)
        for adapter, outputs, a, b in self._updates:
            low_rank = functional.linear(x, a.flatten(0, 1)).view(len(x), len(a), -1)
            low_rank *= (is_own * scales[:, adapter, None])[..., None]
            out[:, outputs].addmm_(low_rank.flatten(1), b.flatten(0, 1))


def is_grouped(experts: Experts) -> bool:
    return bool(experts.gate_up.is_grouped and experts.down.is_grouped)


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
    residual: Tensor | None = None,
) -> Tensor:
    """As `Ops.experts`."""
    if not len(x):
        return x if residual is None else residual

    def outputs(pairs: Pairs) -> Tensor:
        out: Tensor = experts.down(activate(experts.gate_up(x, pairs)), pairs)
        return out

    if is_grouped(experts):
        from wakeful_runtime.engine.ops.triton import experts as kernels

        chosen, weights = kernels.choose_experts(logits, routing)
        pairs = Pairs(chosen, experts.own, lora_scales)
        return kernels.weighted_sum(outputs(pairs), chosen, weights, experts.own, residual)
    chosen, weights = choose_experts(logits, routing)
    pairs = Pairs(chosen, experts.own, lora_scales)
    out = pairs.weighted_sum(outputs(pairs), weights)
    return out if residual is None else residual.add_(out)


def _common_scheme(matrices: Sequence[LinearMethod]) -> Scheme | None:
    """Returns None if the matrices cannot be stacked."""
    schemes = {_scheme(each) for each in matrices}
    shapes = {tuple(tensor.shape for tensor in each.tensors) for each in matrices}
    if len(schemes) == len(shapes) == 1 and None not in schemes:
        return schemes.pop()
    cause = "a layer's experts differ in format"
    cuda.fall_back(matrices[0].device, "The experts kernel", cause, KERNELS["experts"])
    return None


def _scheme(matrix: LinearMethod) -> Scheme | None:
    if isinstance(matrix, PackedLinearMethod):
        return matrix.scheme
    return Scheme("float") if isinstance(matrix, UnquantizedLinearMethod) else None


def _stack(matrices: Sequence[LinearMethod]) -> TiledWeight | Tensor:
    """Each matrix's tensors become views of the stacks, so that their own memory is freed."""
    stacks = []
    for tensors in zip(*(each.tensors for each in matrices), strict=True):
        stacks.append(torch.stack(tensors))
        for each, view in zip(tensors, stacks[-1], strict=True):
            each.data = view
    return TiledWeight(*stacks) if isinstance(matrices[0], PackedLinearMethod) else stacks[0]
