"""Wraps transformers' sharded modules in the collectives that their parallel style needs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from wakeful_runtime.engine.distributed.group import ProcessGroup
from wakeful_runtime.engine.distributed.transformers.plan import ModulePlan, ParallelStyle
from wakeful_runtime.engine.distributed.validation import heads_divide

Forward = Callable[..., torch.Tensor]


def wrap_module(module: Any, plan: ModulePlan, group: ProcessGroup) -> None:
    """Sets the module's size to that of its shard, and wraps its `forward`."""
    size, wrapper = _WRAPPERS[plan.style]
    whole = getattr(module, size)
    shard = group.tp.partition(whole, plan.parts)
    setattr(module, size, shard.stop - shard.start)
    if plan.style is ParallelStyle.EMBEDDING_ROWWISE:
        module.padding_idx = None
    if plan.style is ParallelStyle.EXPERT_PARALLEL:
        module._is_expert_parallel = True
    if wrapper:
        module.forward = partial(wrapper, module.forward, group, whole)


def split_attention(module: Any, group: ProcessGroup) -> None:
    """Makes a rank cache only its own heads, although the plan gathers all of them.

    Phi-3 and OLMo 2 have such plans. Only the paged attention looks for this attribute.
    """
    module.attend_own_heads = partial(_attend_own_heads, group)


def _attend_own_heads(
    group: ProcessGroup,
    attend: Forward,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    **extra: Any,
) -> torch.Tensor:
    """Tensors are (num_tokens, heads, head_dim)."""
    num_heads, num_kv_heads = q.shape[1], k.shape[1]
    if not heads_divide(num_heads, num_kv_heads, group.size):
        return attend(q, k, v, **extra)
    own = group.tp.partition(num_kv_heads, min(num_kv_heads, group.size))
    queries = group.tp.partition(num_heads)
    if extra.get("s_aux") is not None:
        extra["s_aux"] = extra["s_aux"][queries]
    attended = attend(q[:, queries], k[:, own], v[:, own], **extra).flatten(1)
    return group.all_gather(attended, attended.shape[1] * group.size).view(len(q), num_heads, -1)


def _gather_outputs(
    forward: Forward, group: ProcessGroup, outputs: int, x: torch.Tensor
) -> torch.Tensor:
    return group.all_gather(forward(x), outputs)


def _sum_outputs(
    forward: Forward, group: ProcessGroup, _inputs: int, x: torch.Tensor
) -> torch.Tensor:
    return group.all_reduce(forward(x))


def _pick_inputs(
    forward: Forward, group: ProcessGroup, inputs: int, x: torch.Tensor
) -> torch.Tensor:
    return group.all_reduce(forward(x[..., group.tp.partition(inputs)].contiguous()))


def _look_up(
    forward: Forward, group: ProcessGroup, vocabulary: int, tokens: torch.Tensor
) -> torch.Tensor:
    own, is_elsewhere = _own_indices(tokens, group.tp.partition(vocabulary))
    vectors = forward(own.masked_fill(is_elsewhere, 0))
    return group.all_reduce(vectors.masked_fill(is_elsewhere[..., None], 0))


def _run_own_experts(
    forward: Forward,
    group: ProcessGroup,
    experts: int,
    x: torch.Tensor,
    chosen: torch.Tensor,
    weights: torch.Tensor,
) -> torch.Tensor:
    """transformers skips the index after the last expert, which marks another rank's here."""
    own, is_elsewhere = _own_indices(chosen, group.tp.partition(experts))
    own = own.masked_fill(is_elsewhere, experts // group.size)
    return group.all_reduce(forward(x, own, weights.masked_fill(is_elsewhere, 0)))


def _own_indices(indices: torch.Tensor, shard: slice) -> tuple[torch.Tensor, torch.Tensor]:
    return indices - shard.start, (indices < shard.start) | (indices >= shard.stop)


# For each style, the module's attribute for the axis that is split, and the wrapper of `forward`.
_WRAPPERS: dict[ParallelStyle, tuple[str, Forward | None]] = {
    ParallelStyle.COLWISE: ("out_features", None),
    ParallelStyle.COLWISE_GATHER_OUTPUT: ("out_features", _gather_outputs),
    ParallelStyle.ROWWISE: ("in_features", _sum_outputs),
    ParallelStyle.ROWWISE_SPLIT_INPUT: ("in_features", _pick_inputs),
    ParallelStyle.EMBEDDING_ROWWISE: ("num_embeddings", _look_up),
    ParallelStyle.EXPERT_PARALLEL: ("num_experts", _run_own_experts),
}
