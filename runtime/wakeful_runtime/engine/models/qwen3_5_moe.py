"""The language model of Qwen3.5 MoE: Qwen3.5 with routed experts and a gated shared expert."""

from pydantic import PositiveInt

from wakeful_runtime.engine.layers.moe import Router, SharedExpert, SparseMoE
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.llama import Block
from wakeful_runtime.engine.models.moe_config import ExpertCount, MoEConfig
from wakeful_runtime.engine.models.qwen3_5 import (
    Qwen35Config,
    Qwen35DecoderLayer,
    Qwen35ForCausalLM,
)


class Qwen35MoeConfig(Qwen35Config, MoEConfig):
    hidden_size: PositiveInt = 2048
    num_hidden_layers: PositiveInt = 40
    num_key_value_heads: PositiveInt | None = 2
    moe_intermediate_size: PositiveInt = 512
    shared_expert_intermediate_size: PositiveInt = 512
    num_experts: ExpertCount = 256
    num_experts_per_tok: PositiveInt = 8


class Qwen35MoeDecoderLayer(Qwen35DecoderLayer):
    def build_mlp(self, config: Qwen35MoeConfig, layer: int, weights: WeightLoader) -> Block:
        own, size, activation = weights.at("mlp"), config.hidden_size, config.hidden_act
        router = Router(own, "gate", size, config.routing_spec())
        shared_size = config.shared_expert_intermediate_size
        shared = SharedExpert(
            own, "shared_expert", size, shared_size, activation, gate="shared_expert_gate"
        )
        return SparseMoE(
            own.at("experts"), router, config.moe_intermediate_size, activation, shared=shared
        )


class Qwen35MoeForCausalLM(Qwen35ForCausalLM):
    config_class = Qwen35MoeConfig
    layer_class = Qwen35MoeDecoderLayer
