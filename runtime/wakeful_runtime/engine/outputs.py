"""What a step hands over, and what gathers a prompt's outputs over several steps.

Logprobs stay arrays here. They become the contract's events only when a client reads them.
"""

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
    logprobs: LogprobsArrays


@dataclass(frozen=True, slots=True)
class PromptLogprobs:
    logprobs: list[LogprobsArrays]
    """From the second token on, since nothing predicts the first."""


@dataclass(frozen=True, slots=True)
class PoolingOutput:
    vector: Floats


SequenceOutput = Token | TokenWithLogprobs | PromptLogprobs | PoolingOutput | Finished | Aborted
EngineCoreOutput = tuple[int, SequenceOutput]
"""With the sequence's id."""


class StepStats(NamedTuple):
    batch_size: int
    is_prefill: bool
    """Whether any sequence did more than decode."""
    num_admitted: int
    """Sequences for which this was the first step."""
    has_failed: bool
    scheduling_s: float
    forward_s: float
    sampling_s: float
    """All the rest: proposing draft tokens, sampling and detokenizing."""


@dataclass(slots=True)
class PromptLogprobsCollector:
    """Computes the logprob of each token of a prompt from the logits before it."""

    num_logprobs: int
    position: int = 0
    """The next position to collect. None is collected twice, even after a preemption."""
    logprobs: list[LogprobsArrays] = field(default_factory=list)

    def collect(self, logits: Floats, token_ids: list[int]) -> None:
        """`logits` is (num_positions, vocab_size)."""
        following = token_ids[self.position + 1 : self.position + 1 + len(logits)]
        for row, token in zip(logits, following, strict=False):
            self.logprobs.append(compute_logprobs(row, token, self.num_logprobs))
        self.position += len(logits)


@dataclass(slots=True)
class MeanPooler:
    """Averages a prompt's final hidden states."""

    position: int = 0
    _sum: NDArray[np.float64] | float = 0.0

    def collect(self, hidden_states: Floats, token_ids: list[int]) -> None:
        """`hidden_states` is (num_positions, hidden_size)."""
        if not np.isfinite(hidden_states).all():
            raise FloatingPointError("the model's hidden states are not finite: try a wider dtype")
        self._sum += hidden_states.sum(axis=0, dtype=np.float64)
        self.position += len(hidden_states)

    @property
    def mean(self) -> Floats:
        return np.asarray(self._sum / self.position, np.float32)
