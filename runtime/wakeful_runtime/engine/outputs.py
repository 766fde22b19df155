"""What a step hands over, and what gathers a prompt's outputs over several steps.

Tokens are ids here and logprobs are arrays. The event loop makes text and events of them.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.generation import Aborted, Finished
from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logprobs import LogprobsArrays, compute_logprobs
from wakeful_runtime.processing.output.processor import OutputDelta


@dataclass(slots=True)
class SampledToken:
    """A token that comes with more than its id."""

    id: int
    logprobs: LogprobsArrays | None = None
    delta: OutputDelta | None = None
    """Set if the engine has pushed the token to the output processor, for its grammar's sake."""


@dataclass(frozen=True, slots=True)
class PromptLogprobs:
    logprobs: list[LogprobsArrays]
    """From the second token on, since nothing predicts the first."""


@dataclass(frozen=True, slots=True)
class PoolingOutput:
    vector: Floats


SequenceOutput = int | SampledToken | PromptLogprobs | PoolingOutput | Finished | Aborted
"""An `int` is a token's id. `Finished` is only for a sequence that ends with no token."""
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
    """All the rest: proposing draft tokens, sampling, and waiting for a GPU."""


@dataclass(slots=True)
class PromptLogprobsCollector:
    """Computes the logprob of each token of a prompt from the logits before it."""

    num_logprobs: int
    position: int = 0
    """The next position to collect. None is collected twice, even after a preemption."""
    logprobs: list[LogprobsArrays] = field(default_factory=list)

    def collect(self, logits: Floats, token_ids: list[int]) -> None:
        """`logits` is (num_positions, vocab_size)."""
        for row, token in zip(logits, self.advance(len(logits), token_ids), strict=False):
            self.logprobs.append(compute_logprobs(row, token, self.num_logprobs))

    def advance(self, count: int, token_ids: list[int]) -> list[int]:
        """Passes so many positions, and returns the tokens that they predict. The last has none."""
        self.position += count
        return token_ids[self.position + 1 - count : self.position + 1]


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
