"""LFM2 MoE: LFM2 with routed experts in all but its first layers."""

from pydantic import NonNegativeInt, PositiveInt

from wakeful_runtime.engine.layers.moe import Router, SparseMoE
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.lfm2 import (
    MLP_NAMES,
    Lfm2Config,
    Lfm2DecoderLayer,
    Lfm2ForCausalLM,
)
from wakeful_runtime.engine.models.llama import Block
from wakeful_runtime.engine.models.moe_config import ExpertCount, RoutingConfig
from wakeful_runtime.engine.ops.moe import RoutingSpec


class Lfm2MoeConfig(Lfm2Config, RoutingConfig):
    hidden_size: PositiveInt = 2048
    intermediate_size: PositiveInt = 7168
    moe_intermediate_size: PositiveInt = 1792
    num_dense_layers: NonNegativeInt = 2
    num_experts: ExpertCount = 32
    num_experts_per_tok: PositiveInt = 4
    use_expert_bias: bool = True
    norm_topk_prob: bool = True
    routed_scaling_factor: float = 1.0

    def routing_spec(self) -> RoutingSpec:
        return RoutingSpec(
            self.num_experts,
            self.num_experts_per_tok,
            scoring="sigmoid",
            renormalize=self.norm_topk_prob,
            eps=1e-6,
            scale=self.routed_scaling_factor,
        )

    @property
    def mlp_size(self) -> int:
        return self.intermediate_size


class Lfm2MoeDecoderLayer(Lfm2DecoderLayer):
    def build_mlp(self, config: Lfm2MoeConfig, layer: int, weights: WeightLoader) -> Block:
        if layer < config.num_dense_layers:
            return super().build_mlp(config, layer, weights)
        own, spec = weights.at("feed_forward"), config.routing_spec()
        bias = own.read_vector("expert_bias", spec.num_experts) if config.use_expert_bias else None
        router = Router(own, "gate", config.hidden_size, spec, correction_bias=bias)
        size = config.moe_intermediate_size
        return SparseMoE(own.at("experts"), router, size, "silu", names=MLP_NAMES)


class Lfm2MoeForCausalLM(Lfm2ForCausalLM):
    config_class = Lfm2MoeConfig
    layer_class = Lfm2MoeDecoderLayer
