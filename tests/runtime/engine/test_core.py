from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.engine.fakes import (
    BLOCK_SIZE,
    GREEDY,
    FakeRunner,
    Wordless,
    checksum_logits,
    expected_tokens,
    make_engine,
    make_sequence,
    run,
)
from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.kv_cache.manager import KVCacheManager
from wakeful_runtime.engine.spec_decode.draft_model import DraftModelProposer
from wakeful_runtime.engine.spec_decode.ngram import NgramProposer

STEMS = [[], [1] * 13, [1] * 8 + [2] * 9, [1, 2, 3] * 6]
ARRIVALS = st.tuples(
    st.sampled_from(STEMS),
    st.lists(st.integers(0, 2), min_size=1, max_size=6),
    st.integers(1, 16),
    st.sampled_from([GREEDY, SamplingParams(), SamplingParams(top_p=0.6)]),
    st.integers(0, 6),
    st.none() | st.integers(0, 7),
)
LONGEST_BLOCKS = -(-(18 + 6 + 16) // BLOCK_SIZE)


def often_right(context):
    return checksum_logits(context if sum(context) % 4 else [0])


def check_accounts(engine):
    tables = [sequence.table for sequence in engine.scheduler.running]
    users = Counter(block for table in tables for block in table.blocks)
    assert engine.block_pool.used_count == len(users)
    assert all(0 <= block < engine.block_pool.block_count for block in users)
    assert not any(sequence.table.blocks for sequence in engine.scheduler.waiting)
    for table in tables:
        still_written = table.blocks[table.computed // BLOCK_SIZE :]
        assert all(users[block] == 1 for block in still_written)


@pytest.mark.parametrize("mode", ["batched", "plain", "lookup", "draft"])
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(ARRIVALS, min_size=1, max_size=8), st.integers(0, 12), st.integers(1, 5))
def test_no_traffic_leaks_a_block_or_changes_an_answer(mode, arrivals, spare_blocks, running):
    blocks = LONGEST_BLOCKS + spare_blocks
    runner = FakeRunner(is_batched=mode != "plain")
    draft_cache = KVCacheManager(blocks, BLOCK_SIZE)
    guessers = {
        "lookup": NgramProposer(4),
        "draft": DraftModelProposer(
            FakeRunner(often_right), draft_cache, max_draft_tokens=3, vocab_size=12
        ),
    }
    engine = make_engine(
        runner,
        blocks=blocks,
        running=running,
        chunking=(9, 3),
        proposer=guessers.get(mode),
        clock=lambda: len(runner.steps),
    )
    sequences, cancelled = [], set()
    for id_, (stem, tail, new_tokens, sampling, steps, victim) in enumerate(arrivals):
        sequences.append(make_sequence(id_, stem + tail, new_tokens, sampling))
        engine.add(sequences[-1], Wordless())
        for _ in range(steps):
            if engine.has_work:
                engine.step()
                check_accounts(engine)
        if victim is not None and victim <= id_:
            engine.cancel(victim)
            cancelled.add(victim)
    while engine.has_work:
        engine.step()
        check_accounts(engine)

    for sequence in sequences:
        expected = expected_tokens(sequence)
        length = sequence.num_output_tokens if sequence.id in cancelled else len(expected)
        assert sequence.token_ids[sequence.num_prompt_tokens :] == expected[:length]
    assert (engine.block_pool.used_count, draft_cache.used_count, runner.known) == (0, 0, {})


def crash(logits):
    raise RuntimeError("a kernel failed")


FAULTS = {
    "the runner raises": crash,
    "one logit is NaN": lambda logits: np.where(np.arange(len(logits)) == 3, np.nan, logits),
    "the logits overflow": lambda logits: np.full_like(logits, np.inf),
}


@pytest.mark.parametrize("is_batched", [True, False])
@pytest.mark.parametrize("fault", FAULTS.values(), ids=list(FAULTS))
def test_a_request_that_fails_fails_alone(fault, is_batched):
    def logits(context):
        is_cursed = context[0] == 1 and len(context) == 6
        return fault(checksum_logits(context)) if is_cursed else checksum_logits(context)

    engine = make_engine(FakeRunner(logits, is_batched=is_batched))
    sequences = [make_sequence(id_, [id_] * 3, 10, SamplingParams()) for id_ in range(3)]
    tokens, ends = run(engine, *sequences)
    assert ends[1].problem.code == ErrorCode.INTERNAL
    assert tokens[1] == expected_tokens(sequences[1])[:3]
    assert [tokens[0], tokens[2]] == [expected_tokens(sequences[0]), expected_tokens(sequences[2])]
    assert engine.block_pool.used_count == 0


def test_a_fault_in_one_answers_text_touches_no_other():
    class Unspeakable:
        def push(self, token, *, is_at_limit):
            raise ValueError("cannot decode")

    engine = make_engine(FakeRunner())
    engine.add(make_sequence(0, [0], 5), Unspeakable())
    tokens, ends = run(engine, healthy := make_sequence(1, [1], 5))
    assert ends[0].problem.code == ErrorCode.INTERNAL
    assert tokens[1] == expected_tokens(healthy)


def test_a_fault_in_one_draw_touches_no_other():
    unchecked = SamplingParams.model_construct(top_k=2.5)
    healthy = make_sequence(1, [1], 5, SamplingParams())
    tokens, ends = run(make_engine(FakeRunner()), make_sequence(0, [0], 5, unchecked), healthy)
    assert ends[0].problem.code == ErrorCode.INTERNAL
    assert tokens[1] == expected_tokens(healthy)


def test_an_answers_time_is_split_into_queue_prefill_and_decode():
    runner = FakeRunner()
    engine = make_engine(runner, running=1, clock=lambda: len(runner.steps))
    _, ends = run(engine, make_sequence(0, [1], 5), make_sequence(1, [2] * 40, 4))
    assert (ends[1].queue_s, ends[1].prefill_s, ends[1].decode_s) == (5, 2, 3)
