"""SmolLM3: Llama with no position embeddings in every fourth layer (NoPE)."""

from typing import ClassVar

from pydantic import PositiveInt

from wakeful_runtime.engine.models.llama import LlamaConfig, LlamaForCausalLM
from wakeful_runtime.engine.ops.interface import Rope


class SmolLM3Config(LlamaConfig):
    vocab_size: PositiveInt = 128_256
    hidden_size: PositiveInt = 2048
    num_hidden_layers: PositiveInt = 36
    num_attention_heads: PositiveInt = 16
    num_key_value_heads: PositiveInt | None = 4
    max_position_embeddings: PositiveInt = 32_768
    tie_word_embeddings: bool = True
    no_rope_layers: list[bool] | None = None
    """Despite its name, an entry is true for a layer that does use RoPE."""
    no_rope_layer_interval: PositiveInt = 4
    use_sliding_window: bool = False
    sliding_window: PositiveInt | None = None
    layer_types: list[str] | None = None

    default_rope_theta: ClassVar[float] = 2_000_000.0

    def layer_rope(self, layer: int) -> Rope | None:
        if self.no_rope_layers:
            return self.rope if self.no_rope_layers[layer] else None
        return self.rope if (layer + 1) % self.no_rope_layer_interval else None

    def layer_sliding_window(self, layer: int) -> int | None:
        if self.layer_types:
            is_sliding = self.layer_types[layer] == "sliding_attention"
        else:
            is_sliding = self.layer_rope(layer) is None
        return self.sliding_window if self.use_sliding_window and is_sliding else None


class SmolLM3ForCausalLM(LlamaForCausalLM):
    config_class = SmolLM3Config
