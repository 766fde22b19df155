"""Log probabilities. They stay arrays until a client reads them: as messages they are large."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.generation import LEAST_LOGPROB, Candidate, TokenLogprobs
from wakeful_runtime.engine.sample.filters import Floats, apply_temperature
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

_GROUP = 64


@dataclass(frozen=True, slots=True)
class LogprobsArrays:
    """The token that came, and then its alternatives, the likeliest first."""

    ids: NDArray[np.intp]
    logprobs: Floats

    def to_message(self, tokenizer: HfTokenizer) -> TokenLogprobs:
        chosen, *top = (
            Candidate(**vars(tokenizer.piece(token)), logprob=logprob)
            for token, logprob in zip(self.ids.tolist(), self.logprobs.tolist(), strict=True)
        )
        return TokenLogprobs(chosen=chosen, top=top)


def compute_logprobs(logits: Floats, token: int, alternatives: int) -> LogprobsArrays:
    peak = logits.max()
    if not np.isfinite(peak):
        raise FloatingPointError("the model's logits are not finite: try a wider dtype")
    weights = apply_temperature(logits, peak, 1, np.empty_like(logits))
    total = np.exp(weights, out=weights).sum()
    ids = np.array([token, *_best(logits, alternatives)], np.intp)
    return LogprobsArrays(ids, np.maximum(logits[ids] - peak - np.log(total), LEAST_LOGPROB))


def _best(logits: Floats, count: int) -> list[int]:
    if not count:
        return []
    least = -np.inf
    if (groups := len(logits) // _GROUP) >= count:
        # At least `count` tokens are as good as the peaks of the best `count` groups.
        peaks = logits[: groups * _GROUP].reshape(_GROUP, groups).max(axis=0)
        least = np.partition(peaks, -count)[-count]
    shortlist = np.flatnonzero(logits >= least)
    best: list[int] = shortlist[np.argsort(-logits[shortlist], kind="stable")[:count]].tolist()
    return best
