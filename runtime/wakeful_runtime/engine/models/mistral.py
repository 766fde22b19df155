"""Mistral: Llama with a sliding window in every layer."""

from pydantic import PositiveInt

from wakeful_runtime.engine.models.llama import LlamaConfig, LlamaForCausalLM


class MistralConfig(LlamaConfig):
    intermediate_size: PositiveInt = 14_336
    num_key_value_heads: PositiveInt | None = 8
    max_position_embeddings: PositiveInt = 131_072
    sliding_window: PositiveInt | None = 4096
    layer_types: None = None
    """transformers loads a checkpoint that has them as another family, Ministral."""

    def layer_sliding_window(self, layer: int) -> int | None:
        return self.sliding_window


class MistralForCausalLM(LlamaForCausalLM):
    config_class = MistralConfig
