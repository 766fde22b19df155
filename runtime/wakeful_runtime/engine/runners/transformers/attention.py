"""Takes the place of transformers' attention, and reads what each layer asks of it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

from wakeful_runtime.engine.ops.interface import AttentionSpec
from wakeful_runtime.engine.runners.transformers.architecture import CACHE
from wakeful_runtime.engine.runners.transformers.step import CannotBatch, Step, current_step

IMPLEMENTATION = "wakeful"

_KNOWN_OPTIONS = {"scaling", "sliding_window", "softcap", "s_aux", "is_causal", "dropout"}
# Layers pass these on from the model's own arguments, and attention makes no use of them.
_PASSED_ON = {"position_ids", "position_embeddings", "logits_to_keep", "return_dict"}


def _interface(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """The inputs are (1, heads, num_tokens, size), and the result (1, num_tokens, heads, size)."""
    step = current_step.get()
    assert step is not None, "a batched model runs only within a step"
    q, k, v = (x[0].transpose(0, 1) for x in (query, key, value))
    options |= {"attention_mask": attention_mask, "scaling": options.get("scaling")}
    if options["scaling"] is None:
        options["scaling"] = q.shape[2] ** -0.5
    attend = partial(_attend_padded, step, module)
    if own_heads := getattr(module, "attend_own_heads", None):
        attend = partial(own_heads, attend)
    if latent := getattr(module, "latent_attention", None):
        out = latent(partial(attend, k=k, v=v, **options), q, step.lora_scales)
    else:
        out = attend(q, k, v, **options)
    return out.contiguous()[None], None


AttentionInterface.register(IMPLEMENTATION, _interface)


def _attend_padded(
    step: Step, module: Any, q: Tensor, k: Tensor, v: Tensor, **options: Any
) -> Tensor:
    """The cache holds keys and values of one size, so the shorter are padded with zeros."""
    if k.shape[2] == v.shape[2]:
        return step.attend(module, q, k, v, **options)
    size = max(k.shape[2], v.shape[2])
    padded = (functional.pad(x, (0, size - x.shape[2])) for x in (q, k, v))
    return step.attend(module, *padded, **options)[..., : v.shape[2]]


def read_spec(
    config: Any, module: Any, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]
) -> AttentionSpec:
    """Raises `CannotBatch` if a layer asks for what the paged attention does not do."""
    given = {name for name, value in options.items() if value is not None and value is not False}
    if "indices" in given:
        # The mask says the same as the indices of the chosen tokens.
        given -= {"indices", "attention_mask"}
    if unknown := given - _KNOWN_OPTIONS - _PASSED_ON:
        raise CannotBatch(f"its attention needs {min(unknown)}, which the paged attention lacks")
    if not len(q) == len(k) == len(v) or k.shape[1] != v.shape[1]:
        raise CannotBatch("its attention does not have a key and a value for each token")
    if not getattr(module, "is_causal", True):
        raise CannotBatch("its attention is not causal")
    # Some families put the window only in the mask, which is not built for this interface.
    types, layer = getattr(config, "layer_types", None), getattr(module, "layer_idx", None)
    if types and layer is None and any("sliding" in x or "chunked" in x for x in types):
        raise CannotBatch("its attention does not say which type of layer it is in")
    layer_type = types[layer or 0] if types else "sliding_attention"
    has_window = "sliding" in layer_type and hasattr(type(config), "sliding_window")
    window = options.get("sliding_window", config.sliding_window if has_window else None)
    if is_chunked := layer_type == "chunked_attention":
        window = config.attention_chunk_size
    return AttentionSpec(
        num_heads=q.shape[1],
        num_kv_heads=k.shape[1],
        head_dim=k.shape[2],
        scale=options["scaling"],
        sliding_window=window or None,
        soft_cap=options.get("softcap") or None,
        has_sinks="s_aux" in given,
        is_chunked=is_chunked,
        is_latent=hasattr(module, "latent_attention"),
    )


def give_positions(model: Any) -> None:
    """Llama 4 scales queries by their position, which it counts on from its cache's length."""

    def add_cache(_: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        step = current_step.get()
        return (args, kwargs | {CACHE: _PositionsAsCache(step.positions)}) if step else None

    for module in model.modules():
        if getattr(module, "attn_temperature_tuning", False):
            module.register_forward_pre_hook(add_cache, with_kwargs=True)


class _PositionsAsCache:
    """Holds nothing, but has a length for each row: that which puts the row at its position."""

    def __init__(self, positions: Tensor) -> None:
        self._positions = positions

    def get_seq_length(self, _layer: int) -> Tensor:
        return self._positions - torch.arange(len(self._positions), device=self._positions.device)

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return keys, values
