"""How much memory the KV cache gets, and whether the model fits at all."""

import logging
from typing import Any

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import Dtype, Quantize
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.utils.machine import Memory
from wakeful_runtime.utils.units import GIB, MIB, format_bytes

logger = logging.getLogger(__name__)

_UNLIMITED_BYTES = 2 * GIB
_WORKABLE_BYTES = 512 * MIB
_LEAST_BYTES = 32 * MIB
_INTERPRETER_BYTES = 192 * MIB
# For a long prompt's activations, and what is imported or compiled after the start.
_WORKING_BYTES = 256 * MIB
_SHARE_OF_SPARE = 0.8
# A largest step is already allowed for. The rest is for fragmentation.
_SHARE_OF_DEVICE = 0.9

_PARAMETER_BYTES: dict[str | None, float] = {
    Dtype.FLOAT32: 4,
    Dtype.FLOAT16: 2,
    Dtype.BFLOAT16: 2,
    Quantize.INT8: 1,
}
_FEWEST_PARAMETER_BYTES = 0.5


def check_weights_fit(
    config: dict[str, Any], file_bytes: int, settings: RuntimeSettings, limit: int | None
) -> None:
    """Goes by the least that they can take. Mapped weights over the limit would only crawl."""
    if limit is None or settings.gpus:
        return
    stored = _PARAMETER_BYTES.get(str(config.get("dtype") or config.get("torch_dtype")), 4)
    if settings.quantize:
        loaded = _PARAMETER_BYTES.get(settings.quantize, _FEWEST_PARAMETER_BYTES)
    else:
        loaded = _PARAMETER_BYTES.get(settings.dtype, stored)
    if config.get("quantization_config"):
        loaded = stored
    needed = file_bytes * min(loaded / stored, 1) + _INTERPRETER_BYTES
    if needed > limit:
        raise FatalError(
            FailureReason.OUT_OF_MEMORY,
            f"{settings.model} needs at least {format_bytes(needed)}, but the memory limit is"
            f" {format_bytes(limit)}. Raise resources.limits.memory, or quantize the model.",
        )


def cache_bytes(
    memory: Memory,
    *,
    request: int | None,
    weight_bytes: int,
    context_bytes: int,
    free_device_bytes: int | None,
) -> int:
    """Follows the GPU's memory, else the container's limit, else its request, else the machine.

    Old prefixes fill the cache in time, and a node evicts first the pods that outgrew a request.
    """
    if free_device_bytes is not None:
        return int(free_device_bytes * _SHARE_OF_DEVICE)
    # Mapped weights are not resident until they are read, and count as available even then.
    held = max(memory.resident, weight_bytes + _INTERPRETER_BYTES) + _WORKING_BYTES
    available = memory.available - weight_bytes

    def within(allowance: int) -> float:
        return min(allowance - held, available) * _SHARE_OF_SPARE

    modest = min(_UNLIMITED_BYTES, available / 2)
    if memory.limit is not None:
        size = within(memory.limit)
    elif request is None:
        size = modest
    else:
        # A request may be exceeded, so it is no reason to cut the context or serve one at a time.
        size = max(within(request), min(modest, max(context_bytes, _WORKABLE_BYTES)))
        if held + size > request:
            logger.warning(
                "The replica may grow to %s, but requests %s. Raise resources.requests.memory, or"
                " it will be among the first to be evicted from a full node.",
                *(format_bytes(held + size), format_bytes(request)),
            )
    return max(int(size), _LEAST_BYTES)


def fit_context(wanted: int, *, is_required: bool, cache_tokens: int, cache_bytes: int) -> int:
    """One sequence must fit in the cache by itself, or preemption could not help it."""
    if cache_tokens >= wanted:
        return wanted
    shortfall = (
        f"The KV cache of {format_bytes(cache_bytes)} holds {cache_tokens} tokens, fewer than the"
        f" context of {wanted}"
    )
    remedy = "Give the replica more memory or cache (WAKEFUL_KV_CACHE_BYTES, --kv-cache-size)"
    if is_required or cache_tokens < 2:
        raise FatalError(
            FailureReason.OUT_OF_MEMORY, f"{shortfall}. {remedy}, or lower maxContext."
        )
    logger.warning("%s, which is cut to match. %s to have it all.", shortfall, remedy)
    return cache_tokens
