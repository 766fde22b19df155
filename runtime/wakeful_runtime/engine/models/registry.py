"""Finds the native model for a config.json. A family's file is imported only when it is needed."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.loader.weights import NotNative
from wakeful_runtime.engine.models.base import DecoderModel, ModelConfig
from wakeful_runtime.model_store.config import rope_overrides

MODELS = {
    "gemma3_text": "wakeful_runtime.engine.models.gemma3:Gemma3ForCausalLM",
    "gemma4_text": "wakeful_runtime.engine.models.gemma4:Gemma4ForCausalLM",
    "gemma4_unified_text": "wakeful_runtime.engine.models.gemma4:Gemma4UnifiedForCausalLM",
    "glm4_moe": "wakeful_runtime.engine.models.glm4_moe:Glm4MoeForCausalLM",
    "gpt_oss": "wakeful_runtime.engine.models.gpt_oss:GptOssForCausalLM",
    "lfm2": "wakeful_runtime.engine.models.lfm2:Lfm2ForCausalLM",
    "lfm2_moe": "wakeful_runtime.engine.models.lfm2_moe:Lfm2MoeForCausalLM",
    "llama": "wakeful_runtime.engine.models.llama:LlamaForCausalLM",
    "ministral": "wakeful_runtime.engine.models.mistral:MistralForCausalLM",
    "ministral3": "wakeful_runtime.engine.models.ministral3:Ministral3ForCausalLM",
    "mistral": "wakeful_runtime.engine.models.mistral:MistralForCausalLM",
    "mixtral": "wakeful_runtime.engine.models.mixtral:MixtralForCausalLM",
    "phi3": "wakeful_runtime.engine.models.phi3:Phi3ForCausalLM",
    "qwen2": "wakeful_runtime.engine.models.qwen2:Qwen2ForCausalLM",
    "qwen2_5_vl_text": "wakeful_runtime.engine.models.qwen2_vl:Qwen2VLForCausalLM",
    "qwen2_vl_text": "wakeful_runtime.engine.models.qwen2_vl:Qwen2VLForCausalLM",
    "qwen3": "wakeful_runtime.engine.models.qwen3:Qwen3ForCausalLM",
    "qwen3_5_moe_text": "wakeful_runtime.engine.models.qwen3_5_moe:Qwen35MoeForCausalLM",
    "qwen3_5_text": "wakeful_runtime.engine.models.qwen3_5:Qwen35ForCausalLM",
    "qwen3_moe": "wakeful_runtime.engine.models.qwen3_moe:Qwen3MoeForCausalLM",
    "qwen3_next": "wakeful_runtime.engine.models.qwen3_next:Qwen3NextForCausalLM",
    "qwen3_vl_moe_text": "wakeful_runtime.engine.models.qwen3_vl_moe:Qwen3VLMoeForCausalLM",
    "qwen3_vl_text": "wakeful_runtime.engine.models.qwen3_vl:Qwen3VLForCausalLM",
    "smollm3": "wakeful_runtime.engine.models.smollm3:SmolLM3ForCausalLM",
}
"""By the `model_type` in config.json."""

MULTIMODAL_WRAPPERS = {
    "fast_vlm": "qwen2",
    "gemma3": "gemma3_text",
    "gemma3n": "gemma3n_text",
    "gemma4": "gemma4_text",
    "gemma4_unified": "gemma4_unified_text",
    "idefics3": "llama",
    "internvl": "qwen2",
    "lfm2_vl": "lfm2",
    "llava": "llama",
    "llava_next": "llama",
    "llava_onevision": "qwen2",
    "mistral3": "mistral",
    "perception_lm": "llama",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "qwen2_audio": "qwen2",
    "qwen2_vl": "qwen2_vl_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
    "qwen3_vl_moe": "qwen3_vl_moe_text",
    "smolvlm": "llama",
}
"""Model types whose language model runs by itself, with its type if `text_config` names none."""

_WRAPPER_FIELDS = ("dtype", "torch_dtype", "quantization_config", "tie_word_embeddings")
# These may have their language model's fields at the top level, with no `text_config`.
_FLAT_WRAPPERS = ("qwen2_5_vl", "qwen2_vl")
# These tie the head unless they say otherwise, whatever their language model's default is.
_TIED_WRAPPERS = (
    "internvl",
    "mistral3",
)


@dataclass(frozen=True, slots=True)
class NativeModel:
    model_class: type[DecoderModel]
    config: ModelConfig


def is_wrapper(config: dict[str, Any]) -> bool:
    model_type = str(config.get("model_type"))
    has_text = isinstance(config.get("text_config"), dict) or model_type in _FLAT_WRAPPERS
    return model_type in MULTIMODAL_WRAPPERS and has_text


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    """Returns config.json as it would be for the language model alone."""
    if is_wrapper(config):
        wrapper = config["model_type"]
        config = {"tie_word_embeddings": wrapper in _TIED_WRAPPERS} | config
        shared = {name: config[name] for name in _WRAPPER_FIELDS if config.get(name)}
        config = (config.get("text_config") or config) | shared
        if config.get("model_type", wrapper) == wrapper:
            config["model_type"] = MULTIMODAL_WRAPPERS[wrapper]
    if model_class := _model_class(config):
        # The context length is needed before the rest, and a config may leave it at its default.
        default = model_class.config_class.model_fields["max_position_embeddings"].default
        return {"max_position_embeddings": default} | config
    return config


def resolve_native(config: dict[str, Any], settings: RuntimeSettings) -> NativeModel:
    """Raises `NotNative` with the reason, if the config needs transformers' layers."""
    if settings.trust_remote_code and "AutoModelForCausalLM" in (config.get("auto_map") or ()):
        raise NotNative("it runs its repository's code")
    others = {"max_context": settings.max_context, "vision_config": config.get("vision_config")}
    fields = text_config(config) | others
    if not (model_class := _model_class(fields)):
        raise NotNative(f"there is no native {fields.get('model_type')} model")
    parsed = _parse(model_class.config_class, fields)
    if settings.rope_scaling:
        fields = parsed.model_dump()
        overrides = rope_overrides(fields, settings.rope_scaling)
        parsed = _parse(model_class.config_class, fields | overrides)
    return NativeModel(model_class, parsed)


def _model_class(config: dict[str, Any]) -> type[DecoderModel] | None:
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
