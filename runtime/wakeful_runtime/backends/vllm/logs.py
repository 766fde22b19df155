"""What vLLM's log tells and its API does not: what it loaded, and why it ended."""

import re
from collections.abc import Iterable, Sequence

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason

_MOST_CHARACTERS = 400
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Before each line: the process, and perhaps the level, the time and the place in the source.
_PREFIX = re.compile(r"^(\([^)]*pid=\d+\) *)?([A-Z]+ [\d-]+ [\d:]+ \[[^\]]*\] *)?\s*")
_ERROR = re.compile(r"^(?:[\w.]*(?:Error|Exception): |Value error, |[\w. ]+: error: )(.+)")
# These only say that another process has failed, or that the cause is on the next line.
_ECHOES = re.compile(r"See root cause|See stack trace|\d+ validation errors? for")
_ASIDES = re.compile(r" \[type=| To allow overriding| Must be one of| Supported architectures")
_CAUSES = (
    (
        "Failed to infer device type|No CUDA GPUs|NVIDIA driver|No HIP GPUs|CUDA driver version",
        FailureReason.GPU_UNAVAILABLE,
        "Check gpus, the node's driver, and that the image is the one for this accelerator.",
    ),
    (
        "out of memory|No available memory|available KV cache memory|Free memory on device"
        "|not enough GPU memory",
        FailureReason.OUT_OF_MEMORY,
        "Lower maxContext, use more gpus, or name a quantized checkpoint.",
    ),
    (
        "trust_remote_code",
        FailureReason.UNSUPPORTED_MODEL,
        "If you trust the repository's code, set trustRemoteCode, and pin revision to a commit.",
    ),
    (
        "are not supported for now|does not recognize this architecture",
        FailureReason.UNSUPPORTED_MODEL,
        "Name a newer vLLM in image, or try engine: builtin.",
    ),
    (
        "[Qq]uantization (method|config)|quantization is currently not supported",
        FailureReason.UNSUPPORTED_QUANTIZATION,
        "Remove quantize, name another checkpoint, or try engine: builtin.",
    ),
    ("User-specified max_model_len", FailureReason.INVALID_SPEC, "Lower maxContext."),
    ("divisible by tensor parallel", FailureReason.INVALID_SPEC, "Choose gpus to divide them."),
    ("LoRA|Loading lora", FailureReason.UNSUPPORTED_MODEL, "Check adapters."),
    (
        "^unrecognized arguments|^argument -|^ambiguous option",
        FailureReason.INVALID_SPEC,
        "Check engineArgs, and that the image has vLLM 0.35 or later.",
    ),
)


def explain(lines: Sequence[str]) -> FatalError | None:
    """The last line is seldom the cause: each of its processes reports the death of the next."""
    plain = (_PREFIX.sub("", _COLOUR.sub("", line)) for line in lines)
    errors = [found[1] for line in plain if (found := _ERROR.match(line))]
    errors = [error for error in errors if not _ECHOES.search(error)]
    # Its start logs errors that it gets over, such as of imports, so the latest count most.
    for error in reversed(errors):
        for pattern, reason, fix in _CAUSES:
            if re.search(pattern, error):
                return FatalError(reason, f"vLLM ended: {_shortened(error)}. {fix}")
    if not errors:
        return None
    message = f"vLLM ended: {_shortened(errors[-1])}. The runtime's log has more."
    return FatalError(FailureReason.RUNTIME_CRASHED, message)


def _shortened(error: str) -> str:
    return _ASIDES.split(error)[0][:_MOST_CHARACTERS].rstrip(". ")


def loaded_dtype(lines: Iterable[str]) -> str | None:
    return _last(r"Initializing .* engine .*? dtype=torch\.(\w+)", lines)


def weight_bytes(lines: Iterable[str]) -> int:
    """Of one rank, or 0 if it has not said."""
    return _gibibytes(r"Model loading took ([\d.]+) GiB", lines)


def cache_bytes(lines: Iterable[str]) -> int:
    """Likewise."""
    return _gibibytes(r"Available KV cache memory: ([\d.]+) GiB", lines)


def _gibibytes(pattern: str, lines: Iterable[str]) -> int:
    return round(float(_last(pattern, lines) or 0) * 2**30)


def _last(pattern: str, lines: Iterable[str]) -> str | None:
    found = [match[1] for line in lines if (match := re.search(pattern, line))]
    return found[-1] if found else None
