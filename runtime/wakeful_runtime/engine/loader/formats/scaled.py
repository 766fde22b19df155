"""FP8, MXFP4, compressed-tensors and ModelOpt: each matrix is stored by rows, beside its scales.

These differ mostly in their names. A layer's own tensors say how it is quantized, so config groups,
`ignore` and `modules_to_not_convert` need not be matched against the layers' names.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.loader.checkpoint import is_float
from wakeful_runtime.engine.loader.formats.gptq import is_group_index
from wakeful_runtime.engine.loader.quantization import QuantizationConfig, unreadable_format
from wakeful_runtime.engine.ops.cpu.kernels.matrix import to_float32
from wakeful_runtime.engine.ops.packed import E4M3, E8M0, Codes, PackedStack, PackedWeight

_MATRICES = (".weight", ".weight_packed", "_proj", "_proj_blocks")
_FP4_BLOCKS = ((1, 32), (1, 16))
_SCALES = ("weight_scale_inv", "weight_scale", "scale_inv", "scale", "qscale_weight")
_OTHER_PARTS = ("weight_shape", "weight_zero_point", "weight_g_idx", "scales")
_GLOBAL_SCALES = ("weight_scale_2", "weight_global_scale")
# Inputs are never quantized to a checkpoint's static scales, nor is the KV cache.
_INPUT_SCALES = ("input_scale", "input_zero_point", "input_global_scale", "input_scale_ub")
_UNUSED = (*_INPUT_SCALES, "activation_scale", "output_scale", "output_zero_point")
_KV_SCALES = re.compile(r"attn\.(\w+_proj\.)?(q|k|v|kv|prob)_(scale|zero_point)$")
_WEIGHT_SCALES = ("weight_scale", "weight_scale_inv", "pre_quant_scale")


Pair = tuple[int, int]


def gather(config: QuantizationConfig, tensors: dict[str, Any]) -> int:
    """Replaces each matrix's tensors with one packed weight, and returns how many there were."""
    names = [name for name in tensors if name.endswith(_MATRICES) and not is_float(tensors[name])]
    # A mixture has tens of thousands of matrices, so only the parts that occur are looked for.
    endings = {name.rpartition(".")[2] for name in tensors}
    known = (*_SCALES, *_OTHER_PARTS, *_GLOBAL_SCALES, *_UNUSED)
    occurring = [part for part in known if any(each.endswith(part) for each in endings)]
    for stored_as in names:
        name = stored_as.removesuffix("_packed").removesuffix("_blocks")
        # A stack of experts is not a module, so its tensors' names only go on from its own.
        stem = name.removesuffix("weight") if name.endswith(".weight") else f"{name}_"
        parts = {part: tensors.pop(stem + part) for part in occurring if stem + part in tensors}
        try:
            if stored_as.endswith("_blocks"):
                tensors[name] = _mxfp4_experts(tensors.pop(stored_as), parts["scales"])
            else:
                tensors[name] = _weight(config, tensors.pop(stored_as), parts)
        except (LookupError, ValueError, TypeError) as error:
            raise config.misfit(name.removesuffix(".weight")) from error
    for name in [name for name, tensor in tensors.items() if isinstance(tensor, np.ndarray)]:
        if name.endswith(_WEIGHT_SCALES) or tensors[name].dtype in (E4M3, E8M0):
            what = f"{config.method} weights with tensors such as {name}"
            raise unreadable_format(what, config.method)
        if _KV_SCALES.search(name) and (config.has_kv_scheme or tensors[name].size == 1):
            del tensors[name]
    return len(names)


def _weight(
    config: QuantizationConfig, stored: NDArray[Any], parts: dict[str, NDArray[Any]]
) -> PackedWeight | PackedStack:
    (scales,) = (tensor for part, tensor in parts.items() if part in _SCALES)
    factor = parts.get("weight_scale_2")
    if "weight_global_scale" in parts:
        factor = 1 / to_float32(parts["weight_global_scale"])
    in_features = int(parts["weight_shape"][-1]) if "weight_shape" in parts else None
    own: tuple[Any, ...] = stored, scales, parts.get("weight_zero_point"), factor
    matrix = partial(_matrix, config, in_features, parts.get("weight_g_idx"))
    if stored.ndim != 3:
        return matrix(*own)

    def expert(index: int) -> PackedWeight:
        return matrix(*(x if x is None or x.size == 1 else x[index] for x in own))

    if any(x is not None and x.size != 1 and len(x) != len(stored) for x in own):
        raise ValueError
    return PackedStack((len(stored), *expert(0).shape), expert)


def _matrix(
    config: QuantizationConfig,
    in_features: int | None,
    g_idx: Any,
    stored: NDArray[Any],
    scales: Any,
    zeros: Any,
    factor: Any,
) -> PackedWeight:
    element, codes = _codes(config, stored, in_features)
    shape = len(stored), in_features or stored.shape[1] * len(codes.shifts)
    scales = _as_grid(scales.view(E8M0) if scales.dtype == np.uint8 else scales)
    # Without act-order, early versions of compressed-tensors left this filled with -1.
    if g_idx is not None and (g_idx == -1).all():
        g_idx = None
    is_nvfp4 = element == "e2m1" and scales.dtype == E4M3
    if not (
        (is_nvfp4 or is_float(scales) or scales.dtype == E8M0)
        and is_nvfp4 == (factor is not None)
        and stored.shape == (shape[0], -(-shape[1] // len(codes.shifts)))
        and (
            g_idx is None or ("int" in element and is_group_index(g_idx, shape[1], scales.shape[1]))
        )
    ):
        raise ValueError
    return PackedWeight(
        element=element,
        codes=codes,
        scales=scales,
        block=_block(config.blocks, shape, scales.shape),
        outputs=range(shape[0]),
        inputs=range(shape[1]),
        read_zeros=None if zeros is None else _zero_points(element, codes.bits, zeros, scales),
        g_idx=g_idx,
        factor=1.0 if factor is None else to_float32(np.asarray(factor)).item(),
    )


def _codes(
    config: QuantizationConfig, stored: NDArray[Any], in_features: int | None
) -> tuple[str, Codes]:
    if stored.dtype == np.int32 and in_features:
        bits = 4 if stored.shape[1] == -(-in_features // 8) else 8
        return f"uint{bits}", Codes(stored.view(np.uint32), bits)
    if stored.dtype == E4M3:
        return "e4m3", Codes(stored.view(np.uint8), 8)
    if stored.dtype == np.int8 and config.method == "compressed-tensors":
        return "int8", Codes(stored.view(np.uint8), 8)
    # DeepSeek stores pairs of E2M1 codes as signed bytes, and the others as unsigned ones.
    if stored.dtype in (np.int8, np.uint8):
        return "e2m1", Codes(stored.view(np.uint8), 4)
    raise ValueError


def _as_grid(scales: NDArray[Any]) -> NDArray[Any]:
    """A tensor's scale may have no axes, a channel's one, and ModelOpt's blocks have four."""
    return scales if scales.ndim == 2 else scales.reshape(len(scales) if scales.ndim else 1, -1)


@cache
def _block(named: tuple[Pair, ...], shape: Pair, grid: Pair) -> Pair:
    """Where the last blocks are smaller, only the config can say how large the others are."""
    rows, columns = shape
    blocks = (shape, (1, columns), *named, *_FP4_BLOCKS)
    fitting = [x for x in blocks if (-(-rows // x[0]), -(-columns // x[1])) == grid]
    # With no block that fits, this raises `ValueError`.
    return min(fitting, key=lambda block: bool(rows % block[0] or columns % block[1]))


def _zero_points(
    element: str, bits: int, zeros: NDArray[Any], scales: NDArray[Any]
) -> Callable[[], NDArray[np.int8]] | None:
    if "int" not in element:
        # Early versions of compressed-tensors saved these even for floats, where they are zero.
        if np.ascontiguousarray(zeros).view(np.uint8).any():
            raise ValueError
        return None
    if zeros.dtype == np.int8 and zeros.size == scales.size:
        return lambda: zeros.reshape(scales.shape)
    rows, columns = scales.shape
    if zeros.dtype != np.int32 or zeros.shape != (-(-rows * bits // 32), columns):
        raise ValueError
    return Codes(zeros.view(np.uint32), bits, 0).unpack_signed


def _mxfp4_experts(blocks: NDArray[Any], scales: NDArray[Any]) -> PackedStack:
    """gpt-oss stores its packed experts by rows, and its float ones transposed."""
    experts, out_features, groups, _ = blocks.shape
    if not (blocks.dtype == scales.dtype == np.uint8 and blocks.shape == (*scales.shape, 16)):
        raise ValueError

    def expert(index: int) -> PackedWeight:
        return PackedWeight(
            element="e2m1",
            codes=Codes(blocks[index].reshape(out_features, -1), 4),
            scales=scales[index].view(E8M0),
            block=(1, 32),
            outputs=range(out_features),
            inputs=range(32 * groups),
            is_transposed=True,
        )

    return PackedStack((experts, 32 * groups, out_features), expert)
