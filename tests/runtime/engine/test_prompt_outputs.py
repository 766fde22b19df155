"""Prompt logprobs and pooling see each position once, however the prompt is computed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.engine.fakes import (
    Client,
    FakeRunner,
    checksum_logits,
    expected_tokens,
    make_engine,
    make_sequence,
    run,
)
from wakeful_runtime.engine.outputs import MeanPooler, PromptLogprobsCollector
from wakeful_runtime.engine.spec_decode.ngram import NgramProposer

ARRIVALS = st.tuples(
    st.sampled_from(["plain", "logprobs", "pooled"]),
    st.sampled_from([[1], [1] * 9, [1] * 8 + [2] * 13, [3] * 26]),
    st.integers(0, 14),
    st.integers(0, 3),
)


def rows_of(prompt):
    return np.array([checksum_logits(prompt[: end + 1]) for end in range(len(prompt))])


def logprobs_of(prompt):
    rows = rows_of(prompt)[:-1]
    return rows[np.arange(len(rows)), prompt[1:]] - np.log(np.exp(rows).sum(axis=1))


@pytest.mark.parametrize("is_batched", [True, False])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(ARRIVALS, min_size=1, max_size=6), st.integers(10, 16))
def test_chunks_hits_and_preemption_lose_and_repeat_nothing(is_batched, arrivals, blocks):
    runner, sequences = FakeRunner(is_batched=is_batched), []
    engine = make_engine(
        runner,
        blocks=blocks,
        chunks=(5, 1),
        proposer=NgramProposer(3),
        clock=lambda: len(runner.steps),
    )
    client = Client(engine)
    for id_, (kind, prompt, new_tokens, steps) in enumerate(arrivals):
        collector = {"logprobs": PromptLogprobsCollector(1), "pooled": MeanPooler()}.get(kind)
        sequences.append(make_sequence(id_, prompt, new_tokens, collector=collector))
        client.add(sequences[-1])
        client.step(steps)
    client.step(1000)
    for sequence, (kind, prompt, *_) in zip(sequences, arrivals, strict=True):
        *before, last = client.events[sequence.id]
        if kind == "pooled":
            np.testing.assert_allclose(last.vector, rows_of(prompt).mean(axis=0), atol=1e-5)
            continue
        if kind == "logprobs":
            logprobs = [each.logprobs[0] for each in before.pop(0).logprobs]
            np.testing.assert_allclose(logprobs, logprobs_of(prompt), atol=1e-5)
        assert [token.id for token in before] == expected_tokens(sequence)
    assert engine.block_pool.used_count == 0


def test_a_preempted_prompt_resumes_its_logprobs_where_it_was():
    engine, prompt = make_engine(FakeRunner(), blocks=10, chunks=(5, 1)), [3] * 30
    collector = PromptLogprobsCollector(0)
    run(engine, make_sequence(0, [1], 30), make_sequence(1, prompt, 1, collector=collector))
    assert engine.scheduler.preemptions > 0
    logprobs = [each.logprobs[0] for each in collector.logprobs]
    np.testing.assert_allclose(logprobs, logprobs_of(prompt), atol=1e-5)


@pytest.mark.parametrize("is_batched", [True, False])
def test_prompt_logprobs_take_a_bounded_number_of_logits_in_a_step(is_batched):
    runner = FakeRunner(is_batched=is_batched)
    run(
        make_engine(runner, chunks=(4096, 4096)),
        make_sequence(0, [1] * 300, 0, collector=PromptLogprobsCollector(0)),
    )
    assert runner.steps == [{0: 129}, {0: 129}, {0: 42}]
