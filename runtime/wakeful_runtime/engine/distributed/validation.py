"""The number of ranks that the settings ask for, and what cannot be sharded. No torch here."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import DraftModel
from wakeful_api.resource.status import FailureReason, Task
from wakeful_runtime.engine.loader.quantization import QuantizationConfig

CPU_RANKS = "WAKEFUL_CPU_RANKS"
_MAX_CPU_RANKS = 64


def tensor_parallel_size(settings: RuntimeSettings) -> int:
    asked = os.environ.get(CPU_RANKS, "").strip()
    if not asked:
        return max(settings.gpus, 1)
    if not asked.isdecimal() or not 1 <= int(asked) <= _MAX_CPU_RANKS:
        message = f"{CPU_RANKS} is {asked!r}. Set it to a number from 1 to {_MAX_CPU_RANKS}."
        raise FatalError(FailureReason.INVALID_SPEC, message)
    if settings.gpus:
        message = f"{CPU_RANKS} shards on the CPU, but gpus is {settings.gpus}. Remove one of them."
        raise FatalError(FailureReason.INVALID_SPEC, message)
    return int(asked)


def cannot_shard(
    settings: RuntimeSettings,
    why: str,
    *,
    remedy: str = "",
    reason: FailureReason = FailureReason.UNSUPPORTED_MODEL,
) -> FatalError:
    name, others = ("gpus", ", or use engine: vllm") if settings.gpus else (CPU_RANKS, "")
    size, remedy = tensor_parallel_size(settings), remedy or f"Set {name} to 1"
    return FatalError(reason, f"{name} is {size}, but {why}. {remedy}{others}.")


def check_transformers_layers(config: Mapping[str, Any], settings: RuntimeSettings) -> None:
    """Refuses what only the native layers can shard: quantized checkpoints and adapters."""
    if config.get("quantization_config"):
        raise _quantized(settings, "a quantized checkpoint that runs on transformers' layers")
    if settings.adapters:
        raise cannot_shard_adapters(settings)


def cannot_shard_adapters(settings: RuntimeSettings) -> FatalError:
    return cannot_shard(
        settings,
        "adapters cannot be combined with sharding for a family that is not native",
        remedy="Merge the adapter into the model",
        reason=FailureReason.INVALID_SPEC,
    )


def heads_divide(num_heads: int, num_kv_heads: int, size: int) -> bool:
    return num_heads % size == 0 and (num_kv_heads % size == 0 or size % num_kv_heads == 0)


def check_divisible(
    settings: RuntimeSettings,
    size: int,
    num_heads: int,
    num_kv_heads: int,
    parts: Collection[tuple[int, str]] = (),
) -> None:
    """`parts` has the number and the name of whatever else the ranks must share evenly."""

    def uneven(count: int) -> list[str]:
        return [f"{number} {name}" for number, name in sorted(parts) if number % count]

    def divides(count: int) -> bool:
        return heads_divide(num_heads, num_kv_heads, count) and not uneven(count)

    if divides(size):
        return
    what = f"{num_heads} attention heads and {num_kv_heads} key-value heads"
    if heads_divide(num_heads, num_kv_heads, size):
        what = uneven(size)[0]
    *counts, last = (str(count) for count in range(1, num_heads + 1) if divides(count))
    choices = f"{', '.join(counts)} or {last}" if counts else last
    raise cannot_shard(
        settings, f"the model's {what} do not divide by {size}", remedy=f"Set it to {choices}"
    )


def check_settings(settings: RuntimeSettings) -> None:
    if isinstance(settings.speculate, DraftModel):
        raise cannot_shard(
            settings,
            "speculate.model cannot be combined with sharding",
            remedy="Set speculate to a number of tokens",
            reason=FailureReason.INVALID_SPEC,
        )


def check_config(config: Mapping[str, Any], task: Task, settings: RuntimeSettings) -> None:
    if task is not Task.GENERATE:
        raise cannot_shard(settings, f"a model that is made to {task} text is not sharded")
    if config.get("is_encoder_decoder"):
        raise cannot_shard(settings, "an encoder-decoder is not sharded")
    if (quantized := QuantizationConfig.of(config)) and not quantized.is_packed:
        raise _quantized(settings, f"a {quantized.method} checkpoint")
    if settings.trust_remote_code and config.get("auto_map"):
        raise cannot_shard(
            settings,
            "a model that runs its repository's code (trustRemoteCode) is not sharded",
            remedy="Remove trustRemoteCode if transformers knows the family",
        )


def _quantized(settings: RuntimeSettings, what: str) -> FatalError:
    return cannot_shard(
        settings,
        f"{what} cannot be combined with sharding",
        remedy="Serve the original model with quantize: int8 or int4",
        reason=FailureReason.UNSUPPORTED_QUANTIZATION,
    )
