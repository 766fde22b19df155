"""The settings for which transformers has no processor."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.logits_processors import (
    BadWordsProcessor,
    PenaltiesProcessor,
    TokenBytesIndex,
)
from wakeful_runtime.engine.sample.logprobs import compute_logprobs
from wakeful_runtime.engine.sample.mirostat import Mirostat
from wakeful_runtime.engine.sample.sampler import SamplingMetadata, sample

# The prompt is 0 1, and the answer 1 2 2 3. Every logit is 8.
PENALTIES = {
    "frequency counts the answer": ({"frequency_penalty": 1}, [8, 7, 6, 7, 8]),
    "presence counts once": ({"presence_penalty": 1}, [8, 7, 7, 7, 8]),
    "a negative one rewards": ({"frequency_penalty": -1}, [8, 9, 10, 9, 8]),
    "repetition comes first": ({"repetition_penalty": 2, "presence_penalty": 1}, [4, 3, 3, 3, 8]),
    "a window forgets": (
        {"repetition_penalty": 2, "frequency_penalty": 1, "penalty_window": 2},
        [8, 8, 3, 3, 8],
    ),
    "a window reaches into the prompt": (
        {"frequency_penalty": 1, "penalty_window": 99},
        [7, 6, 6, 7, 8],
    ),
}


@pytest.mark.parametrize(("fields", "expected"), PENALTIES.values(), ids=list(PENALTIES))
def test_penalties(fields, expected):
    logits = np.full(5, 8, np.float32)
    PenaltiesProcessor(SamplingParams(**fields), first=0, prompt_length=2).apply(
        logits, [0, 1, 1, 2, 2, 3]
    )
    assert logits.tolist() == expected


WORDS = st.text("abé", min_size=1, max_size=4).map(str.encode)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(WORDS, max_size=12), st.sets(WORDS, min_size=1, max_size=3), st.randoms())
def test_a_token_is_banned_exactly_if_it_would_complete_a_bad_text(spellings, texts, random):
    spellings = [b"a", b"", b"\xc3", *spellings, b"\xa9"]
    rule = BadWordsProcessor(texts, TokenBytesIndex(spellings), prompt_length=1)
    tokens, written = [0], b""
    for _ in range(10):
        rule.apply(logits := np.zeros(len(spellings), np.float32), tokens)
        is_bad = [any(text in written + each for text in texts) for each in spellings]
        assert np.isinf(logits).tolist() == is_bad
        tokens.append(random.choice(np.flatnonzero(logits == 0).tolist()))
        written += spellings[tokens[-1]]


def zipf(exponent, size=2000):
    return (-exponent * np.log(np.arange(1, size + 1))).astype(np.float32)


def kept_by(sampling, logits):
    Mirostat(sampling).truncate(logits)
    return int(np.isfinite(logits).sum())


def test_mirostat_1_keeps_as_many_as_the_papers_formula_says():
    count = (0.2 * 2**8 / (1 - 2000**-0.2)) ** (1 / 1.2)
    assert kept_by(SamplingParams(mirostat=1, mirostat_tau=4), zipf(1.2)) == int(count)


def test_mirostat_2_keeps_the_tokens_that_surprise_little_enough():
    logits = np.log(np.array([0.5, 0.3, 0.13, 0.07], np.float32))
    assert kept_by(SamplingParams(mirostat=2, mirostat_tau=1.5), logits) == 3


def mean_surprise(sampling, logits, steps):
    mirostat, surprises = Mirostat(sampling), []
    for position in range(steps):
        mirostat.truncate(row := logits.copy())
        (token,) = sample([row], [SamplingMetadata(sampling, 0, position)])
        mirostat.observe(token)
        surprises.append(-compute_logprobs(row, token, 0).logprobs[0] / math.log(2))
    return np.mean(surprises)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("tau", [2, 5])
def test_mirostat_holds_surprise_at_its_target_whatever_the_filters_say(version, tau):
    sampling = SamplingParams(mirostat=version, mirostat_tau=tau, top_k=1, min_p=1)
    assert mean_surprise(sampling, zipf(1.05), 400) == pytest.approx(tau, abs=0.15)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("exponent", [0, 1, 500])
@pytest.mark.parametrize("extreme", [0, 1e308])
def test_mirostat_stays_finite(version, exponent, extreme):
    sampling = SamplingParams(mirostat=version, mirostat_tau=extreme, mirostat_eta=1e308)
    assert 0 <= mean_surprise(sampling, zipf(exponent, 50), 4) < 6
