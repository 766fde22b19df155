import pytest

from tests.runtime.engine.fakes import (
    FakeRunner,
    Wordless,
    expected_tokens,
    make_engine,
    make_sequence,
    run,
)


def prompt(id_, length):
    return [id_] * length


# Prompt lengths, and the tokens that each sequence has in the first steps.
STEPS = {
    "a prompt alone goes in large chunks": ([70], [{0: 32}, {0: 32}, {0: 6}, {0: 1}]),
    "short prompts share a step": ([5, 6, 7], [{0: 5, 1: 6, 2: 7}, {0: 1, 1: 1, 2: 1}]),
    "a stream goes on beside a long prompt": (
        [4, 70],
        [{0: 4, 1: 28}, {0: 1, 1: 8}, {0: 1, 1: 8}],
    ),
    "a short prompt does not wait for a long one": ([200, 6], [{0: 26, 1: 6}, {0: 8, 1: 1}]),
    "prompts of a like length go in turn": ([70, 60], [{0: 32}, {0: 32}, {0: 6, 1: 26}]),
}


@pytest.mark.parametrize(("lengths", "steps"), STEPS.values(), ids=list(STEPS))
def test_what_a_step_computes(lengths, steps):
    runner = FakeRunner()
    sequences = [make_sequence(id_, prompt(id_, length), 5) for id_, length in enumerate(lengths)]
    run(make_engine(runner), *sequences)
    assert runner.steps[: len(steps)] == steps


def test_a_waiting_request_takes_the_first_free_place():
    runner = FakeRunner()
    sequences = [make_sequence(id_, prompt(id_, 3), new) for id_, new in enumerate([2, 4, 2])]
    run(make_engine(runner, running=2), *sequences)
    assert runner.steps == [{0: 3, 1: 3}, {0: 1, 1: 1}, {1: 1, 2: 3}, {1: 1, 2: 1}]


def test_equal_prompts_that_arrive_together_are_computed_once():
    _, ends = run(make_engine(FakeRunner()), *(make_sequence(id_, [1] * 65, 1) for id_ in range(3)))
    assert [ends[id_].cached_tokens for id_ in range(3)] == [0, 64, 64]


@pytest.mark.parametrize("is_batched", [True, False])
def test_a_full_cache_preempts_the_youngest_and_changes_no_output(is_batched):
    engine = make_engine(FakeRunner(is_batched=is_batched), blocks=12)
    sequences = [make_sequence(id_, prompt(id_, 5), 40) for id_ in range(3)]
    tokens, ends = run(engine, *sequences)
    assert engine.scheduler.preemptions > 0
    assert list(ends) == [0, 1, 2]
    assert [tokens[each.id] for each in sequences] == list(map(expected_tokens, sequences))
    assert [end.cached_tokens for end in ends.values()] == [0, 0, 0]


def test_cancelling_frees_the_running_and_the_waiting():
    runner = FakeRunner()
    engine = make_engine(runner, running=1)
    for id_ in range(2):
        engine.add(make_sequence(id_, prompt(id_, 9), 100), Wordless())
    engine.step()
    for id_ in (1, 0, 0):
        engine.cancel(id_)
    assert (engine.has_work, engine.block_pool.used_count, runner.contexts) == (False, 0, {})
