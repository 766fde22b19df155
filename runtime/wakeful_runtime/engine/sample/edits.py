"""The common logits processors as data, so that a row on a GPU need not be copied to the host."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.sample.filters import Floats

Ids = NDArray[np.intp]


@dataclass(slots=True)
class LogitsEdits:
    """What to do to one row of logits, in this order. Ids may repeat."""

    biases: list[tuple[Ids, Floats]] = field(default_factory=list)
    repetitions: list[tuple[Ids, float]] = field(default_factory=list)
    """Each id's logit is divided by the penalty once, or multiplied if it is negative."""
    presences: list[tuple[Ids, float]] = field(default_factory=list)
    """Subtracted once for each id."""
    frequencies: list[tuple[Ids, float]] = field(default_factory=list)
    """Subtracted each time that an id occurs."""
    bans: list[Ids] = field(default_factory=list)
    allowed: NDArray[np.uint8] | None = None
    """A bitmask of the allowed tokens, shaped (ceil(vocab_size / 8),), lowest bit first."""
