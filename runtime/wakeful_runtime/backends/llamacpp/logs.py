"""Reads llama-server's log for the cause of a failure."""

import re

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import FailureReason

TESTED_BUILD = "b9222"
_MAX_ERROR_CHARS = 400
_PREFIX = re.compile(r"^[\d.]+ [A-Z] ")

_CAUSES = [
    (
        r"^error: invalid argument|^error while handling (argument|environment)",
        FailureReason.INVALID_SPEC,
        "llama-server refused its arguments ({}). Mend engineArgs, or if that one is not yours,"
        f" use a build of llama.cpp from {TESTED_BUILD} on.",
    ),
    (
        r"out of memory|failed to allocate|unable to allocate|bad_alloc|insufficient memory",
        FailureReason.OUT_OF_MEMORY,
        "llama-server ran out of memory ({}). Give it more, lower maxContext, choose a smaller"
        " file, or on a GPU lower --gpu-layers in engineArgs.",
    ),
    (
        r"not within the file bounds|failed to read tensor data",
        FailureReason.UNSUPPORTED_MODEL,
        "A GGUF file is cut short: its download or copy did not end ({}). Fetch it again.",
    ),
    (
        r"unknown (model architecture|pre-tokenizer type|tokenizer)|invalid ggml type",
        FailureReason.UNSUPPORTED_MODEL,
        "This llama.cpp does not know the model ({}). Use a newer one.",
    ),
    (
        r"mtmd_init_from_file: error|clip_init: failed to load|failed to load multimodal model",
        FailureReason.UNSUPPORTED_MODEL,
        "llama.cpp cannot load the vision projector ({}). In engineArgs, name the model's own with"
        " --mmproj, or serve only text with --no-mmproj.",
    ),
    (
        r"failed to apply lora adapter",
        FailureReason.UNSUPPORTED_MODEL,
        "An adapter does not fit the model ({}). Name one that was made for it.",
    ),
    (
        # Finding no GPU at all is only a warning, after which the server uses the CPU.
        r"invalid value for main_gpu|CUDA error",
        FailureReason.GPU_UNAVAILABLE,
        "llama-server cannot use the GPU ({}). Check its image, the driver and engineArgs.",
    ),
    (
        r"failed to open GGUF file",
        FailureReason.ACCESS_DENIED,
        "llama-server cannot open the model ({}). Let every user read the file.",
    ),
    (
        r"error loading model|failed to initialize the context",
        FailureReason.UNSUPPORTED_MODEL,
        "llama.cpp cannot load the model ({}).",
    ),
    (
        r"GGML_ASSERT|^\s*what\(\):",
        FailureReason.RUNTIME_CRASHED,
        "llama-server aborted ({}). A newer llama.cpp may have mended that.",
    ),
]

_NO_GPU = (
    r"no usable GPU found|failed to initialize (CUDA|ROCm)",
    FailureReason.GPU_UNAVAILABLE,
    "A GPU was asked for, and llama-server has none ({}). Use a build or an image of llama.cpp for"
    " this GPU, and check the driver.",
)
_NO_SPECULATION = (
    r"failed to initialize speculative decoding|speculative decoding not supported",
    FailureReason.INVALID_SPEC,
    "llama-server cannot use speculative decoding ({}). Name a draft model with the same"
    " tokenizer, or remove speculate.",
)


def find_ignored_setting(lines: list[str], settings: RuntimeSettings) -> FatalError | None:
    """Finds a setting of the spec that the server only warned about and then went on without."""
    causes = [_NO_GPU] if settings.gpus else []
    return diagnose(lines, [*causes, _NO_SPECULATION] if settings.speculate else causes)


def diagnose(
    lines: list[str], causes: list[tuple[str, FailureReason, str]] = _CAUSES
) -> FatalError | None:
    for pattern, reason, message in causes:
        for line in lines:
            if re.search(pattern, text := _PREFIX.sub("", line), re.IGNORECASE):
                return FatalError(reason, message.format(text[:_MAX_ERROR_CHARS].rstrip(". ")))
    return None
