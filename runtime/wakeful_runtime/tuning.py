"""How a replica uses its machine. None of it changes an answer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wakeful_runtime.model_store.artifact_cache import ArtifactCache


@dataclass(frozen=True, slots=True)
class Tuning:
    """What is None is worked out from the model and the machine."""

    threads: int | None = None
    capacity: int | None = None
    """The most requests that run at once."""
    prefill_tokens: int | None = None
    """The most prompt tokens in one step."""
    kv_cache_bytes: int | None = None
    kv_cache_tokens: int | None = None
    """With both sizes, the smaller counts."""
    memory_request: int | None = None
    """The bytes that the pod has asked its node for."""
    gpu_memory_share: float | None = None
    """Of the whole GPU, for the weights and the KV cache together."""
    locks_weights: bool = False
    """Keeps them from being swapped out, or dropped from the page cache."""
    maps_weights: bool = True
    """If False they are read into the process's own memory."""
    keeps_weights: bool = True
    """Those that had to be quantized or converted, for the next start."""
    artifact_cache: "ArtifactCache | None" = None
    """Where it keeps them. The replica sets this."""
    is_proven: bool = False
    """An earlier replica has run these very weights and settings, so no trial step is needed."""
