"""Chooses the bits of each matrix when a model is quantized to `int4` for the CPU kernels.

Rounding costs each kind of matrix a very different amount for its size. In SmolLM2-360M, the value
projections are a thirtieth of the weights and cause a quarter of the loss, and the down projections
cause more than the gate and up projections together. Small models also lose far more than large
ones, and save less memory for it, so they get a fifth bit throughout.
"""

_MIN_HIDDEN_SIZE_FOR_4_BITS = 2048
# With up to this fraction of its weights in int8, an int4 model stays under 0.4 of its 16-bit size.
_MAX_INT8_VOCAB_FRACTION = 0.3
_FORMAT_BY_NAME = {"v_proj": "int8", "down_proj": "int5", "w2": "int5"}


def int4_format(name: str, hidden_size: int, vocab_fraction: float | None) -> str:
    """`name` is the layer's. Routed experts have none, since more bits would cost them most."""
    is_small = hidden_size < _MIN_HIDDEN_SIZE_FOR_4_BITS
    if vocab_fraction is not None:
        return "int8" if is_small and vocab_fraction <= _MAX_INT8_VOCAB_FRACTION else "int5"
    return _FORMAT_BY_NAME.get(name.rpartition(".")[2], "int5" if is_small else "int4")
