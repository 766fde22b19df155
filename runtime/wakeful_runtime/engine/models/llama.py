"""Llama, and the many models that are published with its `model_type`, such as SmolLM2."""

from typing import Any, ClassVar, Protocol

from pydantic import PositiveInt

from wakeful_runtime.engine.layers.attention import SelfAttention
from wakeful_runtime.engine.layers.mlp import GatedMLP
from wakeful_runtime.engine.layers.module import Module
from wakeful_runtime.engine.layers.norm import RMSNorm
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.base import DecoderModel, ModelConfig
from wakeful_runtime.engine.ops.interface import Activation, Ops, Tensor


class LlamaConfig(ModelConfig):
    vocab_size: PositiveInt = 32_000
    hidden_size: PositiveInt = 4096
    intermediate_size: PositiveInt = 11_008
    num_hidden_layers: PositiveInt = 32
    num_attention_heads: PositiveInt = 32
    max_position_embeddings: PositiveInt = 2048
    hidden_act: Activation = "silu"
    rms_norm_eps: float = 1e-6

    has_qk_norm: ClassVar[bool] = False
    norm_offset: ClassVar[float] = 0.0

    def load_norm(self, weights: WeightLoader, size: int | None = None) -> RMSNorm:
        size = size or self.hidden_size
        return RMSNorm(weights, size, self.rms_norm_eps, offset=self.norm_offset)


class Block(Protocol):
    """Either half of a decoder layer. With a `residual`, its result is added to that."""

    def __call__(self, ops: Ops, x: Tensor, residual: Tensor | None = None) -> Tensor: ...


class LlamaDecoderLayer(Module):
    """A family with another kind of attention or MLP overrides the method that builds it."""

    def __init__(self, config: LlamaConfig, layer: int, weights: WeightLoader) -> None:
        self.input_layernorm = config.load_norm(weights.at("input_layernorm"))
        self.self_attn = self.build_attention(config, layer, weights)
        self.post_attention_layernorm = config.load_norm(weights.at("post_attention_layernorm"))
        self.mlp = self.build_mlp(config, layer, weights)

    def build_attention(self, config: Any, layer: int, weights: WeightLoader) -> Block:
        own, spec = weights.at("self_attn"), config.attention_spec(layer)
        names = ("q_norm", "k_norm") if config.has_qk_norm else ()
        norms = [config.load_norm(own.at(name), spec.head_dim) for name in names]
        return SelfAttention(own, layer, config.hidden_size, spec, qk_norms=norms)

    def build_mlp(self, config: Any, layer: int, weights: WeightLoader) -> Block:
        return GatedMLP(
            weights.at("mlp"), config.hidden_size, config.intermediate_size, config.hidden_act
        )

    def __call__(self, ops: Ops, hidden: Tensor) -> Tensor:
        hidden = self.self_attn(ops, self.input_layernorm(ops, hidden), residual=hidden)
        return self.mlp(ops, self.post_attention_layernorm(ops, hidden), residual=hidden)


class LlamaForCausalLM(DecoderModel):
    config_class: ClassVar[type[ModelConfig]] = LlamaConfig
    layer_class: ClassVar[type[LlamaDecoderLayer]] = LlamaDecoderLayer
