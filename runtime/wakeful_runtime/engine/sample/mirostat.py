"""Mirostat (Basu and others, 2021): cuts the tail so that surprise stays near a target.

Surprise is in bits, as in llama.cpp, so the same `tau` means the same here.
"""

import math

import numpy as np

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.filters import Floats, apply_temperature

_RANKS_TO_FIT = 100
# Beyond this the cut is all or nothing anyway, and the arithmetic stays finite.
_MAX_BITS = 1e6


class Mirostat:
    """For each token, call `truncate` before sampling and `observe` after it."""

    def __init__(self, sampling: SamplingParams) -> None:
        self._sampling = sampling
        self.max_surprise = min(2 * sampling.mirostat_tau, _MAX_BITS)
        self._logprobs: Floats = np.empty(0, np.float32)

    def truncate(self, logits: Floats) -> None:
        log_weights = apply_temperature(
            logits, logits.max(), self._sampling.temperature, np.empty_like(logits)
        )
        weights = np.exp(log_weights)
        if self._sampling.mirostat == 1:
            count = self._zipf_count(log_weights)
            threshold = np.partition(log_weights, -count)[-count]
        else:
            threshold = min(math.log(weights.sum()) - self.max_surprise * math.log(2), 0)
        is_kept = log_weights >= threshold
        self._logprobs = log_weights - np.log(weights[is_kept].sum())
        logits[~is_kept] = -np.inf

    def observe(self, token: int) -> None:
        surprise = -float(self._logprobs[token]) / math.log(2)
        change = self._sampling.mirostat_eta * (self._sampling.mirostat_tau - surprise)
        self.max_surprise = min(max(self.max_surprise + change, -_MAX_BITS), _MAX_BITS)

    def _zipf_count(self, log_weights: Floats) -> int:
        """How many tokens to keep, by a Zipf distribution that is fitted to the likeliest ones."""
        size = len(log_weights)
        ranks = min(_RANKS_TO_FIT, size)
        drops = np.diff(np.sort(np.partition(log_weights, -ranks)[-ranks:]))[::-1]
        steps = np.diff(np.log(np.arange(1, ranks + 1)))
        exponent = max(float(steps @ drops / (steps @ steps)), 1e-9)
        excess = exponent - 1 or 1e-9
        scale = excess / -math.expm1(-excess * math.log(size))
        log_count = (math.log(scale) + self.max_surprise * math.log(2)) / exponent
        return size if log_count >= math.log(size) else max(int(math.exp(log_count)), 1)
