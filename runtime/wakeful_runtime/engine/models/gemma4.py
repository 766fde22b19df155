"""Gemma 4, and the language model of its multimodal checkpoints.

It is Gemma 3 with larger heads in the full-attention layers, a norm on the values, and a scale on
each layer's output. Each size has some of these as well:

- The last layers attend to the keys and values of earlier ones, and so take no KV cache.
- Each layer gets an embedding of the token for itself.
- A full-attention layer makes its values with the projection of its keys.
- Routed experts run beside each MLP.
"""

from functools import cached_property
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from wakeful_runtime.engine.layers.attention import SelfAttention
from wakeful_runtime.engine.layers.embedding import VocabParallelEmbedding
from wakeful_runtime.engine.layers.linear import ReplicatedLinear
from wakeful_runtime.engine.layers.mlp import GatedMLP
from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.layers.moe import Router, SparseMoE
from wakeful_runtime.engine.layers.norm import RMSNorm
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.base import ModelConfig
from wakeful_runtime.engine.models.gemma3 import FULL, SLIDING, Gemma3ForCausalLM
from wakeful_runtime.engine.ops.interface import Activation, AttentionSpec, Ops, Rope, Tensor
from wakeful_runtime.engine.ops.moe import RoutingSpec

_FULL_EVERY = 6
_DEFAULT_ROPE = {
    SLIDING: {"rope_theta": 10_000.0},
    FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1_000_000.0},
}


class _LayerOverrides(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True, extra="forbid")

    head_dim: PositiveInt | None = None
    num_key_value_heads: PositiveInt | None = None


class Gemma4Config(ModelConfig):
    vocab_size: PositiveInt = 262_144
    hidden_size: PositiveInt = 2304
    intermediate_size: PositiveInt = 9216
    num_hidden_layers: PositiveInt = 30
    num_attention_heads: PositiveInt = 8
    num_key_value_heads: PositiveInt | None = 4
    head_dim: PositiveInt | None = 256
    max_position_embeddings: PositiveInt = 131_072
    tie_word_embeddings: bool = True
    hidden_activation: Activation = "gelu_pytorch_tanh"
    rms_norm_eps: float = 1e-6
    pad_token_id: NonNegativeInt | None = 0
    sliding_window: PositiveInt = 512
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    final_logit_softcapping: PositiveFloat | None = None
    use_bidirectional_attention: Literal["vision"] | None = None
    rope_scaling: None = None
    global_head_dim: PositiveInt = 512
    num_global_key_value_heads: PositiveInt | None = None
    per_layer_config: dict[int, _LayerOverrides] | None = None
    """transformers now saves this in place of the two fields above."""
    attention_k_eq_v: bool = False
    num_kv_shared_layers: NonNegativeInt = 0
    use_double_wide_mlp: bool = False
    vocab_size_per_layer_input: NonNegativeInt = 262_144
    hidden_size_per_layer_input: NonNegativeInt = 256
    enable_moe_block: bool = False
    num_experts: PositiveInt | None = None
    top_k_experts: PositiveInt | None = None
    moe_intermediate_size: PositiveInt | None = None

    @classmethod
    def read_rope_parameters(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return dict(fields.get("rope_parameters") or _DEFAULT_ROPE)

    @model_validator(mode="after")
    def _check_optional_parts(self) -> Self:
        if self.hidden_size_per_layer_input:
            if self.vocab_size_per_layer_input < self.vocab_size:
                raise ValueError("some tokens have no per-layer embedding")
            if (self.pad_token_id or 0) >= self.vocab_size:
                raise ValueError("pad_token_id is outside the vocabulary")
        if self.enable_moe_block and not (self.routing and self.moe_intermediate_size):
            raise ValueError("enable_moe_block is set, but the experts' sizes are not")
        return self

    @property
    def routing(self) -> RoutingSpec | None:
        if self.enable_moe_block and self.num_experts and self.top_k_experts:
            return RoutingSpec(self.num_experts, self.top_k_experts)
        return None

    def load_norm(self, weights: WeightLoader, size: int | None = None) -> RMSNorm:
        return RMSNorm(weights, size or self.hidden_size, self.rms_norm_eps)

    def layer_type(self, layer: int) -> str:
        """transformers makes the last layer's attention full, whatever the config says."""
        if layer == self.num_hidden_layers - 1:
            return FULL
        if self.layer_types:
            return self.layer_types[layer]
        return SLIDING if (layer + 1) % _FULL_EVERY else FULL

    def attention_spec(self, layer: int) -> AttentionSpec:
        kind, (num_kv_heads, head_dim) = self.layer_type(layer), self._heads(layer)
        return AttentionSpec(
            num_heads=self.num_attention_heads,
            num_kv_heads=num_kv_heads,
            head_dim=head_dim,
            scale=1.0,
            sliding_window=self.sliding_window if kind == SLIDING else None,
            rope=self._ropes[kind, head_dim],
            has_bidirectional_images=kind == SLIDING and bool(self.use_bidirectional_attention),
            kv_source=self._kv_source(layer),
        )

    def unused_tensors(self) -> tuple[str, ...]:
        shared = range(self.num_hidden_layers - self.num_kv_shared_layers, self.num_hidden_layers)
        names = ("k_proj", "v_proj", "k_norm")
        return tuple(f"model.layers.{n}.self_attn.{name}." for n in shared for name in names)

    def _heads(self, layer: int) -> tuple[int, int]:
        """The number of key-value heads, and their size."""
        count, size = self.num_key_value_heads or self.num_attention_heads, self.head_size
        if self.per_layer_config is not None:
            own = self.per_layer_config.get(layer) or _LayerOverrides()
            return own.num_key_value_heads or count, own.head_dim or size
        if self.layer_type(layer) == SLIDING:
            return count, size
        own_count = self.num_global_key_value_heads if self.attention_k_eq_v else None
        return own_count or count, self.global_head_dim

    @cached_property
    def _ropes(self) -> dict[tuple[str, int], Rope]:
        layers = range(self.num_hidden_layers)
        return {
            (kind, size): self.build_rope(self.rope_parameters[kind], size)
            for kind, size in {(self.layer_type(each), self._heads(each)[1]) for each in layers}
        }

    def _kv_source(self, layer: int) -> int | None:
        """A shared layer reads the last layer of its own type that is not shared."""
        first_shared = self.num_hidden_layers - self.num_kv_shared_layers
        if layer < first_shared:
            return None
        alike = [x for x in range(first_shared) if self.layer_type(x) == self.layer_type(layer)]
        if not alike or self._heads(alike[-1]) != self._heads(layer):
            raise ValueError(f"no earlier layer has the keys and values that layer {layer} shares")
        return alike[-1]


class Gemma4UnifiedConfig(Gemma4Config):
    """The language model of the checkpoints that have no towers."""

    max_position_embeddings: PositiveInt = 262_144
    sliding_window: PositiveInt = 1024
    use_bidirectional_attention: Literal["vision"] | None = "vision"
    hidden_size_per_layer_input: Literal[0] = 0
    enable_moe_block: Literal[False] = False


class PerLayerEmbedding(Module):
    """Gives each layer an input of its own: one part looked up, and one from the main embedding."""

    def __init__(self, config: Gemma4Config, weights: WeightLoader) -> None:
        self.size = size = config.hidden_size_per_layer_input
        width, half = size * config.num_hidden_layers, 0.5**0.5
        self.pad_token_id = config.pad_token_id or 0
        # The sum of the two parts is multiplied by `half`, which is folded into both.
        self.embed_tokens = VocabParallelEmbedding(
            weights,
            "embed_tokens_per_layer",
            config.vocab_size_per_layer_input,
            width,
            scale=weights.round_to_dtype(size**0.5) * half,
        )
        self.projection = ReplicatedLinear(
            weights, "per_layer_model_projection", config.hidden_size, width
        )
        # Dividing the projection by the root of `hidden_size` only changes the norm's epsilon.
        eps = config.rms_norm_eps * config.hidden_size
        self.norm = RMSNorm(weights.at("per_layer_projection_norm"), size, eps, factor=half)

    def __call__(self, ops: Ops, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the two parts for all layers. An image's rows look up the padding token."""
        return self.embed_tokens.look_up(ops, self.pad_token_id), self.projection(ops, embeddings)

    def of_layer(self, ops: Ops, parts: tuple[Tensor, Tensor], layer: int) -> Tensor:
        own = slice(layer * self.size, (layer + 1) * self.size)
        looked_up, projected = (ops.columns(part, own) for part in parts)
        return ops.add(looked_up, self.norm(ops, projected))


class PerLayerInputBlock(Module):
    def __init__(self, config: Gemma4Config, weights: WeightLoader) -> None:
        hidden_size, size = config.hidden_size, config.hidden_size_per_layer_input
        self.gate = ReplicatedLinear(weights, "per_layer_input_gate", hidden_size, size)
        self.projection = ReplicatedLinear(weights, "per_layer_projection", size, hidden_size)
        self.norm = config.load_norm(weights.at("post_per_layer_input_norm"))
        self.activation = config.hidden_activation

    def __call__(self, ops: Ops, hidden: Tensor, per_layer_input: Tensor) -> Tensor:
        gated = ops.multiply(per_layer_input, self.gate(ops, hidden), self.activation)
        return self.norm(ops, self.projection(ops, gated))


class ExpertsBlock(Module):
    """Adds the routed experts' output to the MLP's, each after a norm of its own."""

    def __init__(self, config: Gemma4Config, routing: RoutingSpec, weights: WeightLoader) -> None:
        hidden_size, size = config.hidden_size, config.moe_intermediate_size or 0
        self.router_norm = RMSNorm(
            weights.at("router"),
            hidden_size,
            config.rms_norm_eps,
            name="scale",
            factor=hidden_size**-0.5,
        )
        scales = weights.read_vector("router.per_expert_scale", routing.num_experts)
        router = Router(weights, "router.proj", hidden_size, routing, expert_scales=scales)
        self.experts = SparseMoE(weights.at("experts"), router, size, config.hidden_activation)
        self.input_norm = config.load_norm(weights.at("pre_feedforward_layernorm_2"))
        self.mlp_norm = config.load_norm(weights.at("post_feedforward_layernorm_1"))
        self.output_norm = config.load_norm(weights.at("post_feedforward_layernorm_2"))

    def __call__(self, ops: Ops, hidden: Tensor, from_mlp: Tensor) -> Tensor:
        router_input = self.router_norm(ops, hidden)
        routed = self.experts(ops, self.input_norm(ops, hidden), router_input=router_input)
        return ops.add(self.mlp_norm(ops, from_mlp), self.output_norm(ops, routed))


class Gemma4DecoderLayer(Module):
    def __init__(self, config: Gemma4Config, layer: int, weights: WeightLoader) -> None:
        spec, attention = config.attention_spec(layer), weights.at("self_attn")
        is_shared = spec.kv_source is not None
        self.input_layernorm = config.load_norm(weights.at("input_layernorm"))
        self.self_attn = SelfAttention(
            attention,
            layer,
            config.hidden_size,
            spec,
            qk_norms=[
                config.load_norm(attention.at(name), spec.head_dim)
                for name in (["q_norm"] if is_shared else ["q_norm", "k_norm"])
            ],
            normalizes_values=True,
            values_from_keys=config.attention_k_eq_v and config.layer_type(layer) == FULL,
        )
        self.post_attention_layernorm = config.load_norm(weights.at("post_attention_layernorm"))
        self.pre_feedforward_layernorm = config.load_norm(weights.at("pre_feedforward_layernorm"))
        size = config.intermediate_size * (2 if is_shared and config.use_double_wide_mlp else 1)
        self.mlp = GatedMLP(weights.at("mlp"), config.hidden_size, size, config.hidden_activation)
        self.moe = ExpertsBlock(config, config.routing, weights) if config.routing else None
        self.post_feedforward_layernorm = config.load_norm(weights.at("post_feedforward_layernorm"))
        has_input = config.hidden_size_per_layer_input
        self.per_layer_block = PerLayerInputBlock(config, weights) if has_input else None
        self.layer_scalar = float(weights.read_vector("layer_scalar", 1)[0])

    def __call__(self, ops: Ops, hidden: Tensor, per_layer_input: Tensor | None) -> Tensor:
        x = self.self_attn(ops, self.input_layernorm(ops, hidden))
        hidden = ops.add(hidden, self.post_attention_layernorm(ops, x))
        x = self.mlp(ops, self.pre_feedforward_layernorm(ops, hidden))
        if self.moe:
            x = self.moe(ops, hidden, x)
        hidden = ops.add(hidden, self.post_feedforward_layernorm(ops, x))
        if self.per_layer_block:
            hidden = ops.add(hidden, self.per_layer_block(ops, hidden, per_layer_input))
        return ops.scale(hidden, self.layer_scalar)


class Gemma4ForCausalLM(Gemma3ForCausalLM):
    config_class = Gemma4Config
    layer_class = Gemma4DecoderLayer

    def __init__(self, config: Gemma4Config, weights: WeightLoader) -> None:
        # This is the largest matrix, so it is loaded while there is most room to quantize it.
        self.per_layer = None
        if config.hidden_size_per_layer_input:
            self.per_layer = PerLayerEmbedding(config, weights.at("model"))
        super().__init__(config, weights)

    def forward(self, ops: Ops) -> Tensor:
        hidden = self.embed_tokens(ops)
        parts = self.per_layer(ops, hidden) if self.per_layer else None
        for index, layer in enumerate(self.layers):
            own = self.per_layer.of_layer(ops, parts, index) if self.per_layer and parts else None
            hidden = layer(ops, hidden, own)
        return self.norm(ops, hidden)


class Gemma4UnifiedForCausalLM(Gemma4ForCausalLM):
    config_class = Gemma4UnifiedConfig
