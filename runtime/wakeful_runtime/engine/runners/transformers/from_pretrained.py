"""Calls transformers' `from_pretrained` for any task and quantization, and names its errors."""

from pathlib import Path
from typing import Any

import torch
import transformers

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import Task
from wakeful_runtime.engine.loader.checkpoint import TEXT_WEIGHT_RENAMES, damaged
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.quantization import unreadable_format
from wakeful_runtime.engine.models.registry import is_wrapper, text_config
from wakeful_runtime.engine.runners.transformers.placeholders import Placeholders, load_packed
from wakeful_runtime.model_store.config import has_no_rope, rope_overrides
from wakeful_runtime.model_store.files import CONFIG, read_json
from wakeful_runtime.utils.errors import unsupported_model

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
# For each task, the class for an ordinary model and the one for an encoder-decoder.
_CLASSES = {
    Task.GENERATE: ("AutoModelForCausalLM", "AutoModelForSeq2SeqLM"),
    Task.EMBED: ("AutoModel", "AutoModelForTextEncoding"),
    Task.RERANK: ("AutoModelForSequenceClassification",) * 2,
}


def from_pretrained(
    folder: Path, options: LoadOptions, task: Task, dtype: str, placeholders: Placeholders | None
) -> Any:
    """Without `placeholders`, GPTQ and AWQ weights are dequantized."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    stored = read_json(folder / CONFIG)
    # A reranker's head and labels belong to the multimodal model, not to its language model.
    is_unwrapped = is_wrapper(stored) and task is not Task.RERANK
    config = _read_config(folder, text_config(stored) if is_unwrapped else None, options)
    auto = _auto_class(config, task, options)
    arguments: dict[str, Any] = {"dtype": dtype, "output_loading_info": True}
    # A model that is to be quantized or sharded loads on the host, and runs its experts one by one.
    goes_to_gpu = options.device == "cuda" and options.tp.size == 1 and not placeholders
    if not goes_to_gpu:
        arguments["experts_implementation"] = "eager"
    if is_unwrapped:
        arguments["key_mapping"] = TEXT_WEIGHT_RENAMES
    checkpoint = options.checkpoint
    # Each library below has errors of its own for a bad file, with no common base.
    try:
        if checkpoint and checkpoint.is_packed:
            vars(config).pop("quantization_config", None)
            with torch.device("meta"):
                skeleton = auto.from_config(config, trust_remote_code=options.trust_remote_code)
            model, report = load_packed(folder, skeleton, checkpoint, placeholders, **arguments)
        else:
            arguments |= {"local_files_only": True, "trust_remote_code": options.trust_remote_code}
            if checkpoint or goes_to_gpu:
                arguments["device_map"] = {"": options.device if goes_to_gpu else "cpu"}
            model, report = auto.from_pretrained(folder, config=config, **arguments)
            if checkpoint and checkpoint.is_bitsandbytes and options.device == "cpu":
                model.dequantize()
    except (MemoryError, FatalError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if "allocate memory" in str(error):
            raise MemoryError from error
        if options.trust_remote_code and stored.get("auto_map"):
            raise _unusable("load the model with its repository's code", error) from error
        raise damaged(_summary(error)) from error
    _check_report(report, task, options)
    return model.requires_grad_(False) if model.dtype in _DTYPES else model.float()


def is_encoder_decoder(config: Any) -> bool:
    return bool(getattr(config, "is_encoder_decoder", False))


def _read_config(folder: Path, fields: dict[str, Any] | None, options: LoadOptions) -> Any:
    try:
        if fields:
            config: Any = transformers.AutoConfig.for_model(**fields)
        else:
            config = transformers.AutoConfig.from_pretrained(
                folder, local_files_only=True, trust_remote_code=options.trust_remote_code
            )
    except Exception as error:
        raise _unusable("use config.json", error) from error
    if options.rope_scaling:
        text = config.get_text_config()
        if not getattr(text, "rope_parameters", None):
            raise has_no_rope(text.model_type)
        text.update(rope_overrides(text.to_dict(), options.rope_scaling))
    if options.checkpoint and options.checkpoint.method == "fp8":
        # Otherwise transformers would download its fp8 kernels from the Hub at run time.
        config.quantization_config["dequantize"] = True
    return config


def _auto_class(config: Any, task: Task, options: LoadOptions) -> Any:
    names = _CLASSES[task]
    # An encoder that was saved alone may no longer say that it had a decoder.
    architecture = str((config.architectures or [""])[0])
    is_encoder_only = task is Task.EMBED and architecture.endswith("EncoderModel")
    name = names[is_encoder_decoder(config) or is_encoder_only]
    auto = getattr(transformers, name)
    has_code = options.trust_remote_code and name in (getattr(config, "auto_map", None) or ())
    if not has_code and type(config) not in auto._model_mapping:
        raise unsupported_model(
            f"A {config.model_type} model does not {task} text. Use one that does."
        )
    return auto


def _check_report(report: dict[str, Any], task: Task, options: LoadOptions) -> None:
    # BERT's pooler has no part in an embedding.
    unused = ("pooler.",) if task is Task.EMBED else ()
    if missing := [name for name in report["missing_keys"] if not name.startswith(unused)]:
        raise damaged(f"there is no tensor {min(missing)}")
    left = [name for name in report["unexpected_keys"] if "weight_scale" in name]
    if options.checkpoint and left:
        method = options.checkpoint.method
        raise unreadable_format(f"{method} weights with scales such as {min(left)}", method)


def _unusable(what: str, error: Exception) -> FatalError:
    return unsupported_model(
        f"transformers {transformers.__version__} cannot {what} ({_summary(error)}). Use a model"
        " that it supports."
    )


def _summary(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
