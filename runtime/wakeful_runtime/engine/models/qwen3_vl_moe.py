"""The language model of Qwen3-VL MoE: Qwen3-VL's, with the experts of Qwen3 MoE."""

from typing import Any, ClassVar, Literal

from pydantic import PositiveInt

from wakeful_runtime.engine.layers.rotary import MRopeLayout
from wakeful_runtime.engine.models.moe_config import ExpertCount
from wakeful_runtime.engine.models.qwen3_moe import Qwen3MoeConfig, Qwen3MoeDecoderLayer
from wakeful_runtime.engine.models.qwen3_vl import DeepStackConfig, Qwen3VLForCausalLM


class Qwen3VLMoeTextConfig(Qwen3MoeConfig, DeepStackConfig):
    intermediate_size: PositiveInt = 5632
    num_attention_heads: PositiveInt = 16
    num_key_value_heads: PositiveInt | None = 16
    max_position_embeddings: PositiveInt = 128_000
    tie_word_embeddings: bool = True
    use_sliding_window: Literal[False] = False
    moe_intermediate_size: PositiveInt = 1408
    num_experts: ExpertCount = 60
    num_experts_per_tok: PositiveInt = 4
    norm_topk_prob: Literal[True] = True

    default_rope_theta: ClassVar[float] = 500_000.0
    default_rope_parameters: ClassVar[dict[str, Any]] = {"mrope_section": [24, 20, 20]}
    mrope_layout: ClassVar[MRopeLayout | None] = "interleaved"


class Qwen3VLMoeForCausalLM(Qwen3VLForCausalLM):
    config_class = Qwen3VLMoeTextConfig
    layer_class = Qwen3MoeDecoderLayer
