"""Qwen2 and Qwen2.5: Llama with an optional sliding window in its upper layers."""

from pydantic import NonNegativeInt, PositiveInt

from wakeful_runtime.engine.models.llama import LlamaConfig, LlamaForCausalLM


class Qwen2Config(LlamaConfig):
    vocab_size: PositiveInt = 151_936
    intermediate_size: PositiveInt = 22_016
    num_key_value_heads: PositiveInt | None = 32
    max_position_embeddings: PositiveInt = 32_768
    use_sliding_window: bool = False
    sliding_window: NonNegativeInt | None = 4096
    max_window_layers: int = 28
    layer_types: list[str] | None = None

    def layer_sliding_window(self, layer: int) -> int | None:
        if self.layer_types:
            is_sliding = self.layer_types[layer] == "sliding_attention"
        else:
            is_sliding = layer >= self.max_window_layers
        return (self.use_sliding_window and is_sliding and self.sliding_window) or None


class Qwen2ForCausalLM(LlamaForCausalLM):
    config_class = Qwen2Config
