"""Samples tokens from rows of logits, with the Gumbel-max trick.

Each token's weight is divided by exponential noise, and the largest quotient wins. The noise is a
hash of seed, position and candidate, not a generator's next output. So a token does not depend on
the rest of the batch or on the replica, and a rounding error in the logits changes it only in a
near tie.

The trick is applied twice, to pick a group of tokens and then a token in that group. This takes
hundreds of hashes instead of one for each token of the vocabulary.
"""

from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.filters import GREEDY_BELOW, Floats, compute_weights

NO_TOKEN = -1
"""The result for a row that holds a NaN, or no finite logit."""

GROUP_SIZE = 256


class SamplingMetadata(NamedTuple):
    """What the sampler needs to know about one row."""

    sampling: SamplingParams
    seed: int
    position: int


def sample(logits: Floats | Sequence[Floats], metadata: list[SamplingMetadata]) -> list[int]:
    """Returns a token for each row of `logits`, which is (num_rows, vocab_size)."""
    tokens, max_logits = [], {}
    for row, each in enumerate(metadata):
        best = int(logits[row].argmax())
        max_logit = float(logits[row][best])
        tokens.append(best if isfinite(max_logit) else NO_TOKEN)
        if isfinite(max_logit) and is_random(each.sampling):
            max_logits[row] = max_logit
    if max_logits:
        vocab_size = len(logits[0])
        weights = np.empty((len(max_logits), -(-vocab_size // GROUP_SIZE) * GROUP_SIZE), np.float32)
        weights[:, vocab_size:] = 0
        for out, (row, max_logit) in zip(weights, max_logits.items(), strict=True):
            compute_weights(logits[row], max_logit, metadata[row].sampling, out[:vocab_size])
        sampled = _gumbel_max(
            weights.reshape(len(max_logits), -1, GROUP_SIZE), [metadata[row] for row in max_logits]
        )
        for row, token in zip(max_logits, sampled.tolist(), strict=True):
            tokens[row] = token
    return tokens


def processed_logits(logits: Floats, sampling: SamplingParams) -> Floats:
    """The logits after temperature and filters: minus infinity for a token that is ruled out."""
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


def exponential_noise(
    seeds: NDArray[np.uint64], positions: NDArray[np.uint64], groups: int
) -> NDArray[np.float64]:
    """Returns (num_rows, GROUP_SIZE + groups): noise for a group's members, then for the groups."""
    keys = _mix(_mix(seeds) + positions)
    lanes = np.arange(GROUP_SIZE + groups, dtype=np.uint64)
    uniform = ((_mix(keys[:, None] + lanes) >> 12) + 0.5) * 2.0**-52
    noise: NDArray[np.float64] = -np.log(uniform)
    return noise


def _gumbel_max(weights: Floats, metadata: list[SamplingMetadata]) -> NDArray[np.intp]:
    """`weights` is (num_rows, num_groups, GROUP_SIZE). Returns (num_rows,) token ids."""
    seeds = np.array([each.seed % 2**64 for each in metadata], np.uint64)
    positions = np.array([each.position for each in metadata], np.uint64)
    noise = exponential_noise(seeds, positions, weights.shape[1])
    groups = (weights.sum(axis=2) / noise[:, GROUP_SIZE:]).argmax(axis=1)
    members = (weights[np.arange(len(metadata)), groups] / noise[:, :GROUP_SIZE]).argmax(axis=1)
    tokens: NDArray[np.intp] = groups * GROUP_SIZE + members
    return tokens


def _mix(counters: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output of the SplitMix64 generator at each counter."""
    bits: NDArray[np.uint64] = (counters + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits
