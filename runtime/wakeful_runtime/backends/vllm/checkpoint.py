"""Fetches what vLLM is to load, and refuses before the download what the small files rule out."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic.alias_generators import to_camel

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import DraftModel, Quantize, RopeScaling
from wakeful_api.resource.status import FailureReason, Task
from wakeful_runtime.model_store import files
from wakeful_runtime.model_store.config import read_config, rope_overrides, task_of
from wakeful_runtime.model_store.store import ModelStore, StoredModel

_MODEL = replace(
    files.MODEL,
    name="vllm",
    extras=(*files.MODEL.extras, "hf_quant_config.json", "*_preprocessor_config.json"),
)
_MODEL_WITH_CODE = replace(_MODEL, name="vllm-with-code", extras=(*_MODEL.extras, "*.py"))
_ONLY_FOR_GENERATORS = ("speculate", "adapters", "chat_template", "prompt", "defaults")
_OLDER_ROPE_FIELDS = ("rope_theta", "partial_rotary_factor")
_UNREADABLE = ("exl2", "exl3", "mlx")
# By `quantize` and the checkpoint's own method, if it has one: vLLM's name for what then runs.
_QUANTIZATION = {
    (Quantize.FP8, None): "fp8_per_tensor",  # its plain `fp8` only reads a checkpoint
    (Quantize.FP8, "fp8"): "fp8",
    (Quantize.FP8, "compressed-tensors"): "compressed-tensors",
    (Quantize.GPTQ, "gptq"): "gptq",
    (Quantize.AWQ, "awq"): "awq",
    (Quantize.MARLIN, "gptq"): "gptq_marlin",
    (Quantize.MARLIN, "awq"): "awq_marlin",
}


@dataclass(frozen=True, slots=True)
class VllmModelConfig:
    """What a model's config.json says, and what the settings make of it."""

    config: dict[str, Any]
    task: Task
    method: str | None
    """How it was quantized beforehand."""
    quantization: str | None
    overrides: dict[str, Any]
    """Of config.json."""

    @property
    def text_config(self) -> dict[str, Any]:
        return _text_config(self.config)


@dataclass(frozen=True, slots=True)
class VllmFiles:
    checkpoint: VllmModelConfig
    model: StoredModel
    weight_bytes: int
    adapters: list[StoredModel]
    draft: StoredModel | None


def fetch(store: ModelStore, settings: RuntimeSettings, *, is_pooling: bool) -> VllmFiles:
    """`is_pooling` has a model that could generate embed instead."""
    kind = _MODEL_WITH_CODE if settings.trust_remote_code else _MODEL
    sizes = []

    def check(folder: Path, weight_bytes: int) -> None:
        read_checkpoint(folder, settings, is_pooling=is_pooling)
        sizes.append(weight_bytes)

    # Small things first, so that a mistake in one costs no large download.
    adapters = [store.fetch(a.model, a.revision, _any, files.ADAPTER) for a in settings.adapters]
    draft = None
    if isinstance(wanted := settings.speculate, DraftModel):
        draft = store.fetch(wanted.model, wanted.revision, _any, kind)
    model = store.fetch(settings.model, settings.revision, check, kind)
    checkpoint = read_checkpoint(model.folder, settings, is_pooling=is_pooling)
    return VllmFiles(checkpoint, model, sizes[-1], adapters, draft)


def _any(folder: Path, weight_bytes: int) -> None:
    """Which adapters and drafts go with a model is for vLLM to say."""


def read_checkpoint(
    folder: Path, settings: RuntimeSettings, *, is_pooling: bool
) -> VllmModelConfig:
    config = read_config(folder)
    task = task_of(folder, config)
    if is_pooling and task is Task.GENERATE:
        task = Task.EMBED
    if task is not Task.GENERATE:
        _refuse_settings_for_text(settings)
    elif config.get("is_encoder_decoder"):
        raise FatalError(
            FailureReason.UNSUPPORTED_MODEL,
            f"{settings.model} is an encoder-decoder, which vLLM does not run for text."
            " Set engine: builtin.",
        )
    if not isinstance(_text_config(config).get("vocab_size"), int):
        message = (
            "config.json has no vocab_size. Use a transformers checkpoint of a language model."
        )
        raise FatalError(FailureReason.UNSUPPORTED_MODEL, message)
    overrides = _stretched(config, settings.rope_scaling) if settings.rope_scaling else {}
    method = _method(config)
    return VllmModelConfig(config, task, method, _quantization(settings, method), overrides)


def _stretched(config: dict[str, Any], scaling: RopeScaling) -> dict[str, Any]:
    text = _text_config(config)
    overrides = rope_overrides(text, scaling)
    # These take the place of what transformers has made of the file, so they must be whole.
    older = {name: text[name] for name in _OLDER_ROPE_FIELDS if text.get(name)}
    overrides["rope_parameters"] = older | overrides["rope_parameters"]
    if scaling.type == "linear":  # vLLM multiplies this by the factor itself
        del overrides["max_position_embeddings"]
    return overrides if text is config else {"text_config": overrides}


def _text_config(config: dict[str, Any]) -> dict[str, Any]:
    text = config.get("text_config")
    return text if isinstance(text, dict) and "vocab_size" in text else config


def _refuse_settings_for_text(settings: RuntimeSettings) -> None:
    for name in _ONLY_FOR_GENERATORS:
        if getattr(settings, name) not in (0, RuntimeSettings.model_fields[name].default):
            message = f"{to_camel(name)} is for a model that generates text. Remove it."
            raise FatalError(FailureReason.INVALID_SPEC, message)


def _method(config: dict[str, Any]) -> str | None:
    if isinstance(mlx := config.get("quantization"), dict) and "group_size" in mlx:
        return "mlx"
    stored = config.get("quantization_config")
    method = stored.get("quant_method") if isinstance(stored, dict) else None
    return str(method).lower() if method else None


def _quantization(settings: RuntimeSettings, method: str | None) -> str | None:
    if method in _UNREADABLE:
        raise FatalError(
            FailureReason.UNSUPPORTED_QUANTIZATION,
            f"No engine here reads a checkpoint in the {method} format. Name a GGUF, GPTQ or AWQ"
            " build of the model, or the original with quantize: fp8.",
        )
    if settings.quantize is None:
        return None
    if name := _QUANTIZATION.get((settings.quantize, method)):
        return name if settings.gpus else name.removesuffix("_marlin")  # those are GPU kernels
    state = f"is quantized with {method}" if method else "is not quantized"
    raise FatalError(
        FailureReason.UNSUPPORTED_QUANTIZATION,
        f"vLLM cannot apply quantize: {settings.quantize} to {settings.model}, which {state}."
        " It takes fp8 for a model of floats, and gptq, awq or marlin for such a checkpoint."
        " Remove quantize, or name another checkpoint.",
    )
