"""What the settings ask of a checkpoint, decided from its config alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import Dtype, Quantize, RopeScaling
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.loader.quantization import (
    QuantizationConfig,
    unreadable_format,
    unsupported_quantization,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target, kernel_target
from wakeful_runtime.model_store.config import unsupported
from wakeful_runtime.tuning import Tuning

_NEAREST_KERNEL = {
    Quantize.INT8: "int8",
    Quantize.BITSANDBYTES: "int8",
    Quantize.EETQ: "int8",
    Quantize.FP8: "int8",
    Quantize.INT4: "int4",
    Quantize.BITSANDBYTES_NF4: "int4",
    Quantize.BITSANDBYTES_FP4: "int4",
}
_CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
# For models whose positions are relative, or that have none.
_ASSUMED_CONTEXT = 2048


@dataclass(frozen=True, slots=True)
class LoadOptions:
    device: str
    target: Target | None
    """None where plain torch does all the work."""
    dtype: str | None
    """None keeps the checkpoint's."""
    quantization: str | None
    """The kernel for weights that arrive as floats."""
    checkpoint: QuantizationConfig | None
    context_length: int
    rope_scaling: RopeScaling | None
    trusts_code: bool
    tuning: Tuning
    shards: int = 1

    @classmethod
    def of(
        cls, config: Mapping[str, Any], settings: RuntimeSettings, tuning: Tuning | None = None
    ) -> Self:
        try:
            target = kernel_target(settings.gpus)
        except ValueError as error:
            raise FatalError(FailureReason.INVALID_SPEC, str(error)) from error
        checkpoint = QuantizationConfig.of(config)
        quantize = checkpoint.rest(settings.quantize) if checkpoint else settings.quantize
        if checkpoint and settings.gpus:
            quantize = _on_a_gpu(checkpoint, settings.quantize, quantize)
        return cls(
            device="cuda" if settings.gpus else "cpu",
            target=target,
            dtype=None if settings.dtype is Dtype.AUTO else settings.dtype.value,
            quantization=_kernel(quantize, settings, target) if quantize else None,
            checkpoint=checkpoint,
            context_length=_context_length(config, settings),
            rope_scaling=settings.rope_scaling,
            trusts_code=settings.trust_remote_code,
            tuning=tuning or Tuning(),
            shards=max(settings.gpus, 1),
        )


def _kernel(quantize: Quantize, settings: RuntimeSettings, target: Target | None) -> str:
    """The one nearest to the mode that was asked for."""
    if quantize is Quantize.EXL2:
        raise unreadable_format("what quantize: exl2 stands for", quantize)
    if quantize not in _NEAREST_KERNEL:
        raise unsupported_quantization(
            f"quantize: {quantize} is for a checkpoint quantized beforehand, and the config.json of"
            f" {settings.model} says nothing of that. Name such a checkpoint, or set quantize to"
            " int8 or int4."
        )
    return "fp8" if quantize is Quantize.FP8 and target is None else _NEAREST_KERNEL[quantize]


def _on_a_gpu(
    checkpoint: QuantizationConfig, asked: Quantize | None, rest: Quantize | None
) -> Quantize | None:
    if checkpoint.is_bitsandbytes and rest:
        raise unsupported_quantization(
            f"quantize is {rest}, but on a GPU a {checkpoint.method} checkpoint runs as it is."
            " Remove quantize, or use the original model."
        )
    # Such a checkpoint arrives expanded, since its own kernels would come from the Hub.
    return asked if checkpoint.method == "fp8" else rest


def _context_length(config: Mapping[str, Any], settings: RuntimeSettings) -> int:
    fields = config["text_config"] if isinstance(config.get("text_config"), dict) else config
    limit = next((fields[name] for name in _CONTEXT_FIELDS if fields.get(name)), None)
    if limit is None:
        return settings.max_context or _ASSUMED_CONTEXT
    if not isinstance(limit, int) or limit < 2:
        raise unsupported(f"config.json gives {limit!r} as the context length. Mend the file.")
    if settings.rope_scaling:
        limit = int(limit * settings.rope_scaling.factor)
    if settings.max_context and settings.max_context > limit:
        raise context_too_long(settings.max_context, limit)
    return settings.max_context or limit


def context_too_long(asked: int, positions: int) -> FatalError:
    return FatalError(
        FailureReason.INVALID_SPEC,
        f"maxContext is {asked}, but the model has {positions} positions. Set it to {positions} or"
        " less.",
    )
