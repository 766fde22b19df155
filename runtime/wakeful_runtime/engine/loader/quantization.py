"""Quantized checkpoints: which formats can run, and how GPTQ and AWQ store their weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.running import Quantize
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.loader.checkpoint import damaged
from wakeful_runtime.engine.ops.cpu.kernels.repack import PackedWeight

Tensors = Mapping[str, NDArray[Any] | PackedWeight]

_RUN_BY = {
    "exl2": "ExLlamaV2",
    "exl3": "ExLlamaV3",
    "bitnet": "bitnet.cpp",
    "mlx": "MLX",
    "eetq": "Text Generation Inference",
    **dict.fromkeys(
        ("aqlm", "hqq", "higgs", "quanto", "spqr", "vptq"),
        "transformers with that method's package",
    ),
}
_READ_BY_VLLM = ("compressed-tensors", "fp8", "modelopt", "quark", "mxfp4", "torchao", "auto-round")
# These values of `quantize` only name what the checkpoint is.
# Marlin is a GPU kernel for either packing.
_DECLARATIONS = {
    "gptq": (Quantize.GPTQ, Quantize.MARLIN),
    "awq": (Quantize.AWQ, Quantize.MARLIN),
    "fp8": (Quantize.FP8,),
    "bitsandbytes": (Quantize.BITSANDBYTES,),
    "bitsandbytes-nf4": (Quantize.BITSANDBYTES_NF4, Quantize.BITSANDBYTES),
    "bitsandbytes-fp4": (Quantize.BITSANDBYTES_FP4, Quantize.BITSANDBYTES),
}
_PACKAGES = {"bitsandbytes": ("accelerate", "bitsandbytes"), "fp8": ("accelerate",)}


def unsupported_quantization(message: str) -> FatalError:
    return FatalError(FailureReason.UNSUPPORTED_QUANTIZATION, message)


def unreadable_format(what: str, method: str = "") -> FatalError:
    if method in _READ_BY_VLLM:
        advice = "Set engine: vllm"
    elif method in _RUN_BY:
        advice = f"No engine here can. Front {_RUN_BY[method]} with engine: external"
    else:
        advice = "Name a GGUF build, or a GPTQ or AWQ one of 4 bits in the usual packing"
    return unsupported_quantization(
        f"The built-in engine cannot read {what}. {advice}, or use the original model with"
        " quantize: int8 or int4."
    )


@dataclass(frozen=True, slots=True)
class QuantizationConfig:
    method: str
    bits: int = 0
    """Set for GPTQ and AWQ only. transformers reads the other methods."""
    group_size: int = -1
    """-1 means one group for all of a layer's inputs."""
    has_v1_zeros: bool = False
    """GPTQ's first format stores each zero point less one."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self | None:
        stored = config.get("quantization_config")
        if isinstance(mlx := config.get("quantization"), dict) and "group_size" in mlx:
            raise unreadable_format("a checkpoint in MLX's format", "mlx")
        if not stored:
            return None
        fields = stored if isinstance(stored, dict) else {}
        method = str(fields.get("quant_method") or "an unnamed method").lower()
        if fields.get("load_in_4bit") or fields.get("load_in_8bit"):
            is_4bit = fields.get("load_in_4bit")
            kind = f"-{fields.get('bnb_4bit_quant_type') or 'fp4'}" if is_4bit else ""
            method = f"bitsandbytes{kind}"
        if method not in _DECLARATIONS:
            raise unreadable_format(f"a checkpoint quantized with {method}", method)
        if method in ("gptq", "awq"):
            return cls._packed(method, fields)
        if method == "fp8" and "weight_block_size" not in fields:
            # transformers always writes that key. AutoFP8 does not, and names its scales otherwise.
            raise unreadable_format("fp8 weights in AutoFP8's format", method)
        for package in _PACKAGES[method.partition("-")[0]]:
            if not find_spec(package):
                raise unsupported_quantization(
                    f"A {method} checkpoint needs the package {package}. Install it, or use the"
                    " original model with quantize: int8 or int4."
                )
        return cls(method)

    @classmethod
    def _packed(cls, method: str, fields: dict[str, Any]) -> Self:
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
        group_size = group if isinstance(group, int) and group > 0 else -1
        return cls(method, int(bits), group_size, has_v1_zeros=format_ == "gptq")

    @property
    def is_packed(self) -> bool:
        return bool(self.bits)

    @property
    def is_bitsandbytes(self) -> bool:
        return self.method.startswith("bitsandbytes")

    def for_float_weights(self, quantize: Quantize | None) -> Quantize | None:
        """Returns what `quantize` asks for the weights that the checkpoint has left as floats."""
        if quantize is None or quantize in _DECLARATIONS[self.method]:
            return None
        if quantize in ((f"int{self.bits}",) if self.bits else (Quantize.INT8, Quantize.INT4)):
            return quantize
        width = f" to {self.bits} bits" if self.bits else ""
        raise unsupported_quantization(
            f"quantize is {quantize}, but the checkpoint is already quantized{width} with"
            f" {self.method}. Remove quantize, or set it to {self.method}."
        )

    def gather(self, tensors: Mapping[str, NDArray[Any]]) -> Tensors:
        """Replaces each layer's qweight, qzeros, scales and g_idx with one packed `weight`."""
        gathered: dict[str, Any] = dict(tensors)
        layers = [name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")]
        if not layers:
            raise damaged(f"config.json says {self.method}, but no tensor is packed")
        for layer in layers:
            parts = ("qweight", "qzeros", "scales", "g_idx")
            try:
                packed = self._layer(*(gathered.pop(f"{layer}.{part}", None) for part in parts))
            except (AttributeError, ValueError, ZeroDivisionError) as error:
                raise damaged(
                    f"the {self.method} tensors of {layer} do not fit together"
                ) from error
            gathered[f"{layer}.weight"] = packed
        return gathered

    def _layer(self, words: Any, zeros: Any, scales: Any, groups: Any) -> PackedWeight:
        """Goes by the shapes, since a config may give some layers settings of their own."""
        (count, columns), (height, width) = scales.shape, words.shape
        bits = 32 * zeros.shape[-1] // columns
        depth = height if self.method == "awq" else height * 32 // bits
        if groups is None:
            is_usual = self.group_size > 0 and count == -(-depth // self.group_size)
            groups = np.arange(depth) // (self.group_size if is_usual else -(-depth // count))
        if not (
            bits in ((4,) if self.method == "awq" else (4, 8))
            and words.dtype == zeros.dtype == np.int32 != scales.dtype
            and zeros.shape == (count, columns * bits / 32)
            and width == (zeros.shape[1] if self.method == "awq" else columns)
            and groups.dtype.kind == "i"
            and groups.shape == (depth,)
            and 0 <= groups.min() <= groups.max() < count
        ):
            raise ValueError
        zeros = zeros.view(np.uint32)
        if self.has_v1_zeros:
            # Adding to whole words also undoes the borrow that a zero point of 0 caused.
            zeros = zeros + np.uint32(0xFFFFFFFF // (2**bits - 1))
        return PackedWeight(self.method, bits, words.view(np.uint32), zeros, scales, groups)
