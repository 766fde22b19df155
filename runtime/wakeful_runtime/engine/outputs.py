"""What a step hands over. Log probabilities become the contract's events when they are read."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.generation import Aborted, Finished, Token
from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logprobs import LogprobsArrays, compute_logprobs


@dataclass(frozen=True, slots=True)
class TokenWithLogprobs:
    token: Token
    score: LogprobsArrays


@dataclass(frozen=True, slots=True)
class PromptLogprobs:
    scores: list[LogprobsArrays]
    """From the second token on."""


@dataclass(frozen=True, slots=True)
class PoolingOutput:
    vector: Floats


SequenceOutput = Token | TokenWithLogprobs | PromptLogprobs | PoolingOutput | Finished | Aborted
EngineCoreOutput = tuple[int, SequenceOutput]
"""A sequence's id, and something that came of it."""


class StepStats(NamedTuple):
    size: int
    is_prefill: bool
    admitted: int
    """Sequences for which this was the first step."""
    has_failed: bool
    scheduling_s: float
    forward_s: float
    sampling_s: float
    """All the rest: guessing, drawing, and turning tokens into text."""


@dataclass(slots=True)
class PromptLogprobsCollector:
    """Takes logits, and gives the log probability of each token after the first."""

    alternatives: int
    position: int = 0
    scores: list[LogprobsArrays] = field(default_factory=list)

    def read(self, rows: Floats, tokens: list[int]) -> None:
        following = tokens[self.position + 1 : self.position + 1 + len(rows)]
        for logits, token in zip(rows, following, strict=False):
            self.scores.append(compute_logprobs(logits, token, self.alternatives))
        self.position += len(rows)


@dataclass(slots=True)
class MeanPooler:
    """Takes hidden states, and gives their mean."""

    position: int = 0
    _sum: NDArray[np.float64] | float = 0.0

    def read(self, rows: Floats, tokens: list[int]) -> None:
        if not np.isfinite(rows).all():
            raise FloatingPointError("the model's states are not finite: try a wider dtype")
        self._sum += rows.sum(axis=0, dtype=np.float64)
        self.position += len(rows)

    @property
    def mean(self) -> Floats:
        return np.asarray(self._sum / self.position, np.float32)
