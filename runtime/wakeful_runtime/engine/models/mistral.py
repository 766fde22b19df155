"""Mistral: Llama with a sliding window, which Ministral has in only some layers."""

from typing import Literal

from pydantic import PositiveInt

from wakeful_runtime.engine.models.llama import LlamaConfig, LlamaForCausalLM


class MistralConfig(LlamaConfig):
    intermediate_size: PositiveInt = 14_336
    num_key_value_heads: PositiveInt | None = 8
    max_position_embeddings: PositiveInt = 131_072
    sliding_window: PositiveInt | None = 4096
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None

    def layer_sliding_window(self, layer: int) -> int | None:
        is_full = self.layer_types and self.layer_types[layer] == "full_attention"
        return None if is_full else self.sliding_window


class MistralForCausalLM(LlamaForCausalLM):
    config_class = MistralConfig
