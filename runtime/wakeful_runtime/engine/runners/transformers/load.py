"""Loads a model that transformers defines, and batches it if it can be."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from wakeful_api.resource.status import Task
from wakeful_runtime.engine.loader.checkpoint import MemoryLock
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.torch_weights import translate_weights_oom
from wakeful_runtime.engine.ops.batch import BLOCK_SIZE
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.runner import ModelInfo, ModelRunner
from wakeful_runtime.engine.runners.torch import TorchModelRunner
from wakeful_runtime.engine.runners.transformers.architecture import is_encoder_decoder
from wakeful_runtime.engine.runners.transformers.batched import (
    TransformersModel,
    TransformersRunner,
)
from wakeful_runtime.engine.runners.transformers.experts import group_experts
from wakeful_runtime.engine.runners.transformers.from_pretrained import from_pretrained
from wakeful_runtime.engine.runners.transformers.rope import (
    fix_long_rope,
    prepare_dynamic_rope,
    rotaries,
)
from wakeful_runtime.engine.runners.transformers.step import CannotBatch
from wakeful_runtime.engine.runners.transformers.unbatched import UnbatchedRunner
from wakeful_runtime.engine.runners.transformers.weight_replacement import WeightReplacer
from wakeful_runtime.model_store.config import has_no_rope
from wakeful_runtime.model_store.files import CONFIG, read_json


def load_transformers_runner(
    folder: Path, options: LoadOptions, pool: ThreadPool | None, threads: int, reason: str
) -> ModelRunner:
    """`reason` is why the model is not native."""
    model, info = load_transformers_model(folder, options, Task.GENERATE, pool, threads)
    fix_long_rope(model, options.context_length)
    try:
        if info.is_encoder_decoder:
            raise CannotBatch("it is an encoder-decoder")
        if prepare_dynamic_rope(model, options.context_length):
            raise CannotBatch("dynamic RoPE scaling, unlike yarn, depends on a sequence's length")
        batched = TransformersModel(model)
    except CannotBatch as error:
        without_fp8_cache(options, "runs unbatched")
        config = model.config.get_text_config(decoder=True)
        token_bytes = 2 * config.num_hidden_layers * config.hidden_size * model.dtype.itemsize
        info = replace(info, is_batched=False, block_bytes=BLOCK_SIZE * token_bytes)
        return UnbatchedRunner(model, replace(info, fallback_reason=str(error)))
    if batched.is_sparse:
        options = without_fp8_cache(options, "has sparse attention")
    weight_bytes = info.weight_bytes + batched.copied_bytes
    info = replace(info, fallback_reason=reason, weight_bytes=weight_bytes)
    if pool and not batched.is_sparse:
        return TransformersRunner(batched, info, pool)
    return TorchModelRunner(batched, info, options)


@translate_weights_oom()
def load_transformers_model(
    folder: Path, options: LoadOptions, task: Task, pool: ThreadPool | None, threads: int
) -> tuple[Any, ModelInfo]:
    device = cuda.init_device(options.device, options.tuning.gpu_memory_share)
    torch.set_num_threads(threads)
    checkpoint, replacer = options.checkpoint, None
    stored = _stored_dtype(folder)
    if not options.dtype and stored and (usable := cuda.usable_dtype(stored, device)) != stored:
        options = replace(options, dtype=usable)
    if pool:
        replacer = WeightReplacer(folder, options, pool)
    elif options.quantization or (checkpoint and checkpoint.is_packed):
        options = replace(options, dtype=options.dtype or stored or "float16")
        replacer = WeightReplacer(folder, options, device)
    if replacer:
        # Matrices are converted one at a time, so the weights are mapped as they are stored.
        with replacer.while_loading():
            model = from_pretrained(folder, options, task, "auto", replacer.placeholders)
    else:
        model = from_pretrained(folder, options, task, options.dtype or "auto", None)
    if options.rope_scaling and not rotaries(model):
        raise has_no_rope(model.config.model_type)
    dtype = options.dtype or str(model.dtype).removeprefix("torch.")
    itemsize = getattr(torch, dtype).itemsize
    original_bytes = model.num_parameters() * itemsize
    quantization, is_expanded = None, checkpoint is not None
    if replacer:
        weight_bytes = replacer.finish(model) + model.num_parameters() * itemsize
        quantization = replacer.factory.quantization
        if checkpoint and checkpoint.is_packed:
            is_expanded = replacer.factory.has_dequantized
    else:
        _move_to_device(model, options)
        weight_bytes = sum(each.nbytes for each in model.parameters())
        if checkpoint and checkpoint.is_bitsandbytes and options.device == "cuda":
            quantization, is_expanded = checkpoint.method, False
    if not pool:
        group_experts(model)
    return model, ModelInfo(
        vocab_size=model.config.get_text_config(decoder=True).vocab_size,
        context_length=options.context_length,
        is_encoder_decoder=is_encoder_decoder(model.config),
        block_size=BLOCK_SIZE,
        dtype=dtype,
        quantization=quantization,
        original_weight_bytes=original_bytes,
        weight_bytes=weight_bytes,
        checkpoint_quantization=checkpoint.method if checkpoint else None,
        is_expanded=is_expanded,
    )


def without_fp8_cache(options: LoadOptions, why: str) -> LoadOptions:
    """Reports a model that cannot have one. `why` completes a sentence about the model."""
    if options.kv_cache_dtype:
        device, instead = torch.device(options.device), "kvCacheDtype has no effect"
        cuda.fall_back(device, "An fp8 KV cache", f"the model {why}", instead)
    return replace(options, kv_cache_dtype=None)


def _stored_dtype(folder: Path) -> str | None:
    config = read_json(folder / CONFIG)
    both = config, config.get("text_config") or {}
    named = (each.get(key) for each in both for key in ("dtype", "torch_dtype"))
    return next((name for name in named if name in ("float32", "float16", "bfloat16")), None)


def _move_to_device(model: Any, options: LoadOptions) -> None:
    if options.device == "cpu":
        lock = MemoryLock()
        for parameter in model.parameters():
            if not options.tuning.maps_weights:
                parameter.data = parameter.data.clone()
            if options.tuning.locks_weights:
                lock(parameter.data_ptr(), parameter.nbytes)
    elif model.device.type == "cpu":
        model.to(options.device)
