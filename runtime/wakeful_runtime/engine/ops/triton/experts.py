"""What surrounds the experts' products: the choice, the sort by expert, and the weighted sum.

Each is one launch whose size depends only on the number of rows. No atomic decides an order, so the
results are the same at every run.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wakeful_runtime.engine.ops.moe import Routing, RoutingSpec
from wakeful_runtime.engine.ops.torch import cuda, moe
from wakeful_runtime.engine.ops.torch.tiled import Scheme, TiledWeight
from wakeful_runtime.engine.ops.triton.matmul import (
    Matmul,
    SortedPairs,
    random_weight,
    require_16_bits,
)

_BLOCK = 1024
_NEVER = tl.constexpr(float("-inf"))


@triton.jit
def _in_best_groups(keys, groups, top_k_groups, max_groups: tl.constexpr):
    """Whether each expert's group is among the best, by the sum of its two highest keys."""
    experts, each = tl.arange(0, keys.shape[0]), tl.arange(0, max_groups)
    is_member = groups == each[:, None]
    members = tl.where(is_member, keys, _NEVER)
    best = tl.max(members, 1)
    at = tl.min(tl.where(members == best[:, None], experts, keys.shape[0]), 1)
    sums = best + tl.max(tl.where(experts == at[:, None], _NEVER, members), 1)
    is_ahead = (sums > sums[:, None]) | (sums == sums[:, None]) & (each < each[:, None])
    is_kept = tl.sum(is_ahead.to(tl.int32), 1) < top_k_groups
    return tl.sum((is_member & is_kept[:, None]).to(tl.int32), 0) > 0


@triton.jit
def _choose(
    logits,
    correction_bias,
    expert_scales,
    chosen,
    weights,
    eps,
    scale,
    num_experts: tl.constexpr,
    top_k: tl.constexpr,
    is_softmax: tl.constexpr,
    renormalize: tl.constexpr,
    num_groups: tl.constexpr,
    top_k_groups: tl.constexpr,
    max_experts: tl.constexpr,
    max_groups: tl.constexpr,
    max_slots: tl.constexpr,
):
    row, experts, slots = tl.program_id(0), tl.arange(0, max_experts), tl.arange(0, max_slots)
    exists = experts < num_experts
    scores = tl.load(logits + row * num_experts + experts, exists, _NEVER).to(tl.float32)
    if is_softmax:
        scores = tl.exp(scores - tl.max(scores))
        scores /= tl.sum(scores)
    else:
        scores = tl.sigmoid(scores)
    keys = scores
    if correction_bias is not None:
        keys += tl.load(correction_bias + experts, exists)
    # A row of NaN must still choose experts that exist.
    keys = tl.where(exists & (keys > _NEVER), keys, _NEVER)
    if top_k_groups < num_groups:
        groups = experts // (num_experts // num_groups)
        keys = tl.where(_in_best_groups(keys, groups, top_k_groups, max_groups), keys, _NEVER)
    picks, shares = tl.zeros_like(slots), tl.zeros((max_slots,), tl.float32)
    for slot in range(top_k):
        best = tl.min(tl.where(keys == tl.max(keys), experts, max_experts))
        picks = tl.where(slots == slot, best, picks)
        shares = tl.where(slots == slot, tl.sum(tl.where(experts == best, scores, 0.0)), shares)
        keys = tl.where(experts == best, _NEVER, keys)
    if renormalize:
        shares /= tl.sum(shares) + eps
    if expert_scales is not None:
        shares *= tl.load(expert_scales + picks)
    tl.store(chosen + row * top_k + slots, picks, slots < top_k)
    tl.store(weights + row * top_k + slots, shares * scale, slots < top_k)


@triton.jit(do_not_specialize=["num_pairs", "first_expert"])
def _sort(chosen, pairs, bounds, num_pairs, first_expert, block: tl.constexpr):
    """A counting sort. Each expert counts the pairs of those before it, and then lists its own."""
    expert, end = tl.program_id(0), 0
    for first in range(0, num_pairs, block):
        each = first + tl.arange(0, block)
        experts = tl.load(chosen + each, each < num_pairs, -1) - first_expert
        end += tl.sum(((experts >= 0) & (experts < expert)).to(tl.int32))
    tl.store(bounds, 0, expert == 0)
    for first in range(0, num_pairs, block):
        each = first + tl.arange(0, block)
        is_own = tl.load(chosen + each, each < num_pairs, -1) - first_expert == expert
        tl.store(pairs + end + tl.cumsum(is_own.to(tl.int32), 0) - 1, each, is_own)
        end += tl.sum(is_own.to(tl.int32))
    tl.store(bounds + expert + 1, end)


@triton.jit(do_not_specialize=["first_expert", "end_expert", "accumulates"])
def _weighted_sum(
    outputs,
    chosen,
    weights,
    out,
    width,
    first_expert,
    end_expert,
    accumulates,
    top_k: tl.constexpr,
    block: tl.constexpr,
):
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    exists = columns < width
    sums = tl.load(out + row * width + columns, exists & (accumulates != 0), 0.0).to(tl.float32)
    for slot in tl.static_range(top_k):
        pair = row * top_k + slot
        expert = tl.load(chosen + pair)
        is_own = (expert >= first_expert) & (expert < end_expert)
        output = tl.load(outputs + pair * width + columns, exists & is_own, 0.0)
        sums += output.to(tl.float32) * tl.load(weights + pair).to(tl.float32)
    tl.store(out + row * width + columns, sums, exists)


def choose_experts(logits: Tensor, routing: Routing) -> tuple[Tensor, Tensor]:
    """Returns each row's experts and their weights, both shaped (num_tokens, top_k)."""
    spec = routing.spec
    chosen = logits.new_empty(len(logits), spec.top_k, dtype=torch.int32)
    weights = torch.empty_like(chosen, dtype=torch.float32)
    _choose[(len(logits),)](
        logits.contiguous(),
        routing.correction_bias,
        routing.expert_scales,
        chosen,
        weights,
        float(spec.eps),
        float(spec.scale),
        spec.num_experts,
        spec.top_k,
        spec.scoring == "softmax",
        spec.renormalize,
        spec.num_groups,
        spec.top_k_groups,
        *map(triton.next_power_of_2, (spec.num_experts, spec.num_groups, spec.top_k)),
        num_warps=1,
    )
    return chosen, weights


def sort_pairs(chosen: Tensor, own: range) -> SortedPairs:
    """Leaves out the pairs of experts that are not in `own`."""
    pairs = chosen.new_empty(chosen.numel(), dtype=torch.int32)
    bounds = pairs.new_empty(len(own) + 1)
    _sort[(len(own),)](chosen.contiguous(), pairs, bounds, len(pairs), own.start, _BLOCK)
    return SortedPairs(pairs, bounds)


def weighted_sum(
    outputs: Tensor, chosen: Tensor, weights: Tensor, own: range, residual: Tensor | None = None
) -> Tensor:
    """Sums each row's pairs whose experts are in `own`, or adds that to `residual` in place."""
    (num_rows, top_k), width = chosen.shape, outputs.shape[1]
    out = outputs.new_empty(num_rows, width) if residual is None else residual.contiguous()
    _weighted_sum[num_rows, triton.cdiv(width, _BLOCK)](
        *(each.contiguous() for each in (outputs, chosen, weights)),
        out,
        width,
        own.start,
        own.stop,
        int(residual is not None),
        top_k,
        _BLOCK,
    )
    return out


def check(device: torch.device, dtype: torch.dtype, scheme: Scheme) -> None:
    """Runs one layer of a rank's experts, with few enough rows to split and with each block."""
    require_16_bits(dtype)
    generator, shape, own = torch.Generator().manual_seed(0), (80, 1120), range(2, 5)
    weight: TiledWeight | Tensor
    if scheme.element == "float":
        weight = torch.randn(len(own), *shape, generator=generator).to(dtype)
        dense = weight.float()
    else:
        tiled, floats = zip(*(random_weight(scheme, shape, dtype, n) for n in own), strict=True)
        stacks = (None if x[0] is None else torch.stack(x) for x in zip(*tiled, strict=True))
        weight, dense = TiledWeight._make(stacks), torch.stack(floats)
    multiply = Matmul(scheme, weight.to(device), shape[1])
    routing = Routing(RoutingSpec(num_experts=6, top_k=4, num_groups=3, top_k_groups=2))
    for count in (1, 19, 100):
        x = torch.randn(count, shape[1], generator=generator).to(dtype)
        logits = torch.randn(count, 6, generator=generator)
        shares = torch.zeros_like(logits).scatter_(1, *moe.choose_experts(logits, routing))
        expected = torch.einsum("me,enm->mn", shares[:, own], dense @ x.float().T)
        chosen, weights = choose_experts(logits.to(device), routing)
        outputs = multiply(x.to(device), routed=sort_pairs(chosen, own))
        cuda.check_close(weighted_sum(outputs, chosen, weights, own).cpu(), expected, 0.015)
