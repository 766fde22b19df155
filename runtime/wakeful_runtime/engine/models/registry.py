"""Finds the native model for a config.json. A family's file is imported only when it is needed."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.loader.weights import NotNative
from wakeful_runtime.engine.models.base import CausalLM, ModelConfig
from wakeful_runtime.model_store.config import rope_overrides

MODELS = {
    "gemma3_text": "wakeful_runtime.engine.models.gemma3:Gemma3ForCausalLM",
    "llama": "wakeful_runtime.engine.models.llama:LlamaForCausalLM",
    "mistral": "wakeful_runtime.engine.models.mistral:MistralForCausalLM",
    "qwen2": "wakeful_runtime.engine.models.qwen2:Qwen2ForCausalLM",
    "qwen3": "wakeful_runtime.engine.models.qwen3:Qwen3ForCausalLM",
    "smollm3": "wakeful_runtime.engine.models.smollm3:SmolLM3ForCausalLM",
}
"""By the `model_type` in config.json."""

MULTIMODAL_WRAPPERS = {
    "gemma3": "gemma3_text",
    "idefics3": "llama",
    "llava": "llama",
    "llava_next": "llama",
    "smolvlm": "llama",
}
"""Model types whose language model runs by itself, with its type if `text_config` names none."""

_WRAPPER_FIELDS = ("dtype", "torch_dtype", "quantization_config", "tie_word_embeddings")


@dataclass(frozen=True, slots=True)
class NativeModel:
    model_class: type[CausalLM]
    config: ModelConfig


def is_wrapper(config: dict[str, Any]) -> bool:
    is_known = str(config.get("model_type")) in MULTIMODAL_WRAPPERS
    return is_known and isinstance(config.get("text_config"), dict)


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """Returns config.json as it would be for the language model alone."""
    if is_wrapper(config):
        shared = {name: config[name] for name in _WRAPPER_FIELDS if config.get(name)}
        model_type = MULTIMODAL_WRAPPERS[config["model_type"]]
        config = {"model_type": model_type, **config["text_config"], **shared}
    if model_class := _model_class(config):
        # The context length is needed before the rest, and a config may leave it at its default.
        default = model_class.config_class.model_fields["max_position_embeddings"].default
        return {"max_position_embeddings": default} | config
    return config


def resolve_native(config: dict[str, Any], settings: RuntimeSettings) -> NativeModel:
    """Raises `NotNative` with the reason, if the config needs transformers' layers."""
    if settings.trust_remote_code and "AutoModelForCausalLM" in (config.get("auto_map") or ()):
        raise NotNative("it runs its repository's code")
    fields = text_config(config)
    if not (model_class := _model_class(fields)):
        raise NotNative(f"there is no native {fields.get('model_type')} model")
    parsed = _parse(model_class.config_class, fields)
    if settings.rope_scaling:
        fields = parsed.model_dump()
        overrides = rope_overrides(fields, settings.rope_scaling)
        parsed = _parse(model_class.config_class, fields | overrides)
    return NativeModel(model_class, parsed)


def _model_class(config: dict[str, Any]) -> type[CausalLM] | None:
    name = MODELS.get(str(config.get("model_type")))
    return pkgutil.resolve_name(name) if name else None


def _parse(config_class: type[ModelConfig], fields: dict[str, Any]) -> ModelConfig:
    try:
        return config_class.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"]:
            cause = f"{first['loc'][0]}: {first['input']!r}"
            raise NotNative(f"the native model does not implement {cause}") from error
        raise NotNative(first["msg"].removeprefix("Value error, ")) from error
    except (LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise NotNative(f"the native model cannot use config.json ({error!r})") from error
