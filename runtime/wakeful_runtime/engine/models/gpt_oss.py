"""gpt-oss: routed experts with a clamped SwiGLU, attention sinks, and a window in some layers."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

from pydantic import FiniteFloat, PositiveFloat, PositiveInt

from wakeful_runtime.engine.layers.moe import Router, SparseMoE
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.llama import LlamaDecoderLayer, LlamaForCausalLM
from wakeful_runtime.engine.models.moe_config import ExpertCount, MoEConfig
from wakeful_runtime.engine.ops.interface import AttentionSpec
from wakeful_runtime.engine.ops.moe import ClampedSwiGLU


class GptOssConfig(MoEConfig):
    vocab_size: PositiveInt = 201_088
    hidden_size: PositiveInt = 2880
    intermediate_size: PositiveInt = 2880
    num_hidden_layers: PositiveInt = 36
    num_attention_heads: PositiveInt = 64
    num_key_value_heads: PositiveInt | None = 8
    head_dim: PositiveInt | None = 64
    max_position_embeddings: PositiveInt = 131_072
    rms_norm_eps: float = 1e-5
    sliding_window: PositiveInt | None = 128
    layer_types: list[Literal["sliding_attention", "full_attention"]] | None = None
    num_experts: ExpertCount = 128
    num_experts_per_tok: PositiveInt = 4
    swiglu_alpha: FiniteFloat = 1.702
    swiglu_limit: PositiveFloat = 7.0

    default_rope_theta: ClassVar[float] = 150_000.0
    default_rope_scaling: ClassVar[dict[str, Any]] = {
        "rope_type": "yarn",
        "factor": 32.0,
        "truncate": False,
        "original_max_position_embeddings": 4096,
    }

    def attention_spec(self, layer: int) -> AttentionSpec:
        return replace(super().attention_spec(layer), has_sinks=True)

    def layer_sliding_window(self, layer: int) -> int | None:
        types = self.layer_types
        is_sliding = types[layer] == "sliding_attention" if types else layer % 2 == 0
        return self.sliding_window if is_sliding else None


class GptOssDecoderLayer(LlamaDecoderLayer):
    def build_mlp(self, config: GptOssConfig, layer: int, weights: WeightLoader) -> SparseMoE:
        return SparseMoE(
            weights.at("mlp.experts"),
            Router(weights, "mlp.router", config.hidden_size, config.routing_spec()),
            config.intermediate_size,
            ClampedSwiGLU(config.swiglu_alpha, config.swiglu_limit),
            names=(),
            is_transposed=True,
        )


class GptOssForCausalLM(LlamaForCausalLM):
    config_class = GptOssConfig
    layer_class = GptOssDecoderLayer
