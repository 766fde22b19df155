import numpy as np
import pytest

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.filters import compute_weights
from wakeful_runtime.engine.sample.sampler import NO_TOKEN, SamplingMetadata, sample


def random_logits(spread, size, rows=1):
    return spread * np.random.default_rng(size).standard_normal((rows, size), np.float32)


def chances_by_full_sort(logits, sampling):
    order = np.argsort(-logits)[: sampling.top_k or None]
    chances = np.exp((logits[order].astype(float) - logits.max()) / sampling.temperature)
    chances /= chances.sum()
    if sampling.top_p < 1:
        chances[chances.cumsum() - chances >= sampling.top_p] = 0
    result = np.zeros(len(logits))
    result[order] = chances / chances.sum()
    return result


SAMPLINGS = {
    "no filter": SamplingParams(),
    "cold": SamplingParams(temperature=0.3),
    "top-k": SamplingParams(top_k=7),
    "top-k over the vocabulary": SamplingParams(top_k=10**6),
    "top-p": SamplingParams(temperature=0.8, top_p=0.9),
    "wide top-p": SamplingParams(temperature=1.5, top_p=0.999),
    "both": SamplingParams(temperature=2, top_k=40, top_p=0.7),
}
every_sampling = pytest.mark.parametrize("sampling", SAMPLINGS.values(), ids=list(SAMPLINGS))


@every_sampling
@pytest.mark.parametrize("spread", [0.5, 3, 8])
def test_the_shortlist_gives_what_a_full_sort_does(sampling, spread):
    (logits,) = random_logits(spread, 20_011)
    weights = np.empty_like(logits)
    compute_weights(logits, logits.max(), sampling, weights)
    expected = chances_by_full_sort(logits, sampling)
    assert np.abs(weights / weights.sum() - expected).sum() < 1e-5


@every_sampling
@pytest.mark.parametrize("varied", ["seed", "position"])
def test_samples_follow_the_distribution(sampling, varied):
    logits, count = random_logits(3, 700), 3000
    metadata = [
        SamplingMetadata(sampling, 1, 1)._replace(**{varied: each}) for each in range(count)
    ]
    seen = np.bincount(sample(logits.repeat(count, axis=0), metadata), minlength=700)
    expected = count * chances_by_full_sort(logits[0], sampling)
    assert not seen[expected == 0].any()
    assert (np.abs(seen - expected) <= 4 * np.sqrt(expected) + 2).all()


def test_a_token_does_not_depend_on_the_rest_of_the_batch():
    logits = random_logits(1, 1000, rows=len(SAMPLINGS))
    metadata = [
        SamplingMetadata(sampling, -7, at) for at, sampling in enumerate(SAMPLINGS.values())
    ]
    alone = [sample(row[None], [draw])[0] for row, draw in zip(logits, metadata, strict=True)]
    assert sample(logits, metadata) == alone


def test_rounding_errors_seldom_change_a_token():
    logits = random_logits(2, 5000, rows=300)
    metadata = [SamplingMetadata(SamplingParams(top_p=0.95), 0, at) for at in range(300)]
    rounded = logits.astype(np.float16).astype(np.float32)
    assert np.not_equal(sample(logits, metadata), sample(rounded, metadata)).sum() <= 3


BEST_ONLY = {
    "greedy": SamplingParams(temperature=0),
    "the least temperature": SamplingParams(temperature=5e-324),
    "top-p of 0": SamplingParams(top_p=0),
    "a tiny top-p": SamplingParams(top_p=1e-12),
    "top-k of 1": SamplingParams(temperature=1e300, top_k=1),
}


@pytest.mark.parametrize("sampling", BEST_ONLY.values(), ids=list(BEST_ONLY))
def test_extremes_keep_the_best_token(sampling):
    logits = random_logits(0.1, 300, rows=20)
    metadata = [SamplingMetadata(sampling, 2**64 - 1, at) for at in range(20)]
    assert sample(logits, metadata) == logits.argmax(axis=1).tolist()


@pytest.mark.parametrize("temperature", [0, 1, 1e300])
def test_a_broken_row_spoils_no_other(temperature):
    logits = np.array([[0, np.nan, 1], [-np.inf, 0, -np.inf], [-np.inf] * 3], np.float32)
    metadata = [SamplingMetadata(SamplingParams(temperature=temperature), 0, 0)] * 3
    assert sample(logits, metadata) == [NO_TOKEN, 1, NO_TOKEN]
