"""Phi-3 and Phi-4: Llama with fused projections, LongRoPE, and RoPE on part of each head."""

from typing import Any, ClassVar

from pydantic import PositiveInt

from wakeful_runtime.engine.layers.attention import SelfAttention
from wakeful_runtime.engine.layers.mlp import GatedMLP
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.llama import LlamaConfig, LlamaDecoderLayer, LlamaForCausalLM
from wakeful_runtime.model_store.config import rope_type


class Phi3Config(LlamaConfig):
    vocab_size: PositiveInt = 32_064
    hidden_size: PositiveInt = 3072
    intermediate_size: PositiveInt = 8192
    max_position_embeddings: PositiveInt = 4096
    rms_norm_eps: float = 1e-5
    sliding_window: PositiveInt | None = None

    has_partial_rope: ClassVar[bool] = True

    @classmethod
    def read_rope_parameters(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """The first checkpoints call LongRoPE `su` or `yarn`."""
        parameters = super().read_rope_parameters(fields)
        if rope_type(parameters) in ("su", "yarn", "longrope") and "long_factor" in parameters:
            original = fields.get("original_max_position_embeddings") or 4096
            parameters |= {"rope_type": "longrope", "original_max_position_embeddings": original}
        return parameters

    def layer_sliding_window(self, layer: int) -> int | None:
        # Some checkpoints have a window that no sequence can fill.
        window = self.sliding_window
        return window if window and window < self.max_position_embeddings else None


class Phi3DecoderLayer(LlamaDecoderLayer):
    def build_attention(
        self, config: LlamaConfig, layer: int, weights: WeightLoader
    ) -> SelfAttention:
        spec, own = config.attention_spec(layer), weights.at("self_attn")
        return SelfAttention(own, layer, config.hidden_size, spec, fused_name="qkv_proj")

    def build_mlp(self, config: LlamaConfig, layer: int, weights: WeightLoader) -> GatedMLP:
        return GatedMLP(
            weights.at("mlp"),
            config.hidden_size,
            config.intermediate_size,
            config.hidden_act,
            names=("gate_up_proj", "down_proj"),
        )


class Phi3ForCausalLM(LlamaForCausalLM):
    config_class = Phi3Config
    layer_class = Phi3DecoderLayer
