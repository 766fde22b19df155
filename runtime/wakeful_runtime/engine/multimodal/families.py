"""The model families whose image input is supported.

In these, an image only replaces some token embeddings, so the language model runs like any other.
Families that need positions of their own for images (Qwen-VL), bidirectional attention (Gemma 3,
PaliGemma) or cross-attention (Llama 3.2 Vision) are not among them.
"""

from collections.abc import Mapping
from typing import Any

from wakeful_runtime.engine.loader.checkpoint import text_weight_name

# The value is the placeholder token that transformers assumes if config.json names none.
FAMILIES = {"idefics3": 128257, "smolvlm": 128257, "llava": 32000, "llava_next": 32000}


def takes_images(config: Mapping[str, Any]) -> bool:
    return str(config.get("model_type")) in FAMILIES and isinstance(config.get("text_config"), dict)


def placeholder_id(config: Mapping[str, Any]) -> int:
    assumed = config.get("image_token_index", FAMILIES[config["model_type"]])
    return int(config.get("image_token_id", assumed))


def is_in_tower(name: str) -> bool:
    return text_weight_name(name) == name and not name.startswith("lm_head.")
