"""Each setting, against the processor that transformers has for it."""

import numpy as np
import pytest

from tests.runtime.engine.fakes import Wordless
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.sample.filters import compute_weights
from wakeful_runtime.engine.sample.logits_processors import (
    BadTokenSequencesProcessor,
    LogitBiasProcessor,
    PenaltiesProcessor,
)
from wakeful_runtime.engine.sample.logprobs import compute_logprobs
from wakeful_runtime.engine.sample.pipeline import LogitsPipeline
from wakeful_runtime.engine.sample.watermark import WatermarkProcessor

pytestmark = pytest.mark.slow

SIZE = 5003
PROMPT_LENGTH = 6


@pytest.fixture(scope="module")
def theirs():
    import torch
    from transformers.generation import logits_process

    def process(logits, tokens, **processors):
        scores = torch.tensor(logits[None])
        for name, arguments in processors.items():
            scores = getattr(logits_process, name)(*arguments)(torch.tensor([tokens]), scores)
        return scores[0].numpy()

    return process


def rows(spread, count=20):
    return spread * np.random.default_rng(0).standard_normal((count, SIZE), np.float32)


def softmax(logits):
    weights = np.exp(logits.astype(float) - logits.max())
    return weights / weights.sum()


WARPERS = {
    "temperature": "TemperatureLogitsWarper",
    "top_k": "TopKLogitsWarper",
    "top_p": "TopPLogitsWarper",
    "min_p": "MinPLogitsWarper",
    "typical_p": "TypicalLogitsWarper",
}
FILTERS = [
    {"min_p": 0.05},
    {"min_p": 1.0},
    {"typical_p": 0.01},
    {"typical_p": 0.5},
    {"temperature": 1.7, "typical_p": 0.95},
    {"top_k": 2, "typical_p": 0.3},
    {"temperature": 0.8, "top_k": 400, "top_p": 0.9, "min_p": 0.01, "typical_p": 0.7},
]


@pytest.mark.parametrize("settings", FILTERS, ids=str)
@pytest.mark.parametrize("spread", [0.5, 3, 8])
def test_filters(theirs, settings, spread):
    for logits in rows(spread):
        logits[::7] = -np.inf
        weights = np.empty_like(logits)
        compute_weights(logits, logits.max(), SamplingParams(**settings), weights)
        expected = theirs(logits, [0], **{WARPERS[name]: [settings[name]] for name in settings})
        # Rounding may move the cut by one of several thousand equally unlikely tokens.
        assert np.abs(weights / weights.sum() - softmax(expected)).sum() < 2e-3


RUNS = [[4], [1, 2], [0, 0, 3], [2, 1, 0, 77]]
RULES = {
    "repetition": (
        lambda: LogitsPipeline(
            [PenaltiesProcessor(SamplingParams(repetition_penalty=1.3), first=0, prompt_length=6)]
        ),
        {"RepetitionPenaltyLogitsProcessor": [1.3]},
    ),
    "bias": (
        lambda: LogitsPipeline([LogitBiasProcessor({3: 2.5, 9: -100.0})]),
        {"SequenceBiasLogitsProcessor": [{(3,): 2.5, (9,): -100.0}]},
    ),
    "bad words": (
        lambda: LogitsPipeline([BadTokenSequencesProcessor(RUNS)]),
        {"NoBadWordsLogitsProcessor": [RUNS]},
    ),
    "minimum length": (
        lambda: LogitsPipeline(min_length=PROMPT_LENGTH + 9),
        {"MinNewTokensLengthLogitsProcessor": [PROMPT_LENGTH, 9, [1, 5]]},
    ),
    "watermark": (
        lambda: LogitsPipeline([WatermarkProcessor(SIZE, key=99)]),
        {"WatermarkLogitsProcessor": [SIZE, "cpu", 0.25, 2.0, 99]},
    ),
}


@pytest.mark.parametrize("name", RULES)
def test_processors_as_the_output_grows(theirs, name):
    make, processors = RULES[name]
    pipeline, answer = make(), Wordless()
    answer.eos_ids = {1, 5}
    tokens = [2, 2, 2, 2, 1, 0, 0, 1, *np.random.default_rng(1).integers(3, size=9).tolist()]
    for length, logits in enumerate(rows(3, 11), start=PROMPT_LENGTH):
        expected = theirs(logits, tokens[:length], **processors)
        pipeline.apply(logits, tokens[:length], answer)
        np.testing.assert_allclose(logits, expected, rtol=1e-6)


@pytest.mark.parametrize("alternatives", [0, 5, 128])
def test_log_probabilities(theirs, alternatives):
    for logits in rows(4):
        expected = theirs(logits, [0], LogitNormalization=[])
        ids = [7, *np.argsort(-expected)[:alternatives]]
        scored = compute_logprobs(logits, 7, alternatives)
        assert scored.ids.tolist() == ids
        np.testing.assert_allclose(scored.logprobs, expected[ids], atol=1e-5)
