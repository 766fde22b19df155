"""Mixtral: Mistral with routed experts in place of each MLP."""

from typing import ClassVar

from pydantic import PositiveInt

from wakeful_runtime.engine.layers.moe import Router, SparseMoE
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.llama import LlamaDecoderLayer, LlamaForCausalLM
from wakeful_runtime.engine.models.moe_config import ExpertCount, MoEConfig


class MixtralConfig(MoEConfig):
    intermediate_size: PositiveInt = 14_336
    num_key_value_heads: PositiveInt | None = 8
    max_position_embeddings: PositiveInt = 131_072
    rms_norm_eps: float = 1e-5
    sliding_window: PositiveInt | None = None
    num_experts: ExpertCount = 8
    num_experts_per_tok: PositiveInt = 2

    default_rope_theta: ClassVar[float] = 1_000_000.0

    def layer_sliding_window(self, layer: int) -> int | None:
        return self.sliding_window


class MixtralDecoderLayer(LlamaDecoderLayer):
    def build_mlp(self, config: MixtralConfig, layer: int, weights: WeightLoader) -> SparseMoE:
        # transformers 5 calls the block `mlp`, and can be told to save it under that name.
        is_renamed = weights.path("mlp.gate.weight") in weights.tensors
        block = weights.at("mlp" if is_renamed else "block_sparse_moe")
        return SparseMoE(
            block.at("experts"),
            Router(block, "gate", config.hidden_size, config.routing_spec()),
            config.intermediate_size,
            config.hidden_act,
            names=("w1", "w3", "w2"),
        )


class MixtralForCausalLM(LlamaForCausalLM):
    config_class = MixtralConfig
    layer_class = MixtralDecoderLayer
