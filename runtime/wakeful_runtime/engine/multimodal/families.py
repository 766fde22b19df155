"""The model families whose image input is supported.

In these, an image only replaces some token embeddings, so the language model runs like any other.
Families that need positions of their own for images (Qwen-VL), bidirectional attention (Gemma 3,
PaliGemma) or cross-attention (Llama 3.2 Vision) are not among them.
"""

import re
from collections.abc import Mapping
from typing import Any

# The value is the placeholder token that transformers assumes if config.json names none.
FAMILIES = {"idefics3": 128257, "smolvlm": 128257, "llava": 32000, "llava_next": 32000}

RENAMES = {
    r"^(?:model\.text_model|model\.language_model|language_model\.model)\.": "model.",
    r"^language_model\.lm_head\.": "lm_head.",
}
"""From the name of a tensor in the whole model to its name in the language model alone."""

_SHARED_FIELDS = ("dtype", "torch_dtype", "quantization_config", "tie_word_embeddings")
# A config inside another is often saved without the fields that are at transformers' defaults.
_LLAMA = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
}


def takes_images(config: Mapping[str, Any]) -> bool:
    return str(config.get("model_type")) in FAMILIES and isinstance(config.get("text_config"), dict)


def placeholder_id(config: Mapping[str, Any]) -> int:
    assumed = config.get("image_token_index", FAMILIES[config["model_type"]])
    return int(config.get("image_token_id", assumed))


def language_config(config: dict[str, Any]) -> dict[str, Any]:
    """What config.json would be for the language model alone. Any other model's is unchanged."""
    if not takes_images(config):
        return config
    shared = {name: config[name] for name in _SHARED_FIELDS if config.get(name)}
    text = config["text_config"]
    assumed = _LLAMA if text.get("model_type", "llama") == "llama" else {}
    return {**assumed, **text, **shared}


def language_name(name: str) -> str:
    for pattern, replacement in RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def is_in_tower(name: str) -> bool:
    return language_name(name) == name and not name.startswith("lm_head.")
