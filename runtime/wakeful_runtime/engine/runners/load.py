"""Loads a checkpoint into the fastest runner that can run it.

| The family has a file in `models` | CPU kernels          | GPU, or `WAKEFUL_KERNELS=torch` |
|-----------------------------------|----------------------|---------------------------------|
| Yes                               | `CpuModelRunner`     | `TorchModelRunner`              |
| No                                | `TransformersRunner` | `TorchModelRunner`              |
| No, and it cannot be batched      | `UnbatchedRunner`    | `UnbatchedRunner`               |

torch and transformers take seconds to import, so they are imported only where they are needed.
"""

import errno
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.layers.linear import LoRALayer
from wakeful_runtime.engine.loader.checkpoint import (
    MappedFiles,
    float_format,
    is_copy,
    map_tensors,
    text_weight_name,
)
from wakeful_runtime.engine.loader.cpu_weights import CpuWeightFactory
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.unread import TrackedTensors, tower_prefixes
from wakeful_runtime.engine.loader.weights import (
    NotNative,
    TensorParallel,
    WeightFactory,
    WeightLoader,
)
from wakeful_runtime.engine.models.base import CausalLM, DecoderModel
from wakeful_runtime.engine.models.registry import (
    MODELS,
    NativeModel,
    is_wrapper,
    resolve_native,
    text_config,
)
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool
from wakeful_runtime.engine.runner import ModelInfo, ModelRunner
from wakeful_runtime.engine.runners.cpu import CpuModelRunner
from wakeful_runtime.model_store.config import has_no_rope, read_config, rope_overrides
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.errors import unsupported_model
from wakeful_runtime.utils.imports import importing, make_torch_threads_sleep
from wakeful_runtime.utils.machine import read_memory

logger = logging.getLogger(__name__)

_EMBEDDING, _LM_HEAD = "model.embed_tokens.weight", "lm_head.weight"
# This is part of the weight cache's file names. A new name would leave the old files on the disk.
_CACHE_READER = "fused"
_KV_SCALES = (".k_scale", ".v_scale", ".kv_scale")


def check_runnable(config: dict[str, Any], settings: RuntimeSettings) -> None:
    """Raises `FatalError` for all that config.json shows, before any weights are fetched."""
    fields = text_config(config)
    LoadOptions.of(fields, settings)
    if not isinstance(model_type := fields.get("model_type"), str):
        raise unsupported_model("config.json has no model_type. Use a transformers checkpoint.")
    if code := config.get("auto_map"):
        if settings.trust_remote_code:
            _check_code_is_its_own(code)
        elif model_type not in MODELS and not _transformers_config(model_type):
            raise unsupported_model(
                f"The model type {model_type!r} needs code from its repository. If you trust that"
                " code, set trustRemoteCode (--trust-remote-code), and pin revision to a commit."
            )
    if settings.rope_scaling:
        fields = fields.get("text_config") or fields
        if model_type not in MODELS and _lacks_rope(fields):
            raise has_no_rope(fields["model_type"])
        rope_overrides(fields, settings.rope_scaling)


def load_runner(
    folder: Path,
    settings: RuntimeSettings,
    *,
    threads: int,
    tuning: Tuning | None = None,
    tp: TensorParallel | None = None,
    shard_transformers: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> ModelRunner:
    """With `tp`, it loads one rank's part. transformers does so within `shard_transformers`."""
    config = read_config(folder)
    check_runnable(config, settings)
    options = LoadOptions.of(text_config(config), settings, tuning, tp)
    with translate_host_oom():
        pool = start_pool(options, threads)
        if options.kv_cache_dtype:
            _report_kv_scales(folder, options)
        try:
            native = resolve_native(config, settings)
            return _load_native(native, folder, is_wrapper(config), options, pool, threads)
        except NotNative as error:
            reason = str(error)
        with importing():
            from wakeful_runtime.engine.runners.transformers.load import load_transformers_runner

        with shard_transformers():
            return load_transformers_runner(folder, options, pool, threads, reason)


def start_pool(options: LoadOptions, threads: int) -> ThreadPool | None:
    """Starts the CPU kernels' threads, unless torch does all the work."""
    if not options.target:
        return None
    make_torch_threads_sleep()
    return ThreadPool(options.target, threads)


@contextmanager
def translate_host_oom() -> Iterator[None]:
    try:
        yield
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        raise FatalError(
            FailureReason.OUT_OF_MEMORY,
            "The weights do not fit in memory. Raise resources.limits.memory, or set quantize.",
        ) from error


def _report_kv_scales(folder: Path, options: LoadOptions) -> None:
    with importing():
        import torch

        from wakeful_runtime.engine.ops.torch import cuda

    if any(name.endswith(_KV_SCALES) for name in map_tensors(folder)):
        cuda.fall_back(
            torch.device(options.device),
            "The checkpoint's k_scale and v_scale",
            "the fp8 KV cache is not scaled",
            "it may be less accurate than its authors measured",
        )


def _load_native(
    native: NativeModel,
    folder: Path,
    is_wrapped: bool,
    options: LoadOptions,
    pool: ThreadPool | None,
    threads: int,
) -> ModelRunner:
    quantized = options.checkpoint
    if quantized and not quantized.is_packed:
        raise NotNative(f"the native models do not read {quantized.method} weights")
    stored, unused = map_tensors(folder), native.config.unused_tensors()
    # transformers may save a wrapper's language model by itself, with the wrapper's names.
    if is_wrapped or _EMBEDDING not in stored:
        unused += tower_prefixes(stored)
        stored = {text_weight_name(name): tensor for name, tensor in stored.items()}
    tensors: dict[str, Any] = dict(quantized.gather(stored)) if quantized and stored else stored
    if _EMBEDDING not in tensors:
        raise NotNative(f"no safetensors file has {_EMBEDDING}")
    if native.config.tie_word_embeddings and is_copy(tensors.get(_LM_HEAD), tensors[_EMBEDDING]):
        # Some checkpoints, such as Qwen3's, store a tied head. It need not be held twice.
        del tensors[_LM_HEAD]
    files, stored_dtype = MappedFiles(folder), float_format(tensors, _EMBEDDING)
    source = folder, _CACHE_READER

    def build(factory: WeightFactory) -> tuple[CausalLM, ModelInfo]:
        tracked = TrackedTensors(tensors)
        weights = WeightLoader(tracked, factory, options.tp)
        model = native.model_class(native.config, weights)
        tracked.check_all_read(unused=unused, num_layers=native.config.num_hidden_layers)
        info = _model_info(native, weights, options)
        built: tuple[CausalLM, ModelInfo] = model, info
        if options.wants_mtp_head and native.config.mtp_names():
            built = _with_mtp_head(model, info, native, weights, options)
        factory.finish()
        return built

    if pool:
        options = replace(options, dtype=options.dtype or stored_dtype)
        model, info = build(CpuWeightFactory(options, pool, files.release, source))
        in_steps = (weight for layer in model.modules(LoRALayer) for weight in layer.weights)
        files.read_ahead(matrix.data for weight in in_steps for matrix in weight)
        if model.mtp_head:
            from wakeful_runtime.engine.runners.cpu_mtp import CpuMtpRunner

            return CpuMtpRunner(model, info, pool)
        return CpuModelRunner(model, info, pool)

    if options.device == "cuda" and _reads_all_at_once(stored.values(), options):
        files.read_ahead(stored.values())
    with importing():
        import torch

        from wakeful_runtime.engine.loader.torch_weights import (
            TorchWeightFactory,
            translate_weights_oom,
        )
        from wakeful_runtime.engine.ops.torch import cuda
        from wakeful_runtime.engine.runners.torch import NativeTorchModel, TorchModelRunner

    device = cuda.init_device(options.device, options.tuning.gpu_memory_share)
    torch.set_num_threads(threads)
    options = replace(options, dtype=options.dtype or cuda.usable_dtype(stored_dtype, device))
    with translate_weights_oom():
        model, info = build(TorchWeightFactory(options, device, files.release, source))
        if model.mtp_head:
            from wakeful_runtime.engine.runners.torch_mtp import TorchMtpRunner

            return TorchMtpRunner(model, info, options, device)
        dtype = getattr(torch, info.dtype)
        return TorchModelRunner(NativeTorchModel(model, dtype, device), info, options)


def _reads_all_at_once(tensors: Iterable[NDArray[Any]], options: LoadOptions) -> bool:
    """Whether the disk may run ahead of the copies to a GPU, without reading anything in vain.

    A rank needs only its shard, and quantized weights may come from the weight cache.
    """
    memory = read_memory()
    room = min(memory.available, memory.limit or memory.available)
    needs_all = options.tp.size == 1 and not options.quantization
    return needs_all and sum(each.nbytes for each in tensors) < room / 2


def _with_mtp_head(
    model: DecoderModel,
    info: ModelInfo,
    native: NativeModel,
    weights: WeightLoader,
    options: LoadOptions,
) -> tuple[CausalLM, ModelInfo]:
    """A head changes no token, so one that cannot be used is no reason to refuse the model."""
    from wakeful_runtime.engine.models.mtp import with_mtp_head

    try:
        with_head = with_mtp_head(model, native.config, weights)
    except (NotNative, FatalError) as error:
        logger.warning("The multi-token prediction head cannot be used: %s", error)
        return model, info
    if not with_head.mtp_head:
        return model, info
    both = _model_info(native, weights, options)
    return with_head, replace(
        info,
        original_weight_bytes=both.original_weight_bytes,
        weight_bytes=both.weight_bytes,
        mtp_hidden_size=with_head.mtp_head.hidden_size,
    )


def _model_info(native: NativeModel, weights: WeightLoader, options: LoadOptions) -> ModelInfo:
    factory, count = weights.factory, weights.count
    itemsize = 4 if factory.dtype == "float32" else 2
    return ModelInfo(
        vocab_size=native.config.vocab_size,
        context_length=options.context_length,
        dtype=factory.dtype,
        quantization=factory.quantization,
        original_weight_bytes=(count.in_matrices + count.in_vectors) * itemsize,
        weight_bytes=factory.matrix_bytes + count.in_vectors * itemsize,
        checkpoint_quantization=options.checkpoint.method if options.checkpoint else None,
        is_expanded=factory.has_dequantized,
    )


def _check_code_is_its_own(auto_map: dict[str, Any]) -> None:
    """Code from a second repository would be neither pinned nor cached."""
    for entry in auto_map.values():
        for name in entry if isinstance(entry, list) else [entry]:
            if "--" in str(name):
                raise unsupported_model(
                    f"The model takes {name} from a second repository, and only its own code is"
                    " run. Copy the model and that code into one folder, and drop the repository's"
                    " name from auto_map in config.json."
                )


def _lacks_rope(config: dict[str, Any]) -> bool:
    """An old config may not mention RoPE although the family uses it, so its class is asked too."""
    if any("rope" in key or "rotary" in key for key in config):
        return False
    config_class = _transformers_config(str(config.get("model_type")))
    return config_class is not None and not hasattr(config_class, "rope_parameters")


def _transformers_config(model_type: str) -> type | None:
    from transformers import CONFIG_MAPPING

    return CONFIG_MAPPING[model_type] if model_type in CONFIG_MAPPING else None  # noqa: SIM401
