"""The settings of a spec that llama.cpp and vLLM, the engines with their own server, lack.

Each rule is given in CEL for the API server and in Python. A test holds the two equal.
"""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from wakeful_api.resource.running import REGISTRY_SCHEME, Dtype, KVCacheDtype, Quantize

if TYPE_CHECKING:
    from wakeful_api.resource.spec import EndpointSpec

# No Hub id has a colon, so what follows one is a file, or llama.cpp's tag such as Q4_K_M.
_GGUF_FILE = "(?i)[.]gguf$|^[^/:]+/[^/:]+:.+$"
_GGUF_MODEL = f"{_GGUF_FILE}|[-_]gguf/?$"
_IS_REGISTERED = f"self.model.startsWith('{REGISTRY_SCHEME}')"
_NOT_IN_VLLM = [
    Quantize.INT8,
    Quantize.INT4,
    Quantize.EETQ,
    *(each for each in Quantize if each.startswith(Quantize.BITSANDBYTES)),
]


def is_gguf_file(model: str) -> bool:
    return _matches(_GGUF_FILE, model)


def is_gguf(model: str) -> bool:
    """True for a GGUF file, and for a repository or folder that is named as holding such files."""
    return _matches(_GGUF_MODEL, model)


def _matches(pattern: str, model: str) -> bool:
    return not model.startswith(REGISTRY_SCHEME) and re.search(pattern, model) is not None


IS_GGUF_FILE = f"(has(self.model) && !{_IS_REGISTERED} && self.model.matches('{_GGUF_FILE}'))"
IS_GGUF = f"(has(self.model) && !{_IS_REGISTERED} && self.model.matches('{_GGUF_MODEL}'))"


class Lack(NamedTuple):
    """Something that a spec may ask for, and an engine does not have."""

    subject: str
    advice: str
    cel: str
    is_asked_for: Callable[["EndpointSpec"], object]

    def message(self, engine: str) -> str:
        return f"{self.subject} does not apply to engine: {engine}: {self.advice}"


_REGISTRY = Lack(
    f"a {REGISTRY_SCHEME} model",
    "its flavour decides what runs it, so leave engine out",
    f"has(self.model) && {_IS_REGISTERED}",
    lambda spec: str(spec.model).startswith(REGISTRY_SCHEME),
)
_WATERMARK = Lack(
    "defaults.watermark",
    "only the built-in engine writes that mark",
    "has(self.defaults) && has(self.defaults.watermark) && self.defaults.watermark",
    lambda spec: dict(spec.defaults)["watermark"],
)
_FILE_DECIDES = "the GGUF file decides it, so name another file, as in owner/repository:Q4_K_M"

LLAMACPP_LACKS = (
    _REGISTRY,
    _WATERMARK,
    Lack("quantize", _FILE_DECIDES, "has(self.quantize)", lambda spec: spec.quantize),
    Lack("dtype", _FILE_DECIDES, "self.dtype != 'auto'", lambda spec: spec.dtype is not Dtype.AUTO),
    Lack(
        "kvCacheDtype",
        "it has no fp8, so put --cache-type-k=q8_0 and --cache-type-v=q8_0 in engineArgs",
        "self.kvCacheDtype != 'auto'",
        lambda spec: spec.kv_cache_dtype is not KVCacheDtype.AUTO,
    ),
    Lack(
        "trustRemoteCode",
        "a GGUF file has no code",
        "self.trustRemoteCode",
        lambda spec: spec.trust_remote_code,
    ),
    Lack(
        "ropeScaling.type: dynamic",
        "use linear or yarn",
        "has(self.ropeScaling) && self.ropeScaling.type == 'dynamic'",
        lambda spec: spec.rope_scaling and spec.rope_scaling.type == "dynamic",
    ),
)
VLLM_LACKS = (
    _REGISTRY,
    _WATERMARK,
    Lack(
        "quantize with int8, int4, eetq or bitsandbytes",
        "use fp8, or a GPTQ, AWQ or compressed-tensors checkpoint",
        f"has(self.quantize) && self.quantize in {list(map(str, _NOT_IN_VLLM))}",
        lambda spec: spec.quantize in _NOT_IN_VLLM,
    ),
    Lack(
        "prefixCache.persist",
        "its offloading to files has no size limit and no check against damage. Use the built-in"
        " engine or llama.cpp",
        "has(self.prefixCache) && self.prefixCache.persist",
        lambda spec: spec.persists_prefixes,
    ),
    Lack(
        "defaults.typicalP",
        "use topP or minP",
        "has(self.defaults) && has(self.defaults.typicalP) && self.defaults.typicalP < 1.0",
        lambda spec: dict(spec.defaults)["typical_p"] not in (None, 1),
    ),
)
