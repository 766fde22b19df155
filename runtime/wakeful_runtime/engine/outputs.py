"""What a step hands over. Log probabilities become the contract's events when they are read."""

from dataclasses import dataclass
from typing import NamedTuple

from wakeful_api.contract.generation import Aborted, Finished, Token
from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logprobs import LogprobsArrays


@dataclass(frozen=True, slots=True)
class ScoredToken:
    token: Token
    score: LogprobsArrays


@dataclass(frozen=True, slots=True)
class ScoredPrompt:
    scores: list[LogprobsArrays]
    """From the second token on."""


@dataclass(frozen=True, slots=True)
class Pooled:
    vector: Floats


Result = Token | ScoredToken | ScoredPrompt | Pooled | Finished | Aborted
Output = tuple[int, Result]
"""A sequence's id, and something that came of it."""


class StepReport(NamedTuple):
    size: int
    has_prompt: bool
    admitted: int
    """Sequences for which this was the first step."""
    has_failed: bool
    scheduling_s: float
    forward_s: float
    sampling_s: float
    """All the rest: guessing, drawing, and turning tokens into text."""
