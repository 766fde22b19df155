"""Checks and loads an encoder model, and runs it once."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import Task
from wakeful_runtime.engine.loader.options import LoadOptions, context_too_long
from wakeful_runtime.engine.runner import ModelInfo
from wakeful_runtime.engine.runners.load import start_pool, translate_host_oom
from wakeful_runtime.model_store.config import read_config
from wakeful_runtime.model_store.files import read_json
from wakeful_runtime.processing.pooling.inputs import PoolingInput
from wakeful_runtime.processing.pooling.pipeline import PoolingPipeline
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.errors import invalid_spec

if TYPE_CHECKING:
    from wakeful_runtime.engine.pooling.runner import EncoderRunner

_ONLY_FOR_GENERATION = {
    "speculate": "speculate",
    "adapters": "adapters",
    "chat_template": "chatTemplate",
    "prompt": "prompt",
    "defaults": "defaults",
}


def check_encoder(
    folder: Path, config: dict[str, Any], task: Task, settings: RuntimeSettings
) -> None:
    unset = RuntimeSettings(model=settings.model)
    for field, name in _ONLY_FOR_GENERATION.items():
        if (value := getattr(settings, field)) and value != getattr(unset, field):
            raise invalid_spec(
                f"{name} is for models that generate text, and {settings.model} is made to {task}"
                f" it. Remove {name}."
            )
    PoolingPipeline.read(folder, config, task)


def load_encoder(
    folder: Path, task: Task, settings: RuntimeSettings, *, threads: int, tuning: Tuning
) -> tuple["EncoderRunner", PoolingPipeline, ModelInfo]:
    config = read_config(folder)
    options = LoadOptions.of(config, settings, tuning)
    pipeline = PoolingPipeline.read(folder, config, task)
    dtype = options.dtype or config.get("dtype") or config.get("torch_dtype") or "float32"
    if dtype == "float32" and not (options.quantization or options.checkpoint):
        # With an encoder's large batches, torch is a quarter faster in float32 than our kernels.
        options = replace(options, target=None, dtype=dtype)
    with translate_host_oom():
        pool = start_pool(options, threads)
        from wakeful_runtime.engine.pooling.runner import EncoderRunner
        from wakeful_runtime.engine.runners.transformers.load import (
            load_transformers_model,
            without_fp8_cache,
        )

        options = without_fp8_cache(options, "generates no text")
        model, info = load_transformers_model(folder, options, task, pool, threads)
    encoder = EncoderRunner(model, task, pipeline)
    length = options.context_length
    if encoder.reserved_positions:
        positions = config["max_position_embeddings"] - encoder.reserved_positions
        if settings.max_context and settings.max_context > positions:
            raise context_too_long(settings.max_context, positions)
        length = min(length, positions)
    if not (settings.max_context or settings.rope_scaling):
        by_tokenizer = read_json(folder / "tokenizer_config.json").get("model_max_length")
        length = int(min(length, pipeline.max_length or by_tokenizer or length))
    # A model that cannot run should fail the replica, not each request.
    encoder([PoolingInput([info.vocab_size // 2] * 2)])
    return encoder, pipeline, replace(info, context_length=length, is_encoder_decoder=False)
