"""Finds transformers' config and class for a checkpoint, or the true reason why there is none.

It needs only config.json, so a model is refused before its weights are downloaded.
"""

import inspect
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.models.auto import modeling_auto

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import Task
from wakeful_runtime.engine.loader.checkpoint import TEXT_WEIGHT_RENAMES
from wakeful_runtime.engine.models.registry import is_wrapper, text_config
from wakeful_runtime.utils.errors import unsupported_model

CACHE = "cache" if hasattr(CausalLMOutputWithPast, "cache") else "past_key_values"
"""transformers' name for a model's cache. The GPU check may meet a version with the older one."""

# For each task, the class for an ordinary model and the one for an encoder-decoder.
_AUTO_CLASSES = {
    Task.GENERATE: ("AutoModelForCausalLM", "AutoModelForSeq2SeqLM"),
    Task.EMBED: ("AutoModel", "AutoModelForTextEncoding"),
    Task.RERANK: ("AutoModelForSequenceClassification",) * 2,
}
_WRAPPER_AUTO_CLASSES = ("AutoModelForMultimodalLM", "AutoModelForSeq2SeqLM")
# These repositories give another name to an architecture that transformers has.
_ALIASES = {"kimi_k2": "deepseek_v3"}
_AUDIO_MODELS = (
    modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_CTC_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_RNNT_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_TDT_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_TEXT_TO_WAVEFORM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_TEXT_TO_SPECTROGRAM_MAPPING_NAMES,
    {"moshi"},
)


@dataclass(frozen=True, slots=True)
class Architecture:
    config: Any
    loader: Any
    """A class with `from_pretrained`: the model's own, or an auto class."""
    key_mapping: dict[str, str] | None = None
    is_remote: bool = False
    """Whether the repository's own code defines the model."""

    def skeleton(self) -> Any:
        """Returns the model with no memory behind its weights."""
        with torch.device("meta"):
            if issubclass(self.loader, nn.Module):
                return self.loader._from_config(self.config)
            return self.loader.from_config(self.config, trust_remote_code=self.is_remote)


def find_architecture(
    stored: dict[str, Any], task: Task, *, remote_code: Path | None = None
) -> Architecture:
    """`stored` is config.json. `remote_code` is the folder, if its code is trusted."""
    if alias := _ALIASES.get(str(stored.get("model_type"))):
        stored = {key: x for key, x in stored.items() if key != "auto_map"} | {"model_type": alias}
    # A reranker's head and labels belong to the multimodal model, not to its language model.
    if is_wrapper(stored) and task is not Task.RERANK:
        text = _parse(text_config(stored))
        if type(text) in (auto := _auto_class(text, task))._model_mapping:
            return Architecture(text, auto, TEXT_WEIGHT_RENAMES)
    code = (stored.get("auto_map") or {}) if remote_code else {}
    config = _read_with_code(remote_code) if remote_code and code else _parse(stored)
    if (auto := _auto_class(config, task)).__name__ in code:
        return Architecture(config, auto, is_remote=True)
    # An omni model writes text with its thinker, and only speaks with the rest.
    config = getattr(config, "thinker_config", config)
    wrapper = _wrapper_class(config)
    if wrapper and task is Task.GENERATE:
        return Architecture(config, _without_towers(wrapper))
    if not wrapper and any(config.model_type in each for each in _AUDIO_MODELS):
        raise unsupported_model(
            f"A {config.model_type} model is for audio, and Wakeful serves text. Use a language"
            " model, or run this one in a worker with engine: handler."
        )
    if type(config) not in auto._model_mapping:
        raise unsupported_model(_why_not(config, task))
    if task is Task.GENERATE:
        _check_generator(config, auto._model_mapping[type(config)])
    return Architecture(config, auto)


def is_encoder_decoder(config: Any) -> bool:
    return bool(getattr(config, "is_encoder_decoder", False))


def takes(model: Any, argument: str) -> bool:
    return argument in inspect.signature(model.forward).parameters


def unusable(what: str, error: Exception) -> FatalError:
    return unsupported_model(
        f"transformers {transformers.__version__} cannot {what} ({summary(error)}). Use a model"
        " that it supports."
    )


def summary(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


def _parse(fields: dict[str, Any]) -> Any:
    """Does what `AutoConfig.from_pretrained` does once it has read the file."""
    model_type = str(fields.get("model_type"))
    if model_type == "mistral" and "layer_types" in fields:
        model_type = "ministral"
    if model_type not in transformers.CONFIG_MAPPING:
        raise unsupported_model(
            f"The model type {model_type!r} is unknown to transformers {transformers.__version__},"
            " which this release runs. Upgrade Wakeful, or use engine: vllm or a GGUF build."
        )
    config_class = transformers.CONFIG_MAPPING[model_type]
    # transformers' errors for a config that it cannot use have no common base.
    try:
        decoded = config_class._decode_special_floats(deepcopy(fields))
        return config_class.from_dict(decoded | {"model_type": model_type})
    except Exception as error:
        raise unusable("use config.json", error) from error


def _read_with_code(folder: Path) -> Any:
    try:
        return transformers.AutoConfig.from_pretrained(
            folder, local_files_only=True, trust_remote_code=True
        )
    except Exception as error:
        raise unusable("use config.json", error) from error


def _auto_class(config: Any, task: Task) -> Any:
    # An encoder that was saved alone may no longer say that it had a decoder.
    architecture = str((config.architectures or [""])[0])
    is_encoder_only = task is Task.EMBED and architecture.endswith("EncoderModel")
    return getattr(transformers, _AUTO_CLASSES[task][is_encoder_decoder(config) or is_encoder_only])


def _wrapper_class(config: Any) -> Any:
    """Returns the class of a multimodal model around a decoder-only language model, or None."""
    if is_encoder_decoder(config) or getattr(config, "text_config", None) is None:
        return None
    mappings = (getattr(transformers, name)._model_mapping for name in _WRAPPER_AUTO_CLASSES)
    found = next((each[type(config)] for each in mappings if type(config) in each), None)
    needed = _required_arguments(found) - {"input_ids"} if found else None
    if needed:
        raise unsupported_model(
            f"A {config.model_type} model generates text only from {min(needed)}, and not from a"
            " prompt alone. Use a language model."
        )
    return found


def _required_arguments(model_class: Any) -> set[str]:
    _, *parameters = inspect.signature(model_class.forward).parameters.values()
    plain = (each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)
    return {each.name for each in plain if each.default is each.empty}


def _without_towers(wrapper: Any) -> Any:
    """The wrapper's own code still runs, since it may change the text's embeddings or logits."""

    def build(self: Any, config: Any) -> None:
        wrapper.__init__(self, config)
        text = {self.get_decoder(), self.get_input_embeddings(), self.get_output_embeddings()}
        towers = tuple(_drop_all_but(self, text))
        kept = self.all_tied_weights_keys.items()
        self.all_tied_weights_keys = {a: b for a, b in kept if not a.startswith(towers)}
        # The checkpoint has their tensors under these names or older ones, and that is no fault.
        self._keys_to_ignore_on_load_unexpected = {r"^(?!.*(language_model|text_model))"}

    # transformers renames a checkpoint's tensors by the class's name, and only for its own classes.
    return type(wrapper.__name__, (wrapper,), {"__init__": build, "__module__": wrapper.__module__})


def _drop_all_but(parent: nn.Module, kept: set[nn.Module], prefix: str = "") -> list[str]:
    """Returns the prefixes of the names of the weights that are gone."""
    dropped = []
    for name, child in list(parent.named_children()):
        if kept.isdisjoint(child.modules()):
            setattr(parent, name, None)
            dropped.append(f"{prefix}{name}.")
        elif child not in kept:
            dropped += _drop_all_but(child, kept, f"{prefix}{name}.")
    return dropped


def _why_not(config: Any, task: Task) -> str:
    family = config.model_type
    if task is not Task.GENERATE:
        return f"transformers cannot {task} text with a {family} model. Use another model."
    if family in modeling_auto.MODEL_FOR_MULTIMODAL_LM_MAPPING_NAMES:
        return (
            f"A {family} model generates text, but its language model does not run without the"
            " rest. Use engine: vllm, or another model."
        )
    if family in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return _is_an_encoder(family)
    return f"A {family} model does not generate text. Use one that does."


def _is_an_encoder(family: str) -> str:
    return (
        f"This {family} model is an encoder, which can embed or rerank text but not generate it."
        " Name its class under architectures in config.json, or use a decoder."
    )


def _check_generator(config: Any, model_class: Any) -> None:
    family = config.model_type
    is_masked = family in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if is_masked and not is_encoder_decoder(config) and not getattr(config, "is_decoder", False):
        raise unsupported_model(_is_an_encoder(family))
    # RecurrentGemma takes a cache, but its layers hold their states themselves.
    if not takes(model_class, CACHE) or family == "recurrent_gemma":
        raise keeps_its_own_state(family)


def keeps_its_own_state(family: str) -> FatalError:
    return unsupported_model(
        f"A {family} model keeps its state outside transformers' cache, so the built-in engine"
        " cannot run it. Use a model of another family."
    )
