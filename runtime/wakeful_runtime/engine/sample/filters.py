"""Temperature and the filters, in transformers' order. Each works on one (vocab_size,) row.

The filters are top-k, top-p, min-p and typical-p. A weight is an unnormalized probability.
"""

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.sampling import SamplingParams

Floats = NDArray[np.float32]

GREEDY_BELOW = 1e-5
# A weight this small is never sampled, and smaller ones are subnormal numbers, which are slow.
MIN_EXPONENT = -80.0
# Lower limits on a weight, to try in turn. Most nuclei lie above the first.
_SHORTLIST_FLOORS = (1e-3, 1e-5, 0.0)
# Limits on the distance of a token's surprise from the mean, in nats, to try in turn.
_SHORTLIST_DISTANCES = (2.0, 4.0, 8.0, np.inf)


def inverse_temperature(temperature: float) -> float:
    return max(1 / temperature, 1e-30)


def apply_temperature(logits: Floats, max_logit: float, temperature: float, out: Floats) -> Floats:
    """Writes the logarithm of each token's weight to `out`. The best token's weight is 1."""
    np.subtract(logits, max_logit, out=out)
    with np.errstate(over="ignore"):
        out *= inverse_temperature(temperature)
    return np.maximum(out, MIN_EXPONENT, out=out)


def compute_weights(
    logits: Floats, max_logit: float, sampling: SamplingParams, out: Floats
) -> None:
    """Writes each token's weight to `out`. Tokens that tie are kept or dropped together."""
    np.exp(apply_temperature(logits, max_logit, sampling.temperature, out), out=out)
    if sampling.mirostat:
        return
    if 0 < sampling.top_k < len(out):
        # By logit: a high temperature rounds different logits to one weight.
        out *= logits >= np.partition(logits, -sampling.top_k)[-sampling.top_k]
    if sampling.top_p < 1:
        out *= out >= _nucleus_threshold(out, sampling.top_p)
    if sampling.min_p:
        out *= out >= sampling.min_p
    if sampling.typical_p < 1:
        _keep_typical(out, sampling.typical_p)


def _nucleus_threshold(weights: Floats, top_p: float) -> np.float32:
    """Sorts only a shortlist: if it holds enough of the mass, the nucleus lies within it."""
    mass = top_p * float(weights.sum())
    for floor in _SHORTLIST_FLOORS:
        shortlist = weights[weights > floor]
        if shortlist.sum() >= mass:
            break
    descending = np.sort(shortlist)[::-1]
    threshold: np.float32 = descending[_index_reaching(descending, mass)]
    return threshold


def _keep_typical(weights: Floats, typical_p: float) -> None:
    """Keeps the tokens whose surprise is nearest to the mean, which may leave out the best."""
    total = float(weights.sum())
    logs = np.log(np.maximum(weights, np.finfo(np.float32).tiny))
    distances = np.abs(logs - float((weights * logs).sum()) / total)
    for limit in _SHORTLIST_DISTANCES:
        shortlist = np.flatnonzero(distances <= limit)
        if weights[shortlist].sum() > typical_p * total:
            break
    order = shortlist[distances[shortlist].argsort()]
    weights *= distances <= distances[order[_index_reaching(weights[order], typical_p * total)]]


def _index_reaching(weights: Floats, mass: float) -> int:
    """Returns the first index at which the running sum of `weights` reaches `mass`."""
    return min(int(weights.cumsum(dtype=np.float64).searchsorted(mass)), len(weights) - 1)
