"""Samples a token of each row of logits in one launch, with the noise of `sample.sampler`.

Top-k and top-p each keep the tokens from some logit up, so nothing need be sorted: a program finds
that logit by a search over its bits, two in each pass over the row. Sums are taken in a fixed
order, so a row's token does not depend on the other rows or on the run.
"""

from itertools import product

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample import filters, sampler
from wakeful_runtime.engine.sample.device_logits import SAMPLING_ROW, SamplingBatch, pack_sampling

_GROUP_SIZE = tl.constexpr(sampler.GROUP_SIZE)
_NO_TOKEN = tl.constexpr(sampler.NO_TOKEN)
_MIN_EXPONENT = tl.constexpr(filters.MIN_EXPONENT)
_ROW_WORDS = tl.constexpr(SAMPLING_ROW.itemsize // 8)
_LOWEST_KEY = tl.constexpr(-(2**31))
_BLOCK = 4096
# How many of a float32's leading bits tell the values of each type apart, as an even number.
_KEY_BITS = {torch.bfloat16: 16, torch.float16: 20, torch.float32: 32}


@triton.jit
def _flip(bits):
    """Between a float's bits and its key, an integer that is ordered as the floats are."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def _load(logits, ids, width):
    """Returns logits and their keys. Minus zero has the key of zero."""
    x = tl.load(logits + ids, ids < width, float("-inf")).to(tl.float32)
    return x, tl.where(x == 0, 0, _flip(x.to(tl.int32, bitcast=True)))


@triton.jit
def _weigh(x, max_logit, scale):
    return tl.exp(tl.maximum((x - max_logit) * scale, _MIN_EXPONENT))


@triton.jit
def _search(
    logits,
    width,
    max_logit,
    scale,
    least_key,
    target,
    key_bits: tl.constexpr,
    block: tl.constexpr,
):
    """Returns the highest key from which on the tokens weigh `target`. At scale 0 each weighs 1."""
    found = tl.full((), _LOWEST_KEY, tl.int32)
    step = tl.full((), 1 << 30, tl.int32)
    for _ in range(key_bits // 2):
        low = found + step
        middle = low + step
        high = middle + step
        from_low = tl.zeros((block,), tl.float32)
        from_middle = tl.zeros((block,), tl.float32)
        from_high = tl.zeros((block,), tl.float32)
        for first in range(0, width, block):
            x, keys = _load(logits, first + tl.arange(0, block), width)
            is_kept = (keys >= least_key) & (x > float("-inf"))
            weights = tl.where(is_kept, _weigh(x, max_logit, scale), 0.0)
            from_low += tl.where(keys >= low, weights, 0.0)
            from_middle += tl.where(keys >= middle, weights, 0.0)
            from_high += tl.where(keys >= high, weights, 0.0)
        found = tl.where(tl.sum(from_low) >= target, low, found)
        found = tl.where(tl.sum(from_middle) >= target, middle, found)
        found = tl.where(tl.sum(from_high) >= target, high, found)
        step = step >> 2
    return found


@triton.jit
def _kept_weights(logits, ids, width, max_logit, scale, least_key, least_weight):
    x, keys = _load(logits, ids, width)
    weights = _weigh(x, max_logit, scale)
    return tl.where((keys >= least_key) & (weights >= least_weight) & (ids < width), weights, 0.0)


@triton.jit
def _mix(counters):
    bits = (counters + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@triton.jit
def _score(weights, noise_key, lanes):
    """Divides each weight by its exponential noise."""
    uniform = ((_mix(noise_key + lanes.to(tl.uint64)) >> 12).to(tl.float64) + 0.5) * 2.0**-52
    return weights.to(tl.float64) / -tl.log(uniform)


@triton.jit
def _gumbel_max(
    logits, width, max_logit, scale, least_key, least_weight, noise_key, block: tl.constexpr
):
    members = tl.arange(0, _GROUP_SIZE)
    best_scores = tl.full((block // _GROUP_SIZE,), -1.0, tl.float64)
    best_groups = tl.zeros((block // _GROUP_SIZE,), tl.int32)
    for first in range(0, width, block):
        groups = first // _GROUP_SIZE + tl.arange(0, block // _GROUP_SIZE)
        ids = groups[:, None] * _GROUP_SIZE + members[None, :]
        weights = _kept_weights(logits, ids, width, max_logit, scale, least_key, least_weight)
        scores = _score(tl.sum(weights, 1), noise_key, groups + _GROUP_SIZE)
        best_groups = tl.where(scores > best_scores, groups, best_groups)
        best_scores = tl.maximum(scores, best_scores)
    group = tl.min(tl.where(best_scores == tl.max(best_scores), best_groups, width))
    own = group * _GROUP_SIZE + members
    own_weights = _kept_weights(logits, own, width, max_logit, scale, least_key, least_weight)
    own_scores = _score(own_weights, noise_key, members)
    return tl.min(tl.where(own_scores == tl.max(own_scores), own, width))


@triton.jit
def _best(logits, width, block: tl.constexpr):
    """Returns the highest logit and its first token. A NaN counts as infinity."""
    maxima = tl.full((block,), float("-inf"), tl.float32)
    places = tl.zeros((block,), tl.int32)
    for first in range(0, width, block):
        ids = first + tl.arange(0, block)
        x, _ = _load(logits, ids, width)
        x = tl.where(x == x, x, float("inf"))
        places = tl.where(x > maxima, ids, places)
        maxima = tl.maximum(x, maxima)
    max_logit = tl.max(maxima)
    return max_logit, tl.min(tl.where(maxima == max_logit, places, width))


@triton.jit
def _setting(row, index):
    return tl.load(row + index).to(tl.float64, bitcast=True).to(tl.float32)


@triton.jit(do_not_specialize=["first_slot"])
def _sample(
    all_logits,
    table,
    tokens,
    slots,
    first_slot,
    stride,
    width,
    key_bits: tl.constexpr,
    block: tl.constexpr,
):
    row = table + tl.program_id(0) * _ROW_WORDS
    logits = all_logits + tl.load(row) * stride
    scale, top_k, top_p = _setting(row, 3), _setting(row, 4), _setting(row, 5)
    least_weight = _setting(row, 6)
    max_logit, token = _best(logits, width, block)
    if tl.abs(max_logit) == float("inf"):
        token = tl.full((), _NO_TOKEN, tl.int32)
    elif scale > 0:
        least_key = tl.full((), _LOWEST_KEY, tl.int32)
        if top_k < width:
            least_key = _search(logits, width, max_logit, 0.0, least_key, top_k, key_bits, block)
        if top_p < 1:
            totals = tl.zeros((block,), tl.float32)
            for first in range(0, width, block):
                ids = first + tl.arange(0, block)
                totals += _kept_weights(logits, ids, width, max_logit, scale, least_key, 0.0)
            # The best token weighs 1, and is always kept.
            mass = tl.maximum(top_p * tl.sum(totals), 0.5)
            key = _search(logits, width, max_logit, scale, least_key, mass, key_bits, block)
            # Tokens of equal weight are kept together, even if their logits differ. A negative
            # logit's key ends in ones, which the search leaves out.
            key += tl.where(key < 0, (1 << (32 - key_bits)) - 1, 0)
            last = _weigh(_flip(key).to(tl.float32, bitcast=True), max_logit, scale)
            least_weight = tl.where(last > least_weight, last, least_weight)
        position = tl.load(row + 1).to(tl.uint64, bitcast=True)
        noise_key = _mix(_mix(tl.load(row + 2).to(tl.uint64, bitcast=True)) + position)
        token = _gumbel_max(
            logits, width, max_logit, scale, least_key, least_weight, noise_key, block
        )
    tl.store(tokens + tl.program_id(0), token)
    tl.store(slots + first_slot + tl.program_id(0), tl.maximum(token, 0), first_slot >= 0)


def sample(logits: Tensor, table: Tensor, slots: Tensor | None = None) -> Tensor:
    """Returns a token for each `SAMPLING_ROW` of the table. A row of logits must be contiguous.

    The tokens also go to the end of `slots`, with 0 for `NO_TOKEN`.
    """
    count = table.shape[0]
    tokens = table.new_empty(count)
    outputs = (tokens, tokens, -1) if slots is None else (tokens, slots, slots.shape[0] - count)
    sizes = logits.stride(0), logits.shape[1], _KEY_BITS[logits.dtype], _BLOCK
    _sample[(count,)](logits, table, *outputs, *sizes, num_warps=16)
    return tokens


def check(device: torch.device, dtype: torch.dtype, width: int = 2 * _BLOCK + 1003) -> None:
    """Each filter, alone and with the others, against the host's sampler."""
    kinds = [SamplingParams(temperature=0)] * 3 + [
        SamplingParams(temperature=0.8, top_k=top_k, top_p=top_p, min_p=min_p)
        for top_k, top_p, min_p in product((0, 40), (1, 0.7), (0, 0.2))
    ]
    values = np.random.default_rng(0).standard_normal((len(kinds), width), np.float32)
    logits = torch.from_numpy(2 * values).to(dtype)
    logits[len(kinds) // 2 :] -= 20
    logits[0, -1], logits[1] = torch.nan, -torch.inf
    metadata = [sampler.SamplingMetadata(x, 2**63 + n, 7 * n) for n, x in enumerate(kinds)]
    batch = SamplingBatch(
        rows=list(range(len(kinds))),
        positions=[each.position for each in metadata],
        packed_samplings=[pack_sampling(each.sampling, each.seed) for each in metadata],
    )
    slots = torch.full((len(kinds) + 1,), -1, device=device)
    tokens = sample(logits.to(device), torch.from_numpy(batch.table()).to(device), slots)
    expected = sampler.sample(logits.float().numpy(), metadata)
    if tokens.tolist() != expected or slots.tolist() != [-1, 0, 0, *expected[2:]]:
        raise ArithmeticError("it samples other tokens than the host does")
