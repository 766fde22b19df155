"""Log probabilities. They stay arrays until they are sent, since messages take more memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.generation import LEAST_LOGPROB, Candidate, TokenLogprobs
from wakeful_runtime.engine.sample.filters import Floats, apply_temperature
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

NOT_FINITE = "the model's logits are not finite: try a wider dtype"

_GROUP_SIZE = 64


@dataclass(slots=True)
class LogprobsArrays:
    """Both arrays are (1 + alternatives,): the chosen token, then the likeliest ones in order."""

    ids: NDArray[np.integer]
    logprobs: Floats

    def to_message(self, tokenizer: HfTokenizer) -> TokenLogprobs:
        chosen, *top = (
            Candidate(**vars(tokenizer.piece(token)), logprob=logprob)
            for token, logprob in zip(self.ids.tolist(), self.logprobs.tolist(), strict=True)
        )
        return TokenLogprobs(chosen=chosen, top=top)


def compute_logprobs(logits: Floats, token: int, alternatives: int) -> LogprobsArrays:
    max_logit = logits.max()
    if not np.isfinite(max_logit):
        raise FloatingPointError(NOT_FINITE)
    weights = apply_temperature(logits, max_logit, 1, np.empty_like(logits))
    total = np.exp(weights, out=weights).sum()
    ids = np.array([token, *_top_tokens(logits, alternatives)], np.intp)
    return LogprobsArrays(ids, np.maximum(logits[ids] - max_logit - np.log(total), LEAST_LOGPROB))


def _top_tokens(logits: Floats, count: int) -> list[int]:
    if not count:
        return []
    threshold = -np.inf
    if (groups := len(logits) // _GROUP_SIZE) >= count:
        # At least `count` tokens are as good as the maxima of the best `count` groups.
        maxima = logits[: groups * _GROUP_SIZE].reshape(_GROUP_SIZE, groups).max(axis=0)
        threshold = np.partition(maxima, -count)[-count]
    shortlist = np.flatnonzero(logits >= threshold)
    best: list[int] = shortlist[np.argsort(-logits[shortlist], kind="stable")[:count]].tolist()
    return best
