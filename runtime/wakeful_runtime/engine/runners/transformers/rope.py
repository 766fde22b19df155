"""The kinds of RoPE whose frequencies transformers picks by the length of the sequence."""

import logging
from typing import Any

import torch
from torch.utils._pytree import tree_map

logger = logging.getLogger(__name__)


def rotaries(model: Any) -> list[Any]:
    return [module for module in model.modules() if hasattr(module, "rope_type")]


def fix_long_rope(model: Any, context_length: int) -> None:
    """Gives every sequence the factors that transformers gives one as long as the context.

    Its switch from the short factors to the long ones would outdate all cached keys.
    """

    def add_last_position(_: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        x, positions, *rest = (*args, kwargs["position_ids"]) if len(args) == 1 else args
        last = torch.full_like(positions[..., :1], context_length - 1)
        others = {name: each for name, each in kwargs.items() if name != "position_ids"}
        return (x, torch.cat([positions, last], dim=-1), *rest), others

    def drop_last_position(_: Any, __: Any, output: Any) -> Any:
        return tree_map(lambda each: each[..., :-1, :], output)

    long_ropes = [each for each in rotaries(model) if "longrope" in str(each.rope_type)]
    for rotary in long_ropes:
        rotary.register_forward_pre_hook(add_last_position, with_kwargs=True)
        rotary.register_forward_hook(drop_last_position)
    if long_ropes:
        logger.info("LongRoPE uses the factors for %d tokens at every position.", context_length)


def prepare_dynamic_rope(model: Any, context_length: int) -> bool:
    """Returns whether dynamic scaling sets in within the context."""
    dynamic = [each for each in rotaries(model) if "dynamic" in str(each.rope_type)]
    if not dynamic or context_length <= dynamic[0].original_max_seq_len:
        return False
    for rotary in dynamic:
        rotary.register_forward_pre_hook(_reset_frequencies)
    return True


def _reset_frequencies(rotary: Any, _inputs: Any) -> None:
    """Otherwise transformers keeps the frequencies of the longest sequence that it has seen."""
    fields = vars(rotary)
    for name in [name for name in fields if name.endswith("max_seq_len_cached")]:
        fields[name] = rotary.original_max_seq_len
        layers = name.removesuffix("max_seq_len_cached")
        if (original := getattr(rotary, f"{layers}original_inv_freq", None)) is not None:
            setattr(rotary, f"{layers}inv_freq", original)
