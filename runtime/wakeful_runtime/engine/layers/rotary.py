"""The frequencies of rotary position embeddings (RoPE), with the ways to scale them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.interface import Rope
from wakeful_runtime.model_store.config import rope_type


def get_rope(parameters: Mapping[str, Any], head_dim: int) -> Rope:
    """Takes transformers' `rope_parameters`. Raises `ValueError` for a kind that is not here."""
    if head_dim % 2 or parameters.get("partial_rotary_factor") not in (None, 1):
        raise ValueError("RoPE on part of a head is not implemented")
    exponents = (np.arange(0, head_dim, 2, dtype=np.float32) / head_dim).astype(np.float64)
    inv_freq = 1 / (float(parameters["rope_theta"]) ** exponents).astype(np.float32)
    attention_factor = 1.0
    # Each method divides the frequencies by `factor`, but leaves a fraction of each unscaled.
    match kind := rope_type(parameters):
        case "default":
            return Rope(inv_freq.astype(np.float32))
        case "linear":
            unscaled = np.zeros(1)
        case "llama3":
            periods = inv_freq * (parameters["original_max_position_embeddings"] / (2 * math.pi))
            low, high = parameters["low_freq_factor"], parameters["high_freq_factor"]
            unscaled = np.clip((periods - low) / (high - low), 0, 1)
        case "yarn" if not parameters.get("mscale"):
            unscaled = _yarn_ramp(parameters, head_dim)
            default_factor = 1 + 0.1 * math.log(max(parameters["factor"], 1))
            attention_factor = parameters.get("attention_factor") or default_factor
        case _:
            raise ValueError(f"this {kind} RoPE scaling is not implemented")
    scaled = inv_freq * (unscaled + (1 - unscaled) / parameters["factor"])
    return Rope(scaled.astype(np.float32), attention_factor)


def _yarn_ramp(parameters: Mapping[str, Any], head_dim: int) -> NDArray[Any]:
    """Falls from 1 to 0, between the frequencies with `beta_fast` and `beta_slow` periods."""

    def index_with(periods: float) -> float:
        frequency = periods * 2 * math.pi / parameters["original_max_position_embeddings"]
        return -math.log(frequency, parameters["rope_theta"]) * head_dim / 2

    first = index_with(parameters.get("beta_fast") or 32)
    last = index_with(parameters.get("beta_slow") or 1)
    if parameters.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_dim - 1)
    slope = (np.arange(head_dim // 2) - first) / ((last - first) or 1e-3)
    ramp: NDArray[Any] = 1 - slope.clip(0, 1)
    return ramp
