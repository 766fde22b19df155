"""Calls transformers' `from_pretrained` for any task and quantization, and names its errors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.running import RopeScaling
from wakeful_api.resource.status import Task
from wakeful_runtime.engine.loader.checkpoint import damaged, map_tensors
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.quantization import unreadable_format
from wakeful_runtime.engine.runners.transformers.architecture import (
    Architecture,
    find_architecture,
    is_encoder_decoder,
    summary,
    unusable,
)
from wakeful_runtime.engine.runners.transformers.experts import has_separate_experts, route_sparsely
from wakeful_runtime.engine.runners.transformers.placeholders import (
    Placeholders,
    load_with_placeholders,
    read_packed,
)
from wakeful_runtime.model_store.config import has_no_rope, rope_overrides
from wakeful_runtime.model_store.files import CONFIG, read_json

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def from_pretrained(
    folder: Path, options: LoadOptions, task: Task, dtype: str, placeholders: Placeholders | None
) -> Any:
    """A packed checkpoint needs `placeholders`, and experts are spared a copy by them."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    remote_code = folder if options.trust_remote_code else None
    architecture = find_architecture(read_json(folder / CONFIG), task, remote_code=remote_code)
    config, loader = architecture.config, architecture.loader
    if options.rope_scaling:
        _scale_rope(config.get_text_config(), options.rope_scaling)
    arguments: dict[str, Any] = {"dtype": dtype, "output_loading_info": True}
    # Experts run one by one, unless `group_experts` later gives them to the engine's kernel.
    arguments["experts_implementation"] = "eager"
    # A model that is to be quantized or sharded loads on the host.
    goes_to_gpu = options.device == "cuda" and options.tp.size == 1 and not placeholders
    if architecture.key_mapping:
        arguments["key_mapping"] = architecture.key_mapping
    checkpoint = options.checkpoint
    # Each library below has errors of its own for a bad file, with no common base.
    try:
        if placeholders and (tensors := _tensors_for_placeholders(folder, architecture, options)):
            for each in (config, config.get_text_config(decoder=True)):
                vars(each).pop("quantization_config", None)
            skeleton = architecture.skeleton()
            model, report = load_with_placeholders(tensors, skeleton, placeholders, **arguments)
        else:
            arguments |= {"local_files_only": True, "trust_remote_code": architecture.is_remote}
            if checkpoint or goes_to_gpu:
                arguments["device_map"] = {"": options.device if goes_to_gpu else "cpu"}
            model, report = loader.from_pretrained(folder, config=config, **arguments)
            if checkpoint and checkpoint.is_bitsandbytes and options.device == "cpu":
                model.dequantize()
    except (MemoryError, FatalError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if "allocate memory" in str(error):
            raise MemoryError from error
        if architecture.is_remote:
            raise unusable("load the model with its repository's code", error) from error
        if isinstance(error, ImportError):
            raise unusable("build the model with the packages at hand", error) from error
        raise damaged(summary(error)) from error
    _check_report(report, task, options)
    route_sparsely(model)
    return model.requires_grad_(False) if model.dtype in _DTYPES else model.float()


def _scale_rope(config: Any, scaling: RopeScaling) -> None:
    if not getattr(config, "rope_parameters", None):
        raise has_no_rope(config.model_type)
    config.update(rope_overrides(config.to_dict(), scaling))


def _tensors_for_placeholders(
    folder: Path, architecture: Architecture, options: LoadOptions
) -> Mapping[str, Any] | None:
    """Returns None if transformers is to read the files itself."""
    if checkpoint := options.checkpoint:
        return read_packed(folder, checkpoint) if checkpoint.is_packed else None
    # A rank picks its experts while transformers stacks them. An encoder-decoder needs the
    # generation_config.json that transformers reads with the files.
    if options.tp.size > 1 or architecture.is_remote or is_encoder_decoder(architecture.config):
        return None
    tensors = map_tensors(folder)
    return tensors if has_separate_experts(tensors) else None


def _check_report(report: dict[str, Any], task: Task, options: LoadOptions) -> None:
    # BERT's pooler has no part in an embedding.
    unused = ("pooler.",) if task is Task.EMBED else ()
    if missing := [name for name in report["missing_keys"] if not name.startswith(unused)]:
        raise damaged(f"there is no tensor {min(missing)}")
    left = [name for name in report["unexpected_keys"] if "weight_scale" in name]
    if options.checkpoint and left:
        method = options.checkpoint.method
        raise unreadable_format(f"{method} weights with scales such as {min(left)}", method)
