"""Reads each method's `quantization_config`, and refuses the variants that cannot be read."""

from collections.abc import Callable, Mapping
from typing import Any

from wakeful_runtime.engine.loader.quantization import QuantizationConfig, unreadable_format

Fields = Mapping[str, Any]

_COMPRESSED_FORMATS = (
    *(f"{kind}-quantized" for kind in ("int", "float", "naive", "mxfp8")),
    *(f"{kind}pack-quantized" for kind in ("", "nvfp4-", "mxfp4-")),
)
_STRATEGIES = ("tensor", "channel", "group", "tensor_group", "block")
# ModelOpt's other algorithms, such as INT4_AWQ, also rescale each layer's inputs.
_MODELOPT_FP8 = ("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_PB_WO", "MXFP8")
_MODELOPT_FP4 = ("NVFP4", "W4A16_NVFP4")


def _gptq_or_awq(method: str, fields: Fields) -> QuantizationConfig:
    bits = fields.get("bits") or fields.get("w_bit") or 4
    group = fields.get("group_size") or fields.get("q_group_size")
    if method == "gptq":
        format_ = fields.get("checkpoint_format") or fields.get("format") or "gptq"
        format_ = "marlin" if fields.get("is_marlin_format") else format_
        formats, widths = ["gptq", "gptq_v2"], [4, 8]
    else:
        format_ = fields.get("version") or fields.get("format") or "gemm"
        format_ = "llm-awq" if fields.get("backend") == "llm-awq" else format_
        formats, widths = ["gemm"], [4]
    if (format_ := str(format_).lower()) not in formats:
        raise unreadable_format(f"{method} weights in the {format_} format")
    if bits not in widths:
        raise unreadable_format(f"{method} weights of {bits} bits")
    if (word := fields.get("pack_dtype") or "int32") != "int32":
        raise unreadable_format(f"{method} weights packed in {word}")
    blocks = ((1, group),) if isinstance(group, int) and group > 0 else ()
    return QuantizationConfig(method, int(bits), blocks, has_v1_zeros=format_ == "gptq")


def _fp8(method: str, fields: Fields) -> QuantizationConfig:
    if (element := fields.get("fmt") or "e4m3") not in ("e4m3", "float8_e4m3fn"):
        raise unreadable_format(f"{method} weights in the {element} format")
    block = fields.get("weight_block_size")
    return QuantizationConfig(
        method,
        blocks=(_block(block),) if block else (),
        has_fp8_weights=True,
        has_kv_scheme=bool(fields.get("kv_cache_scheme")),
    )


def _mxfp4(method: str, _: Fields) -> QuantizationConfig:
    return QuantizationConfig(method)


def _compressed_tensors(method: str, fields: Fields) -> QuantizationConfig:
    if (sparsity := (fields.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise unreadable_format(f"{method} weights in the {sparsity} format")
    if (fields.get("transform_config") or {}).get("config_groups"):
        raise unreadable_format(f"{method} weights that are rotated (transform_config)", method)
    groups = [each for each in (fields.get("config_groups") or {}).values() if each.get("weights")]
    blocks, in_fp8 = [], []
    for group in groups:
        weights, format_ = group["weights"], group.get("format") or fields.get("format")
        bits, kind = weights.get("num_bits", 8), weights.get("type", "int")
        if format_ not in (*_COMPRESSED_FORMATS, "mixed-precision"):
            raise unreadable_format(f"{method} weights in the {format_} format", method)
        if bits not in (4, 8) or kind not in ("int", "float"):
            raise unreadable_format(f"{method} weights of type {kind} and {bits} bits", method)
        if (strategy := weights.get("strategy") or "tensor") not in _STRATEGIES:
            raise unreadable_format(f"{method} weights with a scale for each {strategy}", method)
        if strategy == "block":
            blocks.append(_block(weights["block_structure"]))
        elif (size := weights.get("group_size") or 0) > 0:
            blocks.append(_block([1, size]))
        if (kind, bits) == ("float", 8):
            in_fp8.append(group)
    return QuantizationConfig(
        method,
        blocks=tuple(blocks),
        has_weights=bool(groups),
        has_fp8_weights=bool(in_fp8),
        has_kv_scheme=bool(fields.get("kv_cache_scheme")),
    )


def _modelopt(method: str, fields: Fields) -> QuantizationConfig:
    fields = fields.get("quantization") or fields
    layers = (fields.get("quantized_layers") or {}).values() or [fields]
    algorithms = {str(each["quant_algo"]).upper() for each in layers if each["quant_algo"]}
    if others := algorithms - {*_MODELOPT_FP8, *_MODELOPT_FP4}:
        raise unreadable_format(f"{method} weights quantized with {min(others)}", method)
    return QuantizationConfig(
        method,
        blocks=((128, 128),) if "FP8_PB_WO" in algorithms else (),
        has_weights=bool(algorithms),
        has_fp8_weights=not algorithms.isdisjoint(_MODELOPT_FP8),
        has_kv_scheme=bool(fields.get("kv_cache_quant_algo") or fields.get("kv_cache_scheme")),
    )


def _block(sizes: Any) -> tuple[int, int]:
    rows, columns = map(int, sizes.split("x") if isinstance(sizes, str) else sizes)
    if min(rows, columns) < 1:
        raise ValueError(f"a block cannot be {rows} by {columns}")
    return rows, columns


READERS: dict[str, Callable[[str, Fields], QuantizationConfig]] = {
    "gptq": _gptq_or_awq,
    "awq": _gptq_or_awq,
    "fp8": _fp8,
    "mxfp8": _fp8,
    "fbgemm_fp8": _fp8,
    "mxfp4": _mxfp4,
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
}
