"""Chooses the quickest runner that can run a checkpoint.

torch and transformers take seconds to import, so that waits until a checkpoint needs them.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.loader.checkpoint import MappedFiles, map_tensors
from wakeful_runtime.engine.loader.cpu_weights import CpuWeightFactory
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.models import rope
from wakeful_runtime.engine.models.layout import Layout, read_layout
from wakeful_runtime.engine.models.llama import EMBEDDING, LlamaWeights, can_fuse
from wakeful_runtime.engine.multimodal.families import (
    language_config,
    language_name,
    takes_images,
)
from wakeful_runtime.engine.ops.batch import BLOCK_SIZE
from wakeful_runtime.engine.ops.cpu.kernels.matrix import STORAGE, format_of
from wakeful_runtime.engine.ops.cpu.kernels.pool import Pool
from wakeful_runtime.engine.runner import ModelInfo, ModelRunner
from wakeful_runtime.engine.runners.cpu import CpuModelRunner
from wakeful_runtime.model_store.config import read_config, unsupported
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.imports import importing


def check_runnable(config: dict[str, Any], settings: RuntimeSettings) -> None:
    """Raises `FatalError` for all that config.json shows, before any weights are fetched."""
    language = language_config(config)
    LoadOptions.of(language, settings)
    if not isinstance(model_type := language.get("model_type"), str):
        raise unsupported("config.json has no model_type. Use a transformers checkpoint.")
    if code := config.get("auto_map"):
        if settings.trust_remote_code:
            _check_code_is_its_own(code)
        elif not read_layout(language) and not _is_built_in(model_type):
            raise unsupported(
                f"The model type {model_type!r} needs code from its repository. If you trust that"
                " code, set trustRemoteCode (--trust-remote-code), and pin revision to a commit."
            )
    if settings.rope_scaling:
        text = language.get("text_config") or language
        if not read_layout(text) and _lacks_rope(text):
            raise rope.has_no_rope(text["model_type"])
        rope.stretched(text, settings.rope_scaling)


def load_runner(
    folder: Path, settings: RuntimeSettings, *, threads: int, tuning: Tuning | None = None
) -> ModelRunner:
    config = read_config(folder)
    check_runnable(config, settings)
    options = LoadOptions.of(language_config(config), settings, tuning)
    with translate_host_oom():
        pool = start_pool(options, threads)
        if fused := _fused(folder, config, options, pool, threads):
            return fused
        with importing():
            from wakeful_runtime.engine.runners.transformers.load import load_transformers_runner

        return load_transformers_runner(folder, options, pool, threads)


def start_pool(options: LoadOptions, threads: int) -> Pool | None:
    if not options.target:
        return None
    # Read when torch is imported. Its threads would otherwise spin on the cores that ours need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    return Pool(options.target, threads)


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


def _fused(
    folder: Path, config: dict[str, Any], options: LoadOptions, pool: Pool | None, threads: int
) -> ModelRunner | None:
    checkpoint = options.checkpoint
    if (layout := _layout(config, options)) is None or (checkpoint and not checkpoint.is_packed):
        return None
    stored = map_tensors(folder)
    if takes_images(config):
        stored = {language_name(name): tensor for name, tensor in stored.items()}
    if EMBEDDING not in stored:
        return None
    tensors = checkpoint.gather(stored) if checkpoint else stored
    if checkpoint and not can_fuse(tensors):
        return None
    files = MappedFiles(folder)
    if not pool:
        with importing():
            from wakeful_runtime.engine.device.loading import load_llama

        return load_llama(folder, layout, tensors, options, threads, files.release)
    dtype = options.dtype or format_of(stored[EMBEDDING])
    maker = CpuWeightFactory(pool, replace(options, dtype=dtype), files.release, (folder, "fused"))
    weights = LlamaWeights(layout, tensors, maker)
    maker.finish()
    files.read_ahead(matrix.data for matrix in weights.multiplied())
    itemsize = np.dtype(STORAGE[dtype]).itemsize
    info = ModelInfo(
        vocab_size=layout.vocab_size,
        context_length=options.context_length,
        is_batched=True,
        is_encoder_decoder=False,
        block_size=BLOCK_SIZE,
        block_bytes=len(layout.layers) * layout.heads.block_bytes(pool.target.cache_format(dtype)),
        dtype=dtype,
        quantization=maker.kernel,
        original_weight_bytes=weights.parameters * itemsize,
        weight_bytes=maker.bytes_made + weights.vector_parameters * itemsize,
        checkpoint_quantization=checkpoint.method if checkpoint else None,
        is_expanded=maker.has_expanded,
    )
    return CpuModelRunner(layout, weights, info, pool)


def _layout(config: dict[str, Any], options: LoadOptions) -> Layout | None:
    if options.trusts_code and "AutoModelForCausalLM" in (config.get("auto_map") or ()):
        return None
    config = language_config(config)
    if options.rope_scaling and read_layout(config):
        config = config | rope.stretched(config, options.rope_scaling) | {"rope_scaling": None}
    return read_layout(config)


def _check_code_is_its_own(classes: dict[str, Any]) -> None:
    """Code from a second repository would be neither pinned nor cached."""
    for entry in classes.values():
        for name in entry if isinstance(entry, list) else [entry]:
            if "--" in str(name):
                raise unsupported(
                    f"The model takes {name} from a second repository, and only its own code is"
                    " run. Copy the model and that code into one folder, and drop the repository's"
                    " name from auto_map in config.json."
                )


def _lacks_rope(config: dict[str, Any]) -> bool:
    """An old config may be silent about it, so the family's own class is asked too."""
    model_type = str(config.get("model_type"))
    if any("rope" in key or "rotary" in key for key in config) or not _is_built_in(model_type):
        return False
    from transformers import CONFIG_MAPPING

    return not hasattr(CONFIG_MAPPING[model_type], "rope_parameters")


def _is_built_in(model_type: str) -> bool:
    from transformers import CONFIG_MAPPING

    return model_type in CONFIG_MAPPING
