"""What a replica says about the model that it has loaded."""

import hashlib
import json
from collections.abc import Sequence

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import LoadedModel, Task
from wakeful_runtime.engine.runner import ModelInfo
from wakeful_runtime.model_store.store import StoredModel

_DECIDE_THE_TOKENS = {"rope_scaling", "chat_template", "prompt", "defaults", "trust_remote_code"}


def describe(
    settings: RuntimeSettings,
    stored: StoredModel,
    task: Task,
    info: ModelInfo,
    *,
    context_length: int,
    other_weight_bytes: int = 0,
    cache_bytes: int = 0,
) -> LoadedModel:
    return LoadedModel(
        name=settings.model,
        commit=stored.commit,
        task=task,
        dtype=info.dtype,
        quantization=info.quantization,
        checkpoint_quantization=info.checkpoint_quantization,
        expanded=info.is_expanded if info.checkpoint_quantization else None,
        original_weight_bytes=info.original_weight_bytes + other_weight_bytes,
        weight_bytes=info.weight_bytes + other_weight_bytes,
        context_length=context_length,
        cache_bytes=cache_bytes,
        shards=info.shards if info.shards > 1 else 0,
    )


def fingerprint(
    settings: RuntimeSettings,
    stored: StoredModel,
    adapters: Sequence[StoredModel],
    info: ModelInfo,
) -> str:
    """Threads, speculation and the size of the cache change no token, and are left out.

    A model's identity covers its tokenizer, its own template and its generation_config.json.
    """
    parts = [
        stored.identity,
        sorted((a.name, b.identity) for a, b in zip(settings.adapters, adapters, strict=True)),
        info.dtype,
        info.quantization,
        # Such a checkpoint's other weights are quantized only if that is asked for.
        bool(info.checkpoint_quantization) and settings.quantize in ("int4", "int8"),
        # A field that a later release adds is absent until it is used.
        settings.model_dump(mode="json", include=_DECIDE_THE_TOKENS, exclude_defaults=True),
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
