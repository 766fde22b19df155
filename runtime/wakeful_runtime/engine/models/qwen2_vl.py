"""The language model of Qwen2-VL and Qwen2.5-VL: Qwen2 with multimodal RoPE."""

from typing import Any, ClassVar

from pydantic import PositiveInt

from wakeful_runtime.engine.layers.rotary import MRopeLayout
from wakeful_runtime.engine.models.llama import LlamaForCausalLM
from wakeful_runtime.engine.models.qwen2 import Qwen2Config
from wakeful_runtime.model_store.config import rope_type


class Qwen2VLTextConfig(Qwen2Config):
    vocab_size: PositiveInt = 152_064
    hidden_size: PositiveInt = 8192
    intermediate_size: PositiveInt = 29_568
    num_hidden_layers: PositiveInt = 80
    num_attention_heads: PositiveInt = 64
    num_key_value_heads: PositiveInt | None = 8
    rms_norm_eps: float = 1e-5
    max_window_layers: int = 80

    default_rope_theta: ClassVar[float] = 1_000_000.0
    default_rope_parameters: ClassVar[dict[str, Any]] = {"mrope_section": [16, 24, 24]}
    mrope_layout: ClassVar[MRopeLayout | None] = "sectioned"

    @classmethod
    def read_rope_parameters(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The published checkpoints give `mrope` as their kind of scaling, though it is none."""
        parameters = super().read_rope_parameters(fields)
        return parameters | ({"rope_type": "default"} if rope_type(parameters) == "mrope" else {})


class Qwen2VLForCausalLM(LlamaForCausalLM):
    config_class = Qwen2VLTextConfig
