"""Reads the config of a Llama-layout model without transformers.

Whatever is not plainly understood here gives None, and is left to transformers.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.models.rope import read_frequencies
from wakeful_runtime.engine.ops.cpu.kernels.cache import Heads

# What transformers assumes for a field that older checkpoints of a family leave out.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"rope_theta": 10000.0, "num_key_value_heads": None, "tie_word_embeddings": False},
    "mistral": {"sliding_window": 4096, "tie_word_embeddings": False},
    "qwen2": {"use_sliding_window": False, "tie_word_embeddings": False},
    "qwen3": {"use_sliding_window": False, "tie_word_embeddings": False, "head_dim": 128},
    "smollm3": {"use_sliding_window": False, "tie_word_embeddings": True},
}


@dataclass(frozen=True, slots=True)
class LayerLayout:
    window: int
    """0 is none."""
    rotates: bool
    scale: float
    """Of the attention's scores."""


@dataclass(frozen=True, slots=True)
class Layout:
    vocab_size: int
    hidden: int
    intermediate: int
    heads: Heads
    epsilon: float
    frequencies: NDArray[np.float32]
    norms_heads: bool
    ties_embeddings: bool
    layers: tuple[LayerLayout, ...]


def read_layout(config: Mapping[str, Any]) -> Layout | None:
    try:
        return _read(_DEFAULTS[config["model_type"]] | dict(config))
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return None


def _read(config: dict[str, Any]) -> Layout | None:
    hidden, queries = _count(config["hidden_size"]), _count(config["num_attention_heads"])
    heads = Heads(
        queries=queries,
        keys=_count(config["num_key_value_heads"] or queries),
        dim=_count(config.get("head_dim") or hidden // queries),
    )
    rope = read_frequencies(config, heads.dim)
    if (
        rope is None
        or heads.dim % 2
        or heads.queries % heads.keys
        or config["hidden_act"] != "silu"
        or "max_position_embeddings" not in config
    ):
        return None
    frequencies, gain = rope
    layers = range(_count(config["num_hidden_layers"]))
    return Layout(
        vocab_size=_count(config["vocab_size"]),
        hidden=hidden,
        intermediate=_count(config["intermediate_size"]),
        heads=heads,
        epsilon=float(config["rms_norm_eps"]),
        frequencies=frequencies,
        norms_heads=config["model_type"] == "qwen3",
        ties_embeddings=bool(config["tie_word_embeddings"]),
        layers=tuple(_layer(config, n, heads.dim, gain) for n in layers),
    )


def _layer(config: dict[str, Any], index: int, dim: int, gain: float) -> LayerLayout:
    family = config["model_type"]
    if family in ("llama", "mistral") and not config.get("layer_types"):
        slides = family == "mistral"
    elif not config["use_sliding_window"]:
        slides = False
    elif config.get("layer_types"):
        slides = config["layer_types"][index] == "sliding_attention"
    else:
        slides = index >= config["max_window_layers"]
    rotates = family != "smollm3" or bool(config["no_rope_layers"][index])
    return LayerLayout(
        window=_count(config["sliding_window"]) if slides and config["sliding_window"] else 0,
        rotates=rotates,
        scale=dim**-0.5 * (gain**2 if rotates else 1),
    )


def _count(value: object) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{value!r} is not a count")
    return value
