"""Qwen3-Next: the forerunner of Qwen3.5 MoE, whose linear attention has fused projections."""

from typing import Any, ClassVar

from pydantic import PositiveInt

from wakeful_runtime.engine.layers.rotary import MRopeLayout
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.llama import Block, LlamaDecoderLayer
from wakeful_runtime.engine.models.moe_config import ExpertCount
from wakeful_runtime.engine.models.qwen3_5_moe import (
    Qwen35MoeConfig,
    Qwen35MoeDecoderLayer,
    Qwen35MoeForCausalLM,
)
from wakeful_runtime.engine.ops.moe import RoutingSpec


class Qwen3NextConfig(Qwen35MoeConfig):
    vocab_size: PositiveInt = 151_936
    intermediate_size: PositiveInt = 5632
    num_hidden_layers: PositiveInt = 48
    num_experts: ExpertCount = 512
    num_experts_per_tok: PositiveInt = 10
    norm_topk_prob: bool = True
    decoder_sparse_step: PositiveInt = 1
    mlp_only_layers: list[int] | None = None

    mrope_layout: ClassVar[MRopeLayout | None] = None
    default_rope_parameters: ClassVar[dict[str, Any]] = {"partial_rotary_factor": 0.25}
    interleaves_heads: ClassVar[bool] = True

    def routing_spec(self) -> RoutingSpec:
        top_k = self.num_experts_per_tok
        return RoutingSpec(self.num_experts, top_k, renormalize=self.norm_topk_prob)


class Qwen3NextDecoderLayer(Qwen35MoeDecoderLayer):
    def build_mlp(self, config: Any, layer: int, weights: WeightLoader) -> Block:
        if layer in (config.mlp_only_layers or ()) or (layer + 1) % config.decoder_sparse_step:
            return LlamaDecoderLayer.build_mlp(self, config, layer, weights)
        return super().build_mlp(config, layer, weights)


class Qwen3NextForCausalLM(Qwen35MoeForCausalLM):
    config_class = Qwen3NextConfig
    layer_class = Qwen3NextDecoderLayer
