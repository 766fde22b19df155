"""Quantized checkpoints: which methods can run, and what `quantize` means for them.

The code for each method is in `formats`, which a checkpoint of floats never imports.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from numpy.typing import NDArray

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.running import Quantize
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.loader.checkpoint import damaged
from wakeful_runtime.engine.ops.packed import PackedStack, PackedWeight

logger = logging.getLogger(__name__)

Tensors = Mapping[str, NDArray[Any] | PackedWeight | PackedStack]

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
_READ_BY_VLLM = ("compressed-tensors", "fp8", "modelopt", "quark", "torchao", "auto-round")
# These values of `quantize` only name what the checkpoint is.
# Marlin is a GPU kernel for either packing.
_DECLARATIONS = {
    "gptq": (Quantize.GPTQ, Quantize.MARLIN),
    "awq": (Quantize.AWQ, Quantize.MARLIN),
    "bitsandbytes": (Quantize.BITSANDBYTES,),
    "bitsandbytes-nf4": (Quantize.BITSANDBYTES_NF4, Quantize.BITSANDBYTES),
    "bitsandbytes-fp4": (Quantize.BITSANDBYTES_FP4, Quantize.BITSANDBYTES),
}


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


def describe_formats(kept: Iterable[str], asked: str | None) -> str | None:
    """Names the checkpoint's formats that run as they are, and the one that `quantize` adds."""
    return "+".join(dict.fromkeys(filter(None, [*sorted(kept), asked]))) or None


@dataclass(frozen=True, slots=True)
class QuantizationConfig:
    method: str
    bits: int = 0
    """Set for GPTQ and AWQ only. With the other methods, each layer may have its own."""
    blocks: tuple[tuple[int, int], ...] = ()
    """The outputs and inputs that may share a scale, other than whole rows and matrices."""
    has_v1_zeros: bool = False
    """GPTQ's first format stores each zero point less one."""
    has_weights: bool = True
    """False if only activations or the KV cache are quantized."""
    has_fp8_weights: bool = False
    has_kv_scheme: bool = False

    @staticmethod
    def of(config: Mapping[str, Any]) -> "QuantizationConfig | None":
        stored = config.get("quantization_config")
        if isinstance(mlx := config.get("quantization"), dict) and "group_size" in mlx:
            raise unreadable_format("a checkpoint in MLX's format", "mlx")
        if not stored:
            return None
        fields = stored if isinstance(stored, dict) else {}
        method = _method(fields)
        if method.startswith("bitsandbytes") and method in _DECLARATIONS:
            for package in ("accelerate", "bitsandbytes"):
                if not find_spec(package):
                    raise unsupported_quantization(
                        f"A {method} checkpoint needs the package {package}. Install it, or use"
                        " the original model with quantize: int8 or int4."
                    )
            return QuantizationConfig(method)

        from wakeful_runtime.engine.loader.formats.configs import READERS

        if method not in READERS:
            raise unreadable_format(f"a checkpoint quantized with {method}", method)
        try:
            return READERS[method](method, fields)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise unsupported_quantization(
                f"The quantization_config in config.json is not valid for {method} ({error!r})."
                " Mend the file."
            ) from error

    @property
    def is_packed(self) -> bool:
        """Whether `gather` reads the weights. transformers reads those of bitsandbytes."""
        return not self.is_bitsandbytes

    @property
    def is_bitsandbytes(self) -> bool:
        return self.method.startswith("bitsandbytes")

    def for_float_weights(self, quantize: Quantize | None) -> Quantize | None:
        """Returns what `quantize` asks for the weights that the checkpoint has left as floats."""
        declarations = (Quantize.FP8,) if self.has_fp8_weights else _DECLARATIONS.get(self.method)
        if quantize is None or quantize in (declarations or ()):
            return None
        if quantize in ((f"int{self.bits}",) if self.bits else (Quantize.INT8, Quantize.INT4)):
            return quantize
        width = f" to {self.bits} bits" if self.bits else ""
        raise unsupported_quantization(
            f"quantize is {quantize}, but the checkpoint is already quantized{width} with"
            f" {self.method}. Remove quantize, or set it to"
            f" {declarations[0] if declarations else 'int8 or int4'}."
        )

    def gather(self, tensors: Mapping[str, NDArray[Any]]) -> Tensors:
        """Replaces each matrix's tensors with one, named as in a checkpoint of floats."""
        from wakeful_runtime.engine.loader.formats import gptq, scaled

        gathered: dict[str, Any] = dict(tensors)
        count = (gptq.gather if self.bits else scaled.gather)(self, gathered)
        if self.has_weights and not count:
            raise damaged(f"config.json says {self.method}, but no tensor is packed")
        if self.has_kv_scheme:
            logger.info(
                "The KV cache is not quantized by the checkpoint's scheme: see kvCacheDtype."
            )
        return gathered

    def misfit(self, layer: str) -> FatalError:
        return damaged(f"the {self.method} tensors of {layer} do not fit together")


def _method(fields: Mapping[str, Any]) -> str:
    if fields.get("load_in_4bit"):
        return f"bitsandbytes-{fields.get('bnb_4bit_quant_type') or 'fp4'}"
    if fields.get("load_in_8bit"):
        return "bitsandbytes"
    if "quant_algo" in fields:
        # Early versions of ModelOpt name no method.
        return "modelopt"
    return str(fields.get("quant_method") or "an unnamed method").lower()
