"""The language model of Qwen3-VL: Qwen3 with multimodal RoPE, and with no sliding window.

With DeepStack, the vision tower also hands over features from some of its inner layers. Each is
added to an image's hidden states after one of the first decoder layers.
"""

from typing import Any, ClassVar, Self

from pydantic import PositiveInt, model_validator

from wakeful_runtime.engine.layers.rotary import MRopeLayout
from wakeful_runtime.engine.loader.weights import WeightLoader
from wakeful_runtime.engine.models.llama import LlamaConfig, LlamaForCausalLM
from wakeful_runtime.engine.ops.interface import Ops, Tensor


class DeepStackConfig(LlamaConfig):
    vision_config: dict[str, Any] | None = None
    """From the wrapper."""

    @property
    def num_deepstack_levels(self) -> int:
        if self.vision_config is None:
            return 0
        return len(self.vision_config.get("deepstack_visual_indexes", (8, 16, 24)))

    @model_validator(mode="after")
    def _check_deepstack(self) -> Self:
        # The CPU runner computes the end of the last layer only for the rows that need logits.
        if self.num_deepstack_levels >= self.num_hidden_layers:
            raise ValueError("DeepStack features reach its last layer")
        return self


class Qwen3VLTextConfig(DeepStackConfig):
    vocab_size: PositiveInt = 151_936
    intermediate_size: PositiveInt = 22_016
    num_key_value_heads: PositiveInt | None = 32
    head_dim: PositiveInt | None = 128
    max_position_embeddings: PositiveInt = 128_000

    has_qk_norm: ClassVar[bool] = True
    default_rope_theta: ClassVar[float] = 500_000.0
    default_rope_parameters: ClassVar[dict[str, Any]] = {"mrope_section": [24, 20, 20]}
    mrope_layout: ClassVar[MRopeLayout | None] = "interleaved"


class Qwen3VLForCausalLM(LlamaForCausalLM):
    config_class: ClassVar[type[DeepStackConfig]] = Qwen3VLTextConfig

    def __init__(self, config: DeepStackConfig, weights: WeightLoader) -> None:
        super().__init__(config, weights)
        self.num_deepstack_levels = config.num_deepstack_levels

    def forward(self, ops: Ops) -> Tensor:
        hidden = self.embed_tokens(ops)
        for index, layer in enumerate(self.layers):
            hidden = layer(ops, hidden)
            if index < self.num_deepstack_levels:
                hidden = ops.add_deepstack(hidden, index)
        return self.norm(ops, hidden)
