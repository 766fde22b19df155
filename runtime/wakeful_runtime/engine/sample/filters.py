"""Temperature, and the filters in transformers' order: top-k, top-p, min-p, typical-p."""

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.sampling import SamplingParams

Floats = NDArray[np.float32]

GREEDY_BELOW = 1e-5
# Such a weight can win no race, and anything less is a subnormal number, which is slow.
MIN_EXPONENT = -80.0
# Weights relative to the best token's. Most nuclei lie above the first.
_SHORTLIST_FLOORS = (1e-3, 1e-5, 0.0)
# How far a token's surprise is from the mean, in nats.
_SHORTLIST_DISTANCES = (2.0, 4.0, 8.0, np.inf)


def inverse_temperature(temperature: float) -> float:
    return max(1 / temperature, 1e-30)


def apply_temperature(logits: Floats, peak: float, temperature: float, out: Floats) -> Floats:
    """Writes the logarithm of each token's weight. The best token's weight is 1."""
    np.subtract(logits, peak, out=out)
    with np.errstate(over="ignore"):
        out *= inverse_temperature(temperature)
    return np.maximum(out, MIN_EXPONENT, out=out)


def compute_weights(logits: Floats, peak: float, sampling: SamplingParams, out: Floats) -> None:
    """Writes weights in proportion to each token's chance. Tokens that tie are kept together."""
    np.exp(apply_temperature(logits, peak, sampling.temperature, out), out=out)
    if sampling.mirostat:
        return
    if 0 < sampling.top_k < len(out):
        # By logit: a high temperature rounds different logits to one weight.
        out *= logits >= np.partition(logits, -sampling.top_k)[-sampling.top_k]
    if sampling.top_p < 1:
        out *= out >= _least_in_nucleus(out, sampling.top_p)
    if sampling.min_p:
        out *= out >= sampling.min_p
    if sampling.typical_p < 1:
        _keep_typical(out, sampling.typical_p)


def _least_in_nucleus(weights: Floats, top_p: float) -> np.float32:
    """Sorts only a shortlist: one that holds enough of the mass begins as the full order does."""
    wanted = top_p * float(weights.sum())
    for floor in _SHORTLIST_FLOORS:
        shortlist = weights[weights > floor]
        if shortlist.sum() >= wanted:
            break
    descending = np.sort(shortlist)[::-1]
    least: np.float32 = descending[_reach(descending, wanted)]
    return least


def _keep_typical(weights: Floats, typical_p: float) -> None:
    """Keeps the tokens whose surprise is nearest to the mean, which may leave out the best."""
    total = float(weights.sum())
    logs = np.log(np.maximum(weights, np.finfo(np.float32).tiny))
    distances = np.abs(logs - float((weights * logs).sum()) / total)
    for most in _SHORTLIST_DISTANCES:
        shortlist = np.flatnonzero(distances <= most)
        if weights[shortlist].sum() > typical_p * total:
            break
    order = shortlist[distances[shortlist].argsort()]
    weights *= distances <= distances[order[_reach(weights[order], typical_p * total)]]


def _reach(weights: Floats, wanted: float) -> int:
    """The index of the weight with which their sum reaches `wanted`."""
    return min(int(weights.cumsum(dtype=np.float64).searchsorted(wanted)), len(weights) - 1)
