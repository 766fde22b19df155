"""GLM-4.5 and later: dense layers first, and then DeepSeek-V3's routing with a shared expert."""

from typing import Any, ClassVar

from pydantic import FiniteFloat, NonNegativeInt, PositiveInt

from wakeful_runtime.engine.layers.moe import Router, SharedExpert, SparseMoE
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.base import MtpNames
from wakeful_runtime.engine.models.llama import Block, LlamaDecoderLayer, LlamaForCausalLM
from wakeful_runtime.engine.models.moe_config import ExpertCount, MoEConfig
from wakeful_runtime.engine.ops.moe import RoutingSpec


class Glm4MoeConfig(MoEConfig):
    vocab_size: PositiveInt = 151_552
    intermediate_size: PositiveInt = 10_944
    num_hidden_layers: PositiveInt = 46
    num_attention_heads: PositiveInt = 96
    num_key_value_heads: PositiveInt | None = 8
    max_position_embeddings: PositiveInt = 131_072
    rms_norm_eps: float = 1e-5
    use_qk_norm: bool = False
    first_k_dense_replace: NonNegativeInt = 1
    moe_intermediate_size: PositiveInt = 1408
    num_experts: ExpertCount = 128
    num_experts_per_tok: PositiveInt = 8
    n_shared_experts: NonNegativeInt = 1
    n_group: PositiveInt = 1
    topk_group: PositiveInt = 1
    norm_topk_prob: bool = True
    routed_scaling_factor: FiniteFloat = 1.0

    has_partial_rope: ClassVar[bool] = True
    default_rope_parameters: ClassVar[dict[str, Any]] = {"partial_rotary_factor": 0.5}

    @property
    def has_qk_norm(self) -> bool:  # type: ignore[override]
        return self.use_qk_norm

    def mtp_names(self) -> MtpNames:
        layer = f"model.layers.{self.num_hidden_layers}"
        return MtpNames(
            embedding_norm=f"{layer}.enorm",
            hidden_norm=f"{layer}.hnorm",
            projection=f"{layer}.eh_proj",
            layer=layer,
            final_norm=f"{layer}.shared_head.norm",
        )

    def routing_spec(self) -> RoutingSpec:
        return RoutingSpec(
            self.num_experts,
            self.num_experts_per_tok,
            scoring="sigmoid",
            renormalize=self.norm_topk_prob,
            eps=1e-20,
            scale=self.routed_scaling_factor,
            num_groups=self.n_group,
            top_k_groups=self.topk_group,
        )


class Glm4MoeDecoderLayer(LlamaDecoderLayer):
    def build_mlp(self, config: Glm4MoeConfig, layer: int, weights: WeightLoader) -> Block:
        if layer < config.first_k_dense_replace:
            return super().build_mlp(config, layer, weights)
        block, hidden_size = weights.at("mlp"), config.hidden_size
        size, activation, shared = config.moe_intermediate_size, config.hidden_act, None
        bias = block.read_vector("gate.e_score_correction_bias", config.num_experts)
        router = Router(block, "gate", hidden_size, config.routing_spec(), correction_bias=bias)
        if count := config.n_shared_experts:
            shared = SharedExpert(block, "shared_experts", hidden_size, count * size, activation)
        return SparseMoE(block.at("experts"), router, size, activation, shared=shared)


class Glm4MoeForCausalLM(LlamaForCausalLM):
    config_class = Glm4MoeConfig
    layer_class = Glm4MoeDecoderLayer
