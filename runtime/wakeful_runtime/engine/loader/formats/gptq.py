"""GPTQ and AWQ: each layer has `qweight`, `qzeros`, `scales`, and with GPTQ `g_idx`.

All are stored with the inputs first. GPTQ fills a 32-bit word with the codes of neighbouring
inputs, and AWQ with those of neighbouring outputs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.loader.checkpoint import is_float
from wakeful_runtime.engine.loader.quantization import QuantizationConfig
from wakeful_runtime.engine.ops.packed import Codes, PackedWeight


def gather(config: QuantizationConfig, tensors: dict[str, Any]) -> int:
    """Replaces each layer's tensors with one packed `weight`, and returns how many there were."""
    layers = [name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")]
    for layer in layers:
        names = (f"{layer}.{part}" for part in ("qweight", "qzeros", "scales", "g_idx"))
        try:
            tensors[f"{layer}.weight"] = _matrix(config, *(tensors.pop(x, None) for x in names))
        except (AttributeError, ValueError, ZeroDivisionError) as error:
            raise config.misfit(layer) from error
    return len(layers)


def _matrix(
    config: QuantizationConfig, words: Any, zeros: Any, scales: Any, g_idx: Any
) -> PackedWeight:
    """Goes by the shapes, since a config may give some layers settings of their own."""
    (count, columns), (height, width) = scales.shape, words.shape
    bits, is_awq = 32 * zeros.shape[-1] // columns, config.method == "awq"
    depth = height if is_awq else height * 32 // bits
    usual = (size for _, size in config.blocks if count == -(-depth // size))
    if not (
        bits in ((4,) if is_awq else (4, 8))
        and words.dtype == zeros.dtype == np.int32
        and is_float(scales)
        and zeros.shape == (count, columns * bits / 32)
        and width == (zeros.shape[1] if is_awq else columns)
        and (g_idx is None or is_group_index(g_idx, depth, count))
    ):
        raise ValueError

    def read_zeros() -> NDArray[np.int8]:
        packed = zeros.view(np.uint32).T
        if config.has_v1_zeros:
            # Adding to whole words also undoes the borrow that a zero point of 0 caused.
            packed = packed + np.uint32(0xFFFFFFFF // (2**bits - 1))
        return Codes(packed, bits, 0, is_awq).unpack_signed()

    return PackedWeight(
        element=f"uint{bits}",
        codes=Codes(words.view(np.uint32).T, bits, 0 if is_awq else 1, is_awq),
        scales=scales.T,
        block=(1, next(usual, -(-depth // count))),
        outputs=range(columns),
        inputs=range(depth),
        read_zeros=read_zeros,
        g_idx=g_idx,
    )


def is_group_index(g_idx: NDArray[Any], in_features: int, groups: int) -> bool:
    is_list = g_idx.dtype.kind == "i" and g_idx.shape == (in_features,)
    return is_list and bool(0 <= g_idx.min() <= g_idx.max() < groups)
