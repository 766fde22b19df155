from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.engine.async_fakes import FakeAsyncRunner
from tests.runtime.engine.fakes import (
    BLOCK_SIZE,
    GREEDY,
    Client,
    FakeRunner,
    Wordless,
    cache_groups,
    checksum_logits,
    expected_tokens,
    make_engine,
    make_sequence,
    run,
)
from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.kv_cache.manager import blocks_needed
from wakeful_runtime.engine.outputs import PromptLogprobsCollector
from wakeful_runtime.engine.spec_decode.draft_model import DraftModelProposer
from wakeful_runtime.engine.spec_decode.ngram import NgramProposer

PREFIXES = [[], [1] * 13, [1] * 8 + [2] * 9, [1, 2, 3] * 6, [1] * 8 + [2] * 9 + [3, 1] * 12]
# A prompt's prefix and rest, new tokens, sampling, steps until the next arrival, whom to cancel.
ARRIVALS = st.tuples(
    st.sampled_from(PREFIXES),
    st.lists(st.integers(0, 2), min_size=1, max_size=6),
    st.integers(1, 16),
    st.sampled_from([GREEDY, SamplingParams(), SamplingParams(top_p=0.6)]),
    st.integers(0, 6),
    st.none() | st.integers(0, 7),
)
WINDOWS = st.lists(st.none() | st.integers(2, 14), min_size=1, max_size=4)


def often_right(context):
    return checksum_logits(context if sum(context) % 4 else [0])


class DraftRunner(FakeRunner):
    """Also checks its context, since a draft model's mistakes change no output."""

    sequences = ()

    def forward(self, batch):
        logits = super().forward(batch)
        for each in batch:
            id_ = each.sequence_id
            if any(map(int.__ne__, self.contexts[id_], self.sequences[id_].token_ids)):
                self.wrong_reads.append(id_)
        return logits


def check_accounts(engine):
    ref_counts, written = Counter(), []
    for sequence in engine.scheduler.running:
        computed = sequence.blocks.num_computed_tokens // BLOCK_SIZE
        # After a failed step a sequence has no tables until it is scheduled again.
        for group, table in zip(engine.info.cache_groups, sequence.blocks.tables, strict=False):
            first_seen = computed * BLOCK_SIZE + 1 - (group.sliding_window or 10**6)
            ref_counts.update(table[max(first_seen, 0) // BLOCK_SIZE :])
            written += table[computed:]
    assert engine.block_pool.used_count == len(ref_counts)
    assert all(0 <= block < engine.block_pool.block_count for block in ref_counts)
    assert all(ref_counts[block] == 1 for block in written)
    assert not any(sequence.blocks.tables for sequence in engine.scheduler.waiting)


def check_state_accounts(engine):
    """Between steps a sequence holds its own slot, and at most a checkpoint to read."""
    states = [sequence.blocks.state for sequence in engine.scheduler.running]
    held = {slot for state in states for slot in (state.own, state.current)} - {None}
    assert engine.state_pool.used_count == len(held)
    assert all(0 <= slot < engine.state_pool.block_count for slot in held)
    assert not any(state.pending for state in states)


class Flaky:
    """Some steps with several sequences fail, after all their writes."""

    def forward(self, batch):
        logits = super().forward(batch)
        if len(batch) > 1 and len(self.steps) % 3 == 0:
            raise RuntimeError("a kernel failed")
        return logits


def check_traffic(mode, arrivals, spare_blocks, running, windows=(None,), chunks=(9, 3), states=0):
    """The pool has only `spare_blocks` more than the longest sequence needs by itself."""
    groups, sequences, cancelled, collectors = cache_groups(*windows), [], set(), {}
    longest = max(len(prefix + rest) + new_tokens for prefix, rest, new_tokens, *_ in arrivals)
    blocks = blocks_needed(longest, BLOCK_SIZE, groups, chunks[0]) + spare_blocks
    info = {"cache_groups": groups, "state_bytes": int(states > 0)}
    mode, *traits = mode.split(", ")
    runner_class = FakeAsyncRunner if "async" in traits else FakeRunner
    if "failing" in traits:
        runner_class = type("FlakyRunner", (Flaky, runner_class), {})
    runner = runner_class(is_batched=mode != "unbatched", **info)
    draft_runner = DraftRunner(often_right, **info)
    draft_runner.sequences = sequences
    draft = DraftModelProposer(
        draft_runner, block_count=blocks, state_count=states, max_draft_tokens=5, vocab_size=12
    )
    proposer = {"ngram": NgramProposer(6), "draft model": draft}.get(mode)
    engine = make_engine(
        runner,
        blocks=blocks,
        state_count=states,
        running=running,
        chunks=chunks,
        proposer=proposer,
        clock=lambda: len(runner.steps),
    )

    def step(count):
        for _ in range(count):
            if not engine.has_work:
                return
            engine.step()
            assert engine.last_step or "async" in traits
            check_accounts(engine)
            check_state_accounts(engine)

    for id_, (prefix, rest, new_tokens, sampling, steps, victim) in enumerate(arrivals):
        sequences.append(sequence := make_sequence(id_, prefix + rest, new_tokens, sampling))
        if mode == "resumed":
            sequence.forced_token_ids.extend(expected_tokens(sequence)[:-1])
        if mode == "prompt logprobs" and id_ % 2:
            sequence.collector = collectors[id_] = PromptLogprobsCollector(0)
        engine.add(sequence, Wordless())
        step(steps)
        if victim is not None and victim <= id_:
            engine.cancel(victim)
            cancelled.add(victim)
    step(2000)

    assert runner.wrong_reads == draft_runner.wrong_reads == []
    for sequence in sequences:
        expected = expected_tokens(sequence)
        length = sequence.num_output_tokens if sequence.id in cancelled else len(expected)
        assert sequence.token_ids[sequence.num_prompt_tokens :] == expected[:length]
    for id_ in collectors.keys() - cancelled:
        assert collectors[id_].position == sequences[id_].num_prompt_tokens
    assert engine.state_pool.used_count == 0
    assert not (states and draft.kv_cache.states.pool.used_count)
    assert engine.block_pool.used_count == draft.kv_cache.pool.used_count == 0
    assert runner.contexts == {}
    assert engine._proposer is proposer


SEEDED = settings(max_examples=50, derandomize=True, deadline=None, database=None)
TRAFFIC = st.lists(ARRIVALS, min_size=1, max_size=8), st.integers(0, 12), st.integers(1, 5)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["batched", "batched, async", "unbatched", "ngram", "draft model"])
@SEEDED
@given(*TRAFFIC)
def test_no_traffic_leaks_a_block_or_changes_an_output(mode, arrivals, spare_blocks, running):
    check_traffic(mode, arrivals, spare_blocks, running)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["batched", "batched, async", "ngram", "draft model", "resumed"])
@SEEDED
@given(*TRAFFIC, WINDOWS, st.sampled_from([(9, 3), (1, 1), (6, 6), (32, 8)]))
def test_every_sliding_window_holds_its_tokens(mode, arrivals, spare, running, windows, chunks):
    check_traffic(mode, arrivals, spare * len(windows), running, windows, chunks)


DISTURBANCES = ["batched", "ngram", "draft model", "resumed", "prompt logprobs"]
DISTURBANCES += [
    "batched, failing",
    "draft model, failing",
    "prompt logprobs, async, failing",
    "draft model, async",
    "resumed, async",
]
HYBRIDS = st.sampled_from([(), (None,), (None,), (None, 6), (9,)])


@pytest.mark.slow
@pytest.mark.parametrize("mode", DISTURBANCES)
@SEEDED
@given(*TRAFFIC, HYBRIDS, st.sampled_from([(9, 3), (1, 1), (32, 8)]), st.integers(1, 24))
def test_recurrent_state_follows_its_tokens(
    mode, arrivals, spare, running, windows, chunks, states
):
    check_traffic(mode, arrivals, spare * len(windows), running, windows, chunks, states)


def crash(logits):
    raise RuntimeError("a kernel failed")


FAULTS = {
    "the runner raises": crash,
    "one logit is NaN": lambda logits: np.where(np.arange(len(logits)) == 3, np.nan, logits),
    "the logits overflow": lambda logits: np.full_like(logits, np.inf),
}


RUNNERS = {"batched": {}, "unbatched": {"is_batched": False}, "recurrent": {"state_bytes": 1}}


@pytest.mark.parametrize("info", RUNNERS.values(), ids=list(RUNNERS))
@pytest.mark.parametrize("fault", FAULTS.values(), ids=list(FAULTS))
def test_a_request_that_fails_fails_alone(fault, info):
    def logits(context):
        is_faulty = context[0] == 1 and len(context) == 6
        return fault(checksum_logits(context)) if is_faulty else checksum_logits(context)

    engine = make_engine(FakeRunner(logits, **info), state_count=8 * info.get("state_bytes", 0))
    sequences = [make_sequence(id_, [id_] * 3, 10, SamplingParams()) for id_ in range(3)]
    tokens, ends = run(engine, *sequences)
    assert ends[1].problem.code == ErrorCode.INTERNAL
    assert tokens[1] == expected_tokens(sequences[1])[:3]
    assert [tokens[0], tokens[2]] == [expected_tokens(sequences[0]), expected_tokens(sequences[2])]
    assert engine.block_pool.used_count == 0


@pytest.mark.parametrize("is_constrained", [False, True])
def test_a_fault_in_detokenizing_one_output_touches_no_other(is_constrained):
    class BrokenOutputProcessor(Wordless):
        def push(self, token, *, is_at_limit):
            raise ValueError("cannot decode")

    BrokenOutputProcessor.is_constrained = is_constrained
    client = Client(make_engine(FakeRunner()))
    client.add(make_sequence(0, [0], 5), BrokenOutputProcessor())
    client.add(healthy := make_sequence(1, [1], 5))
    client.step()
    assert client.ends[0].problem.code == ErrorCode.INTERNAL
    assert client.token_ids()[1] == expected_tokens(healthy)


def test_a_fault_in_sampling_one_row_touches_no_other():
    unchecked = SamplingParams.model_construct(top_k=2.5)
    healthy = make_sequence(1, [1], 5, SamplingParams())
    tokens, ends = run(make_engine(FakeRunner()), make_sequence(0, [0], 5, unchecked), healthy)
    assert ends[0].problem.code == ErrorCode.INTERNAL
    assert tokens[1] == expected_tokens(healthy)


def test_a_requests_time_is_split_into_queue_prefill_and_decode():
    runner = FakeRunner()
    engine = make_engine(runner, running=1, clock=lambda: len(runner.steps))
    sequences = make_sequence(0, [1], 5), make_sequence(1, [2] * 40, 4)
    _, ends = run(engine, *sequences, clock=lambda: len(runner.steps))
    assert (ends[1].queue_s, ends[1].prefill_s, ends[1].decode_s) == (5, 2, 3)
