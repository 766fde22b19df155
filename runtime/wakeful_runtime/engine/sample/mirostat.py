"""Mirostat (Basu and others, 2021): cuts the tail so that surprise stays near a target.

Surprise is in bits, as in llama.cpp, so the same `tau` means the same here.
"""

import math

import numpy as np

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.filters import Floats, apply_temperature

_RANKS_TO_FIT = 100
# Beyond this the cut is all or nothing anyway, and the arithmetic stays finite.
_MOST_BITS = 1e6


class Mirostat:
    """Call `narrow` and then `observe` for each token."""

    def __init__(self, sampling: SamplingParams) -> None:
        self._sampling = sampling
        self.most_surprise = min(2 * sampling.mirostat_tau, _MOST_BITS)
        self._log_chances: Floats = np.empty(0, np.float32)

    def narrow(self, logits: Floats) -> None:
        logs = apply_temperature(
            logits, logits.max(), self._sampling.temperature, np.empty_like(logits)
        )
        weights = np.exp(logs)
        if self._sampling.mirostat == 1:
            count = self._zipf_count(logs)
            least = np.partition(logs, -count)[-count]
        else:
            least = min(math.log(weights.sum()) - self.most_surprise * math.log(2), 0)
        is_kept = logs >= least
        self._log_chances = logs - np.log(weights[is_kept].sum())
        logits[~is_kept] = -np.inf

    def observe(self, token: int) -> None:
        surprise = -float(self._log_chances[token]) / math.log(2)
        change = self._sampling.mirostat_eta * (self._sampling.mirostat_tau - surprise)
        self.most_surprise = min(max(self.most_surprise + change, -_MOST_BITS), _MOST_BITS)

    def _zipf_count(self, logs: Floats) -> int:
        """How many tokens to keep, if chances fall with rank as the likeliest ones do."""
        size = len(logs)
        ranks = min(_RANKS_TO_FIT, size)
        drops = np.diff(np.sort(np.partition(logs, -ranks)[-ranks:]))[::-1]
        steps = np.diff(np.log(np.arange(1, ranks + 1)))
        exponent = max(float(steps @ drops / (steps @ steps)), 1e-9)
        excess = exponent - 1 or 1e-9
        scale = excess / -math.expm1(-excess * math.log(size))
        log_count = (math.log(scale) + self.most_surprise * math.log(2)) / exponent
        return size if log_count >= math.log(size) else max(int(math.exp(log_count)), 1)
