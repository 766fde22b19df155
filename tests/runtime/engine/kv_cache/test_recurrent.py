"""Which prefixes of a recurrent model can be resumed. A block has 4 tokens here."""

import numpy as np
import pytest

from tests.runtime.engine.fakes import (
    VOCAB_SIZE,
    FakeRunner,
    cache_groups,
    expected_tokens,
    make_engine,
    make_sequence,
    run,
)
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.spec_decode.ngram import NgramProposer


def text(seed, length):
    return np.random.default_rng(seed).integers(VOCAB_SIZE, size=length).tolist()


class Replica:
    def __init__(self, groups, states=32, **options):
        self.runner = FakeRunner(cache_groups=groups, state_bytes=1)
        self.engine = make_engine(self.runner, state_count=states, **options)
        self._count = 0

    def ask(self, *prompts, new_tokens=2):
        """Sends the prompts together, and returns how many tokens of each were cached."""
        numbered = enumerate(prompts, self._count)
        sequences = [make_sequence(n, each, new_tokens, SamplingParams()) for n, each in numbered]
        self._count += len(prompts)
        tokens, ends = run(self.engine, *sequences)
        assert [tokens[each.id] for each in sequences] == list(map(expected_tokens, sequences))
        self.last_text = sequences[-1].token_ids
        return [ends[each.id].cached_tokens for each in sequences]


@pytest.fixture(params=[cache_groups(None), ()], ids=["hybrid", "no attention"])
def groups(request):
    return request.param


def test_a_next_turn_goes_on_from_the_end_of_the_answer(groups):
    replica = Replica(groups)
    replica.ask(text(0, 41), new_tokens=30)
    assert replica.ask(replica.last_text + text(1, 9)) == [68]


def test_a_next_turn_without_the_reasoning_goes_on_from_near_the_end_of_the_prompt(groups):
    replica, prompt = Replica(groups), text(0, 41)
    replica.ask(prompt, new_tokens=30)
    assert replica.ask(prompt[:-3] + text(1, 20)) == [32]


def test_a_shared_system_prompt_hits_from_the_third_request(groups):
    replica = Replica(groups)
    assert [replica.ask(text(0, 50) + text(n, 30))[0] for n in range(1, 5)] == [0, 0, 48, 48]


def test_requests_that_arrive_together_compute_their_shared_prefix_once(groups):
    replica = Replica(groups)
    assert replica.ask(*(text(0, 50) + text(n, 50) for n in range(1, 4))) == [0, 48, 48]
    assert replica.ask(*[text(5, 65)] * 3) == [0, 64, 64]


def test_a_long_prompt_whose_end_is_edited_is_resumed_part_way(groups):
    replica, document = Replica(groups, chunks=(256, 8)), text(0, 1200)
    replica.ask(document)
    assert replica.engine.state_pool.idle_count == 4
    assert replica.ask(document[:1100] + text(1, 50)) == [1024]


def test_a_checkpoint_is_no_hit_once_its_blocks_are_evicted():
    replica = Replica(cache_groups(None), blocks=12)
    replica.ask(text(0, 41))
    replica.ask(text(1, 41))
    assert replica.ask(text(0, 41)) == [0]


def test_a_long_answer_keeps_reusing_the_same_few_slots(groups):
    replica = Replica(groups, states=1000)
    replica.ask(text(0, 41), new_tokens=200)
    assert len(replica.runner.state_slots) == 4


def test_the_oldest_checkpoints_are_evicted_first(groups):
    replica = Replica(groups, states=8)
    for seed in range(6):
        replica.ask(text(seed, 41))
    assert [replica.ask(text(seed, 41))[0] for seed in (5, 0)] == [40, 0]


def test_checkpoints_give_way_to_running_sequences(groups):
    replica = Replica(groups, states=6)
    for seed in range(3):
        replica.ask(text(seed, 41))
    replica.ask(*(text(seed, 5) for seed in range(10, 16)), new_tokens=20)
    assert max(map(len, replica.runner.steps)) == 6
    assert replica.engine.scheduler.preemptions == 0


def test_a_busy_replica_keeps_a_system_prompt_that_many_share(groups):
    replica = Replica(groups, states=8, running=6)
    replica.ask(*(text(0, 50) + text(n, 20) for n in range(1, 7)), new_tokens=30)
    assert replica.ask(text(0, 50) + text(9, 20)) == [48]


def test_a_preempted_sequence_goes_on_from_a_checkpoint():
    replica = Replica(cache_groups(None), blocks=24)
    replica.ask(text(0, 41), text(1, 41), new_tokens=12)
    assert replica.engine.scheduler.preemptions == 1
    assert sum(step.get(1, 0) for step in replica.runner.steps) < 2 * 41


def test_draft_tokens_take_only_the_slots_that_are_spare(groups):
    def cycle(context):
        return 30 * np.eye(VOCAB_SIZE, dtype=np.float32)[len(context) % 3]

    runner = FakeRunner(cycle, cache_groups=groups, state_bytes=1)
    options = {"proposer": NgramProposer(8), "clock": lambda: len(runner.steps)}
    sequence = make_sequence(0, [0, 1, 2] * 3, 60)
    tokens, _ = run(make_engine(runner, state_count=8, **options), sequence)
    assert tokens[0] == expected_tokens(sequence, cycle)
    assert max(step[0] for step in runner.steps[1:]) == 1 + 3
