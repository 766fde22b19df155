"""Time is simulated: a step costs 1, and each further token in it a given part of that."""

import numpy as np
import pytest

from tests.runtime.engine.fakes import (
    GREEDY,
    VOCAB_SIZE,
    FakeRunner,
    cache_groups,
    checksum_logits,
    expected_tokens,
    make_engine,
    make_sequence,
    run,
)
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.spec_decode.draft_model import DraftModelProposer
from wakeful_runtime.engine.spec_decode.ngram import NgramProposer
from wakeful_runtime.engine.spec_decode.proposer import DraftBudget

PROMPT = np.random.default_rng(0).integers(VOCAB_SIZE, size=40).tolist()


def copying(context):
    return 30 * np.eye(VOCAB_SIZE, dtype=np.float32)[context[-len(PROMPT)]]


def unrelated(context):
    return checksum_logits([1, *context])


def speed_up(logits, draft_logits, *, token_cost, sampling=GREEDY, prompt=PROMPT, answer=300):
    """How much sooner the same answer comes with speculation than without."""
    target, draft = FakeRunner(logits), FakeRunner(draft_logits)

    def clock():
        return sum(
            weight * (1 + token_cost * (sum(step.values()) - 1))
            for weight, runner in ((1, target), (0.2, draft))
            for step in runner.steps
        )

    proposer = NgramProposer(8)
    if draft_logits:
        proposer = DraftModelProposer(
            draft, block_count=1000, max_draft_tokens=4, vocab_size=VOCAB_SIZE
        )
    baseline, _ = run(make_engine(target), make_sequence(0, prompt, answer, sampling))
    baseline_time = clock()
    engine = make_engine(target, proposer=proposer, clock=clock)
    speculated, _ = run(engine, make_sequence(0, prompt, answer, sampling))
    assert speculated == baseline
    return baseline_time / (clock() - baseline_time)


CASES = {
    "lookup pays on a text that repeats": (copying, None, 0.1, GREEDY, 2.5),
    "lookup pauses on other text": (checksum_logits, None, 0.1, GREEDY, 0.95),
    "lookup pauses where tokens are costly": (copying, None, 1.2, GREEDY, 0.95),
    "a good draft pays": (checksum_logits, checksum_logits, 0.1, GREEDY, 1.7),
    "a good draft pays when sampling": (
        checksum_logits,
        checksum_logits,
        0.1,
        SamplingParams(),
        1.7,
    ),
    "a bad draft pauses": (checksum_logits, unrelated, 0.1, GREEDY, 0.95),
}


@pytest.mark.parametrize(
    ("logits", "draft", "token_cost", "sampling", "least"), CASES.values(), ids=list(CASES)
)
def test_speculation_gains_or_pauses(logits, draft, token_cost, sampling, least):
    assert speed_up(logits, draft, token_cost=token_cost, sampling=sampling) >= least


def test_a_draft_model_prefills_a_long_prompt_only_for_an_answer_that_can_repay_it():
    good_draft = {"logits": checksum_logits, "draft_logits": checksum_logits, "token_cost": 0.15}
    assert speed_up(**good_draft, prompt=PROMPT * 6, answer=300) > 1.4
    assert speed_up(**good_draft, prompt=PROMPT * 6, answer=10) == pytest.approx(1)


def test_a_draft_that_fails_costs_no_request(caplog):
    def crash(context):
        raise RuntimeError("a kernel failed")

    assert speed_up(checksum_logits, crash, token_cost=0.1) > 0.9
    assert caplog.text.count("Speculation failed") == 1


LOOKUPS = {
    "nothing has come before": ([1, 2, 3], []),
    "the longest match wins": ([1, 2, 3, 7, 7, 7, 3, 8, 1, 2, 3], [7, 7, 7, 3]),
    "of equal matches, the latest": ([1, 5, 0, 1, 6, 7, 8, 9, 1], [6, 7, 8, 9]),
    "a short cycle is continued": ([9, 1, 2, 1, 2], [1, 2, 1, 2]),
}


@pytest.mark.parametrize(("tokens", "draft"), LOOKUPS.values(), ids=list(LOOKUPS))
def test_what_prompt_lookup_proposes(tokens, draft):
    assert NgramProposer(4).propose([make_sequence(0, tokens, 100)], DraftBudget(0, True)) == [
        draft
    ]


def draft_after(proposer, sequence):
    """The draft, and how many calls it took the draft model to catch up first."""
    for calls in range(10):
        if draft := proposer.propose([sequence], DraftBudget(0.01, may_prefill=True))[0]:
            return draft, calls
    return [], None


def test_a_sliding_draft_model_prefills_a_prompt_longer_than_its_cache():
    runner = FakeRunner(cache_groups=cache_groups(9, 9))
    proposer = DraftModelProposer(runner, block_count=140, max_draft_tokens=4, vocab_size=12)
    sequence = make_sequence(0, PROMPT * 20, 300)
    expected = expected_tokens(make_sequence(0, PROMPT * 20, 4))
    assert (draft_after(proposer, sequence), runner.wrong_reads) == ((expected, 4), [])


def test_a_draft_model_shares_a_prefix_only_under_one_cache_salt():
    proposer = DraftModelProposer(FakeRunner(), block_count=99, max_draft_tokens=1, vocab_size=12)
    sequences = [make_sequence(n, PROMPT, 99, cache_salt=salt) for n, salt in enumerate("aab")]
    assert [draft_after(proposer, each)[1] for each in sequences] == [1, 0, 1]
