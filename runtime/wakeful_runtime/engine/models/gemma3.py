"""Gemma 3, and the language model of its multimodal checkpoints.

Five of every six layers attend over a sliding window, with RoPE frequencies of their own. Each
block has a norm after it as well as before, and the embeddings are scaled.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal

from pydantic import PositiveFloat, PositiveInt

from wakeful_runtime.engine.layers.attention import SelfAttention
from wakeful_runtime.engine.layers.mlp import GatedMLP
from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.layers.norm import RMSNorm
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.base import DecoderModel, ModelConfig
from wakeful_runtime.engine.ops.interface import Activation, AttentionSpec, Ops, Rope, Tensor

FULL, SLIDING = "full_attention", "sliding_attention"


class Gemma3Config(ModelConfig):
    vocab_size: PositiveInt = 262_208
    hidden_size: PositiveInt = 2304
    intermediate_size: PositiveInt = 9216
    num_hidden_layers: PositiveInt = 26
    num_attention_heads: PositiveInt = 8
    num_key_value_heads: PositiveInt | None = 4
    head_dim: PositiveInt | None = 256
    max_position_embeddings: PositiveInt = 131_072
    tie_word_embeddings: bool = True
    hidden_activation: Activation = "gelu_pytorch_tanh"
    rms_norm_eps: float = 1e-6
    query_pre_attn_scalar: PositiveFloat = 256
    sliding_window: PositiveInt = 4096
    sliding_window_pattern: PositiveInt = 6
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    final_logit_softcapping: PositiveFloat | None = None
    # Only embedding models set this.
    use_bidirectional_attention: Literal[False] | None = False

    @classmethod
    def read_rope_parameters(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """They are given by layer type. The older `rope_scaling` is for full attention only."""
        given = fields.get("rope_parameters") or {}
        full = {"rope_theta": fields.get("rope_theta") or 1_000_000.0} | (given.get(FULL) or {})
        sliding = {"rope_theta": fields.get("rope_local_base_freq") or 10_000.0}
        return {
            FULL: full | (fields.get("rope_scaling") or {}),
            SLIDING: sliding | (given.get(SLIDING) or {}),
        }

    @cached_property
    def ropes(self) -> dict[str, Rope]:
        by_type = self.rope_parameters.items()
        return {kind: self.build_rope(each, self.head_size) for kind, each in by_type}

    def load_norm(self, weights: WeightLoader, size: int | None = None) -> RMSNorm:
        return RMSNorm(weights, size or self.hidden_size, self.rms_norm_eps, offset=1)

    def layer_type(self, layer: int) -> str:
        if self.layer_types:
            return self.layer_types[layer]
        return SLIDING if (layer + 1) % self.sliding_window_pattern else FULL

    def layer_rope(self, layer: int) -> Rope:
        return self.ropes[self.layer_type(layer)]

    def layer_sliding_window(self, layer: int) -> int | None:
        return self.sliding_window if self.layer_type(layer) == SLIDING else None

    def attention_spec(self, layer: int) -> AttentionSpec:
        spec, scale = super().attention_spec(layer), self.query_pre_attn_scalar**-0.5
        return replace(spec, scale=scale, has_bidirectional_images=True)


class Gemma3DecoderLayer(Module):
    def __init__(self, config: Gemma3Config, layer: int, weights: WeightLoader) -> None:
        def norm(name: str, size: int = config.hidden_size) -> RMSNorm:
            return config.load_norm(weights.at(name), size)

        head_size = config.head_size
        self.input_layernorm = norm("input_layernorm")
        self.self_attn = SelfAttention(
            weights.at("self_attn"),
            layer,
            config.hidden_size,
            config.attention_spec(layer),
            qk_norms=(norm("self_attn.q_norm", head_size), norm("self_attn.k_norm", head_size)),
        )
        self.post_attention_layernorm = norm("post_attention_layernorm")
        self.pre_feedforward_layernorm = norm("pre_feedforward_layernorm")
        self.mlp = GatedMLP(
            weights.at("mlp"),
            config.hidden_size,
            config.intermediate_size,
            config.hidden_activation,
        )
        self.post_feedforward_layernorm = norm("post_feedforward_layernorm")

    def __call__(self, ops: Ops, hidden: Tensor) -> Tensor:
        x = self.self_attn(ops, self.input_layernorm(ops, hidden))
        hidden = ops.add(hidden, self.post_attention_layernorm(ops, x))
        x = self.mlp(ops, self.pre_feedforward_layernorm(ops, hidden))
        return ops.add(hidden, self.post_feedforward_layernorm(ops, x))


class Gemma3ForCausalLM(DecoderModel):
    config_class: ClassVar[type[ModelConfig]] = Gemma3Config
    layer_class: ClassVar[type[Module]] = Gemma3DecoderLayer

    def __init__(self, config: Any, weights: WeightLoader) -> None:
        # transformers rounds this factor to the weights' type, so 33.94 is 34 in bfloat16.
        scale = weights.round_to_dtype(config.hidden_size**0.5)
        super().__init__(config, weights, embedding_scale=scale)
        self.soft_cap: float | None = config.final_logit_softcapping

    def compute_logits(self, ops: Ops, hidden: Tensor) -> Tensor:
        logits = self.lm_head(ops, hidden)
        return ops.soft_cap(logits, self.soft_cap) if self.soft_cap else logits
