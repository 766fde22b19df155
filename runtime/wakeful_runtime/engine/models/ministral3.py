"""Ministral 3 and Devstral 2: Mistral with YaRN, and queries that grow with their position."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from pydantic import PositiveInt

from wakeful_runtime.engine.models.llama import LlamaConfig, LlamaForCausalLM
from wakeful_runtime.engine.ops.interface import QueryScaling, Rope


class Ministral3Config(LlamaConfig):
    vocab_size: PositiveInt = 131_072
    intermediate_size: PositiveInt = 14_336
    num_hidden_layers: PositiveInt = 34
    num_key_value_heads: PositiveInt | None = 8
    head_dim: PositiveInt | None = 128
    max_position_embeddings: PositiveInt = 262_144
    rms_norm_eps: float = 1e-5
    sliding_window: PositiveInt | None = None

    default_rope_scaling: ClassVar[dict[str, Any]] = {
        "rope_type": "yarn",
        "rope_theta": 1_000_000.0,
        "factor": 16.0,
        "original_max_position_embeddings": 16_384,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.1,
    }

    @cached_property
    def rope(self) -> Rope:
        parameters = self.rope_parameters
        rope = self.build_rope(parameters, self.head_size)
        if not (beta := parameters.get("llama_4_scaling_beta")):
            return rope
        period = parameters["original_max_position_embeddings"]
        return replace(rope, query_scaling=QueryScaling(beta, period))

    def layer_sliding_window(self, layer: int) -> int | None:
        return self.sliding_window


class Ministral3ForCausalLM(LlamaForCausalLM):
    config_class = Ministral3Config
