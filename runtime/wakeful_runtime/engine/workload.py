"""The most that the engine asks of a runner in one step."""

from dataclasses import dataclass
from typing import Self

from wakeful_runtime.engine.scheduler import Chunking
from wakeful_runtime.tuning import Tuning

_ON_CPU = 64, Chunking(alone=256, beside_streams=64)
_ON_GPU = 256, Chunking(alone=4096, beside_streams=1024)
_PLAIN_CAPACITY = 8


@dataclass(frozen=True, slots=True)
class BatchLimits:
    capacity: int
    chunking: Chunking

    @classmethod
    def of(cls, tuning: Tuning, *, on_gpu: bool, is_batched: bool = True) -> Self:
        capacity, chunking = _ON_GPU if on_gpu else _ON_CPU
        if most := tuning.prefill_tokens:
            chunking = Chunking(alone=most, beside_streams=min(most, chunking.beside_streams))
        return cls(tuning.capacity or (capacity if is_batched else _PLAIN_CAPACITY), chunking)
