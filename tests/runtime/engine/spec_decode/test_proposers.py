"""Time here is a model of it: a step costs 1, and each further row a given part of that."""

import numpy as np
import pytest

from tests.runtime.engine.fakes import (
    BLOCK_SIZE,
    GREEDY,
    VOCAB_SIZE,
    FakeRunner,
    checksum_logits,
    make_engine,
    make_sequence,
    run,
)
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.kv_cache.manager import KVCacheManager
from wakeful_runtime.engine.spec_decode.draft_model import DraftModelProposer
from wakeful_runtime.engine.spec_decode.ngram import NgramProposer
from wakeful_runtime.engine.spec_decode.proposer import DraftBudget

PROMPT = np.random.default_rng(0).integers(VOCAB_SIZE, size=40).tolist()


def copying(context):
    return 30 * np.eye(VOCAB_SIZE, dtype=np.float32)[context[-len(PROMPT)]]


def unrelated(context):
    return checksum_logits([1, *context])


def speed_up(logits, draft_logits, *, row_cost, sampling=GREEDY, prompt=PROMPT, answer=300):
    """How much sooner the same answer comes with guesses than without."""
    target, draft = FakeRunner(logits), FakeRunner(draft_logits)

    def clock():
        return sum(
            weight * (1 + row_cost * (sum(step.values()) - 1))
            for weight, runner in ((1, target), (0.2, draft))
            for step in runner.steps
        )

    proposer = NgramProposer(8)
    if draft_logits:
        cache = KVCacheManager(1000, BLOCK_SIZE)
        proposer = DraftModelProposer(draft, cache, max_draft_tokens=4, vocab_size=VOCAB_SIZE)
    plain, _ = run(make_engine(target), make_sequence(0, prompt, answer, sampling))
    plain_time = clock()
    engine = make_engine(target, proposer=proposer, clock=clock)
    guessed, _ = run(engine, make_sequence(0, prompt, answer, sampling))
    assert guessed == plain
    return plain_time / (clock() - plain_time)


CASES = {
    "lookup pays on a text that repeats": (copying, None, 0.1, GREEDY, 2.5),
    "lookup stands down on other text": (checksum_logits, None, 0.1, GREEDY, 0.95),
    "lookup stands down where rows are dear": (copying, None, 1.2, GREEDY, 0.95),
    "a good draft pays": (checksum_logits, checksum_logits, 0.1, GREEDY, 1.7),
    "a good draft pays when sampling": (
        checksum_logits,
        checksum_logits,
        0.1,
        SamplingParams(),
        1.7,
    ),
    "a bad draft stands down": (checksum_logits, unrelated, 0.1, GREEDY, 0.95),
}


@pytest.mark.parametrize(
    ("logits", "draft", "row_cost", "sampling", "least"), CASES.values(), ids=list(CASES)
)
def test_guessing_gains_or_stands_down(logits, draft, row_cost, sampling, least):
    assert speed_up(logits, draft, row_cost=row_cost, sampling=sampling) >= least


def test_a_draft_reads_a_long_prompt_only_for_an_answer_that_can_repay_it():
    good_draft = {"logits": checksum_logits, "draft_logits": checksum_logits, "row_cost": 0.15}
    assert speed_up(**good_draft, prompt=PROMPT * 6, answer=300) > 1.4
    assert speed_up(**good_draft, prompt=PROMPT * 6, answer=10) == pytest.approx(1)


def test_a_draft_that_fails_costs_no_request(caplog):
    def crash(context):
        raise RuntimeError("a kernel failed")

    assert speed_up(checksum_logits, crash, row_cost=0.1) > 0.9
    assert caplog.text.count("Speculation failed") == 1


LOOKUPS = {
    "nothing has come before": ([1, 2, 3], []),
    "the longest match wins": ([1, 2, 3, 7, 7, 7, 3, 8, 1, 2, 3], [7, 7, 7, 3]),
    "of equal matches, the latest": ([1, 5, 0, 1, 6, 7, 8, 9, 1], [6, 7, 8, 9]),
    "a short cycle is continued": ([9, 1, 2, 1, 2], [1, 2, 1, 2]),
}


@pytest.mark.parametrize(("tokens", "guesses"), LOOKUPS.values(), ids=list(LOOKUPS))
def test_what_lookup_guesses(tokens, guesses):
    assert NgramProposer(4).propose([make_sequence(0, tokens, 100)], DraftBudget(0, True)) == [
        guesses
    ]
