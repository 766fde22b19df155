"""Picks tokens from rows of logits.

A draw is a race: each candidate's weight is divided by exponential noise, and the greatest wins.
The noise is a hash of seed, position and candidate, so a draw depends on no batch mate, and a
rounding error in the logits changes it only in a dead heat. The race has two rounds, between
groups of tokens and then within the winner, which takes hundreds of hashes, not a vocabulary's.
"""

from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.filters import GREEDY_BELOW, Floats, compute_weights

NO_TOKEN = -1
"""Stands for the draw from a row that holds a NaN, or nothing finite to choose."""

GROUP_SIZE = 256


class SamplingMetadata(NamedTuple):
    sampling: SamplingParams
    seed: int
    position: int


def sample(logits: Floats | Sequence[Floats], draws: list[SamplingMetadata]) -> list[int]:
    """One token for each row of `logits`."""
    tokens, peaks = [], {}
    for row, draw in enumerate(draws):
        best = int(logits[row].argmax())
        peak = float(logits[row][best])
        tokens.append(best if isfinite(peak) else NO_TOKEN)
        if isfinite(peak) and is_random(draw.sampling):
            peaks[row] = peak
    if peaks:
        vocabulary = len(logits[0])
        weights = np.empty((len(peaks), -(-vocabulary // GROUP_SIZE) * GROUP_SIZE), np.float32)
        weights[:, vocabulary:] = 0
        for out, (row, peak) in zip(weights, peaks.items(), strict=True):
            compute_weights(logits[row], peak, draws[row].sampling, out[:vocabulary])
        winners = _race(weights.reshape(len(peaks), -1, GROUP_SIZE), [draws[row] for row in peaks])
        for row, winner in zip(peaks, winners.tolist(), strict=True):
            tokens[row] = winner
    return tokens


def processed_logits(logits: Floats, sampling: SamplingParams) -> Floats:
    """Logits that give each token its chance in the draw: minus infinity if it has none."""
    weights = np.zeros_like(logits)
    if is_random(sampling):
        compute_weights(logits, float(logits.max()), sampling, weights)
        weights *= np.isfinite(logits)
    else:
        weights[logits.argmax()] = 1
    return np.log(weights, out=np.full_like(logits, -np.inf), where=weights > 0)


def is_random(sampling: SamplingParams) -> bool:
    keeps_several = sampling.mirostat != 0 or (sampling.top_k != 1 and sampling.top_p > 0)
    return sampling.temperature >= GREEDY_BELOW and keeps_several


def exponential_noise(draws: list[SamplingMetadata], groups: int) -> NDArray[np.float64]:
    """For each draw: that of a group's members, and then that of the groups."""
    seeds = np.array([draw.seed % 2**64 for draw in draws], np.uint64)
    positions = np.array([draw.position for draw in draws], np.uint64)
    keys = _mix(_mix(seeds) + positions)
    lanes = np.arange(GROUP_SIZE + groups, dtype=np.uint64)
    uniform = ((_mix(keys[:, None] + lanes) >> 12) + 0.5) * 2.0**-52
    noise: NDArray[np.float64] = -np.log(uniform)
    return noise


def _race(weights: Floats, draws: list[SamplingMetadata]) -> NDArray[np.intp]:
    """`weights` is shaped (draws, groups, tokens in a group)."""
    noise = exponential_noise(draws, weights.shape[1])
    groups = (weights.sum(axis=2) / noise[:, GROUP_SIZE:]).argmax(axis=1)
    members = (weights[np.arange(len(draws)), groups] / noise[:, :GROUP_SIZE]).argmax(axis=1)
    tokens: NDArray[np.intp] = groups * GROUP_SIZE + members
    return tokens


def _mix(counters: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output of the SplitMix64 generator at each counter."""
    bits: NDArray[np.uint64] = (counters + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits
