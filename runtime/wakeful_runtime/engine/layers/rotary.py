"""The frequencies of rotary position embeddings (RoPE), with the ways to scale them."""

import logging
import math
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.interface import Rope
from wakeful_runtime.model_store.config import rope_type

logger = logging.getLogger(__name__)

MRopeLayout: TypeAlias = Literal["sectioned", "interleaved"]
"""How multimodal RoPE deals out the frequencies to a token's time, height and width."""

_ORIGINAL = "original_max_position_embeddings"


def get_rope(
    parameters: Mapping[str, Any],
    head_dim: int,
    *,
    max_positions: int,
    context_length: int,
    mrope_layout: MRopeLayout | None = None,
) -> Rope:
    """Takes transformers' `rope_parameters`. Raises `ValueError` for a kind that is not here.

    `max_positions` is the model's limit, and `context_length` this replica's.
    """
    kind, fraction = rope_type(parameters), parameters.get("partial_rotary_factor") or 1
    size = head_dim if kind == "proportional" else int(head_dim * fraction)
    if size % 2 or not 0 < size <= head_dim:
        raise ValueError(f"RoPE cannot rotate {size} of the {head_dim} numbers in a head")
    exponents = (np.arange(0, size, 2, dtype=np.float32) / size).astype(np.float64)
    inv_freq = 1 / (float(parameters["rope_theta"]) ** exponents).astype(np.float32)
    original = parameters.get(_ORIGINAL) or max_positions
    factor = parameters.get("factor") or max_positions / original
    attention_factor = 1.0
    match kind:
        case "default":
            pass
        case "linear":
            inv_freq = inv_freq / parameters["factor"]
        case "proportional":
            # The pairs are those of the whole head, but only the fastest of them turn.
            inv_freq[int(fraction * size // 2) :] = 0
            inv_freq = inv_freq / parameters.get("factor", 1)
        case "llama3":
            periods = inv_freq * (original / (2 * math.pi))
            low, high = parameters["low_freq_factor"], parameters["high_freq_factor"]
            unscaled = np.clip((periods - low) / (high - low), 0, 1)
            inv_freq = inv_freq * (unscaled + (1 - unscaled) / parameters["factor"])
        case "yarn":
            unscaled = _yarn_ramp(parameters, size, original)
            inv_freq = inv_freq * (unscaled + (1 - unscaled) / factor)
            attention_factor = parameters.get("attention_factor") or _yarn_mscale(
                parameters, factor
            )
        case "longrope":
            inv_freq = inv_freq / _longrope_factors(parameters, size, original, context_length)
            default = math.sqrt(1 + math.log(max(factor, 1), original))
            attention_factor = parameters.get("attention_factor") or default
        case _:
            raise ValueError(f"this {kind} RoPE scaling is not implemented")
    axes = (
        _mrope_axes(parameters["mrope_section"], size // 2, mrope_layout) if mrope_layout else None
    )
    return Rope(inv_freq.astype(np.float32), attention_factor, axes)


def _yarn_ramp(parameters: Mapping[str, Any], size: int, original: int) -> NDArray[Any]:
    """Falls from 1 to 0, between the frequencies with `beta_fast` and `beta_slow` periods."""

    def index_with(periods: float) -> float:
        return -math.log(periods * 2 * math.pi / original, parameters["rope_theta"]) * size / 2

    first = index_with(parameters.get("beta_fast") or 32)
    last = index_with(parameters.get("beta_slow") or 1)
    if parameters.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, size - 1)
    slope = (np.arange(size // 2) - first) / ((last - first) or 1e-3)
    ramp: NDArray[Any] = 1 - slope.clip(0, 1)
    return ramp


def _yarn_mscale(parameters: Mapping[str, Any], factor: float) -> float:
    def mscale(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    own, all_dim = parameters.get("mscale"), parameters.get("mscale_all_dim")
    return mscale(own) / mscale(all_dim) if own and all_dim else mscale(1)


def _longrope_factors(
    parameters: Mapping[str, Any], size: int, original: int, context_length: int
) -> NDArray[np.float32]:
    """One set of factors serves every position of a replica, as in vLLM.

    transformers switches to the long ones when a sequence outgrows the original length, and
    computes it all again. Here a cached key must not depend on how long its sequence becomes.
    """
    name = "long_factor" if context_length > original else "short_factor"
    if len(parameters[name]) != size // 2:
        raise ValueError(f"{name} does not have one number for each of {size // 2} frequencies")
    if context_length > original:
        _log_long_factors(original)
    return np.array(parameters[name], np.float32)


@cache
def _log_long_factors(original: int) -> None:
    logger.info(
        "LongRoPE uses its long factors at every position. For the short ones, which suit short"
        " texts better, set maxContext to %d or less.",
        original,
    )


def _mrope_axes(sections: list[int], count: int, layout: MRopeLayout) -> NDArray[np.int64]:
    if layout == "interleaved":
        axes = np.zeros(count, np.int64)
        for axis in (1, 2):
            axes[axis : 3 * sections[axis] : 3] = axis
        return axes
    if sum(sections) != count:
        raise ValueError(f"mrope_section does not add up to {count} frequencies")
    return np.repeat(np.arange(len(sections)) % 3, sections)
