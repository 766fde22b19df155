"""Qwen3 MoE: Qwen3 with routed experts in place of its MLPs."""

from dataclasses import replace
from typing import ClassVar

from pydantic import NonNegativeInt, PositiveInt

from wakeful_runtime.engine.layers.moe import Router, SparseMoE
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.llama import Block, LlamaDecoderLayer, LlamaForCausalLM
from wakeful_runtime.engine.models.moe_config import ExpertCount, MoEConfig
from wakeful_runtime.engine.ops.moe import RoutingSpec


class Qwen3MoeConfig(MoEConfig):
    vocab_size: PositiveInt = 151_936
    hidden_size: PositiveInt = 2048
    intermediate_size: PositiveInt = 6144
    num_hidden_layers: PositiveInt = 24
    num_key_value_heads: PositiveInt | None = 4
    max_position_embeddings: PositiveInt = 32_768
    use_sliding_window: bool = False
    sliding_window: NonNegativeInt | None = 4096
    moe_intermediate_size: PositiveInt = 768
    num_experts: ExpertCount = 128
    num_experts_per_tok: PositiveInt = 8
    norm_topk_prob: bool = False
    decoder_sparse_step: PositiveInt = 1
    mlp_only_layers: list[int] | None = None

    has_qk_norm: ClassVar[bool] = True

    def layer_sliding_window(self, layer: int) -> int | None:
        return (self.use_sliding_window and self.sliding_window) or None

    def routing_spec(self) -> RoutingSpec:
        return replace(super().routing_spec(), renormalize=self.norm_topk_prob)


class Qwen3MoeDecoderLayer(LlamaDecoderLayer):
    def build_mlp(self, config: Qwen3MoeConfig, layer: int, weights: WeightLoader) -> Block:
        if layer in (config.mlp_only_layers or ()) or (layer + 1) % config.decoder_sparse_step:
            return super().build_mlp(config, layer, weights)
        router = Router(weights, "mlp.gate", config.hidden_size, config.routing_spec())
        experts = weights.at("mlp.experts")
        return SparseMoE(experts, router, config.moe_intermediate_size, config.hidden_act)


class Qwen3MoeForCausalLM(LlamaForCausalLM):
    config_class = Qwen3MoeConfig
    layer_class = Qwen3MoeDecoderLayer
