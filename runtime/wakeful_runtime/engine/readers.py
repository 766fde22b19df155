"""What takes the model's output at each position of a prompt, and not only at the last.

A reader keeps its own place, so that it sees each position once, whatever is computed again.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sample.logprobs import LogprobsArrays, compute_logprobs


@dataclass(slots=True)
class Scorer:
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
class Pooler:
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
