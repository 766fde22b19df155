"""The language model of Qwen3-VL: Qwen3 with multimodal RoPE, and with no sliding window."""

from typing import Any, ClassVar

from pydantic import PositiveInt

from wakeful_runtime.engine.layers.rotary import MRopeLayout
from wakeful_runtime.engine.models.llama import LlamaConfig, LlamaForCausalLM


class Qwen3VLTextConfig(LlamaConfig):
    vocab_size: PositiveInt = 151_936
    intermediate_size: PositiveInt = 22_016
    num_key_value_heads: PositiveInt | None = 32
    head_dim: PositiveInt | None = 128
    max_position_embeddings: PositiveInt = 128_000

    has_qk_norm: ClassVar[bool] = True
    default_rope_theta: ClassVar[float] = 500_000.0
    default_rope_parameters: ClassVar[dict[str, Any]] = {"mrope_section": [24, 20, 20]}
    mrope_layout: ClassVar[MRopeLayout | None] = "interleaved"


class Qwen3VLForCausalLM(LlamaForCausalLM):
    config_class = Qwen3VLTextConfig
