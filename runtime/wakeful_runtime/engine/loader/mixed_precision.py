"""Chooses the bits of each matrix when a model is quantized to `int4` for the CPU kernels.

Rounding costs each kind of matrix a very different amount for its size. In SmolLM2-360M, the value
projections are a thirtieth of the weights and cause a quarter of the loss. The down projections
cause more than the gate and up projections together, nearly all of it in the first few layers and
the last. Small models also lose far more than large ones, so they get a fifth bit throughout.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

_MIN_HIDDEN_SIZE_FOR_4_BITS = 2048
# With up to this fraction of its weights in int8, an int4 model stays under 0.4 of its 16-bit size.
_MAX_INT8_VOCAB_FRACTION = 1 / 6
# These hold the values' projection beside others. llama.cpp gives such a matrix more bits too.
_WITH_VALUES = (".qkv_proj", ".in_proj_qkv", ".in_proj_qkvz")
_DOWN_PROJECTION = re.compile(r"\.(\d+)\..*\b(?:down_proj|w2)$")


@dataclass(frozen=True, slots=True)
class MixedPrecision:
    hidden_size: int
    num_layers: int

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """A model whose config has other names for these counts as small."""
        fields = config["text_config"] if isinstance(config.get("text_config"), dict) else config

        def number(*names: str) -> int:
            return next((fields[name] for name in names if isinstance(fields.get(name), int)), 0)

        return cls(
            number("hidden_size", "n_embd", "d_model"), number("num_hidden_layers", "n_layer")
        )

    def format(self, name: str, vocab_fraction: float | None) -> str:
        """`name` is the layer's. Routed experts have none, since more bits would cost them most."""
        is_small = self.hidden_size < _MIN_HIDDEN_SIZE_FOR_4_BITS
        if vocab_fraction is not None:
            return "int8" if is_small and vocab_fraction <= _MAX_INT8_VOCAB_FRACTION else "int5"
        if name.endswith(".v_proj"):
            return "int8"
        if match := _DOWN_PROJECTION.search(name):
            layer = int(match[1])
            return "int5" if self.num_layers // 8 <= layer < self.num_layers - 1 else "int8"
        return "int5" if is_small or name.endswith(_WITH_VALUES) else "int4"
