"""What a layer that holds only a share of its weights must exchange with the other ranks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from wakeful_runtime.engine.distributed.group import ProcessGroup
from wakeful_runtime.engine.distributed.transformers.plan import Cut, Style, heads_divide

Forward = Callable[..., torch.Tensor]


def connect(module: Any, cut: Cut, group: ProcessGroup) -> None:
    """Gives the module the sizes of its share, and the collectives that its style needs."""
    size, exchange = _WAYS[cut.style]
    whole = getattr(module, size)
    share = group.share(whole, cut.parts)
    setattr(module, size, share.stop - share.start)
    if cut.style is Style.VOCABULARY:
        module.padding_idx = None
    if cut.style is Style.EXPERTS:
        module._is_expert_parallel = True
    if exchange:
        module.forward = partial(exchange, module.forward, group, whole)


def split_attention(module: Any, group: ProcessGroup) -> None:
    """Where a plan gathers queries, keys and values (Phi-3, OLMo 2), a rank still keeps only its
    own heads' cache. A module that is not given the runner's `attend` is left as it is."""

    def narrow(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if "attend" in kwargs:
            kwargs = kwargs | {"attend": partial(_attend_own_heads, kwargs["attend"], group)}
        return args, kwargs

    module.register_forward_pre_hook(narrow, with_kwargs=True)


def _attend_own_heads(
    attend: Forward,
    group: ProcessGroup,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    **extra: Any,
) -> torch.Tensor:
    """Tensors are (rows, heads, head_dim)."""
    queries, keys = q.shape[1], k.shape[1]
    if not heads_divide(queries, keys, group.size):
        return attend(q, k, v, **extra)
    own = group.share(keys, min(keys, group.size))
    attended = attend(q[:, group.share(queries)], k[:, own], v[:, own], **extra).flatten(1)
    return group.gather(attended, attended.shape[1] * group.size).view(len(q), queries, -1)


def _gather_outputs(
    forward: Forward, group: ProcessGroup, outputs: int, x: torch.Tensor
) -> torch.Tensor:
    return group.gather(forward(x), outputs)


def _sum_outputs(
    forward: Forward, group: ProcessGroup, _inputs: int, x: torch.Tensor
) -> torch.Tensor:
    return group.sum(forward(x))


def _pick_inputs(
    forward: Forward, group: ProcessGroup, inputs: int, x: torch.Tensor
) -> torch.Tensor:
    return group.sum(forward(x[..., group.share(inputs)].contiguous()))


def _look_up(
    forward: Forward, group: ProcessGroup, vocabulary: int, tokens: torch.Tensor
) -> torch.Tensor:
    own, is_elsewhere = _own_indices(tokens, group.share(vocabulary))
    vectors = forward(own.masked_fill(is_elsewhere, 0))
    return group.sum(vectors.masked_fill(is_elsewhere[..., None], 0))


def _ask_experts(
    forward: Forward,
    group: ProcessGroup,
    experts: int,
    x: torch.Tensor,
    chosen: torch.Tensor,
    weights: torch.Tensor,
) -> torch.Tensor:
    """To transformers' experts, one past the last is an expert of another rank."""
    own, is_elsewhere = _own_indices(chosen, group.share(experts))
    own = own.masked_fill(is_elsewhere, experts // group.size)
    return group.sum(forward(x, own, weights.masked_fill(is_elsewhere, 0)))


def _own_indices(indices: torch.Tensor, share: slice) -> tuple[torch.Tensor, torch.Tensor]:
    return indices - share.start, (indices < share.start) | (indices >= share.stop)


# By style: the module's attribute for the axis that is cut, and what takes its forward's place.
_WAYS: dict[Style, tuple[str, Forward | None]] = {
    Style.OUTPUTS: ("out_features", None),
    Style.GATHERED_OUTPUTS: ("out_features", _gather_outputs),
    Style.INPUTS: ("in_features", _sum_outputs),
    Style.WHOLE_INPUTS: ("in_features", _pick_inputs),
    Style.VOCABULARY: ("num_embeddings", _look_up),
    Style.EXPERTS: ("num_experts", _ask_experts),
}
