"""Which requests hit the prefix cache, through the whole engine."""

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
from wakeful_runtime.engine.runner import ImageEmbeddings

HYBRID = cache_groups(9, 9, 9, None)
MODELS = {
    "hybrid": HYBRID,
    "all sliding": cache_groups(9),
    "two windows": cache_groups(5, None, 14),
}


def image(digest, first=9):
    return {"images": (ImageEmbeddings(digest, np.arange(first, first + 4), np.empty((4, 0))),)}


# What two sequences of 17 equal tokens have beside them, and how many tokens they share.
SHARING = {
    "one adapter": ({"adapter": "a"}, {"adapter": "a"}, 16),
    "an adapter and none": ({"adapter": "a"}, {}, 0),
    "two adapters": ({"adapter": "a"}, {"adapter": "b"}, 0),
    "two scales": ({"adapter": "a"}, {"adapter": "a", "adapter_scale": 0.5}, 0),
    "one salt": ({"cache_salt": "a"}, {"cache_salt": "a"}, 16),
    "two salts": ({"cache_salt": "a"}, {"cache_salt": "b"}, 0),
    "a salt and none": ({"cache_salt": "None"}, {}, 0),
    "a salt and an adapter of that name": ({"cache_salt": "a"}, {"adapter": "a"}, 0),
    "one image": (image(b"cat"), image(b"cat"), 16),
    "two images": (image(b"cat"), image(b"dog"), 8),
    "an image and none": (image(b"cat"), {}, 8),
    "an image cut in two places": (image(b"cat", -1), image(b"cat", -2), 0),
}


@pytest.mark.parametrize(("first", "second", "shared"), SHARING.values(), ids=list(SHARING))
def test_what_the_cache_shares(first, second, shared):
    engine = make_engine(runner := FakeRunner())
    run(engine, make_sequence(0, [1] * 17, 1, **first))
    _, ends = run(engine, make_sequence(1, [1] * 17, 1, **second))
    assert ends[1].cached_tokens == shared
    for name in second.keys() - {"cache_salt"}:
        assert getattr(runner.batch[0], name) == second[name]


def text(seed, length):
    return np.random.default_rng(seed).integers(VOCAB_SIZE, size=length).tolist()


def complete(engine, prompt, new_tokens=20):
    """Returns the prompt with its answer, and how many tokens came from the cache."""
    tokens, ends = run(engine, sequence := make_sequence(0, prompt, new_tokens))
    assert tokens[0] == expected_tokens(sequence)
    return sequence.token_ids, ends[0].cached_tokens


@pytest.mark.parametrize("groups", MODELS.values(), ids=list(MODELS))
def test_with_memory_to_spare_any_shared_prefix_hits(groups):
    engine = make_engine(FakeRunner(cache_groups=groups))
    chat, _ = complete(engine, text(0, 100))
    assert complete(engine, chat + text(1, 10))[1] == 116
    assert complete(engine, chat[:41] + text(2, 30))[1] == 40


def crowded_engine():
    """Its idle blocks are at their limit, so each new block evicts one."""
    engine = make_engine(FakeRunner(cache_groups=HYBRID), blocks=300, chunks=(8, 8))
    for seed in range(100, 120):
        complete(engine, text(seed, 20))
    return engine


# How many of the first turn's 101 + 20 tokens the second repeats, and how many then hit.
TURNS = {
    "the whole answer": (121, 120),
    "the prompt, without the answer's reasoning": (101, 100),
    "the prompt, but for its last tokens": (98, 96),
}


@pytest.mark.parametrize(("repeated", "cached"), TURNS.values(), ids=list(TURNS))
def test_a_chats_second_turn_hits_after_a_long_prompt_of_anothers(repeated, cached):
    engine = crowded_engine()
    chat, _ = complete(engine, text(0, 101))
    complete(engine, text(1, 200))  # 220 blocks pass through the cache, which keeps 150.
    assert complete(engine, chat[:repeated] + text(2, 10))[1] == cached


def test_a_full_cache_learns_where_a_system_prompt_ends():
    engine, system = crowded_engine(), text(0, 40)
    hits = [complete(engine, system + text(seed, 60))[1] for seed in range(1, 9)]
    assert hits == [0, 0, *[40] * 6]


def test_equal_prompts_that_arrive_together_share_their_windows():
    engine = make_engine(runner := FakeRunner(cache_groups=HYBRID))
    sequences = [make_sequence(id_, text(0, 97), 9) for id_ in range(3)]
    tokens, ends = run(engine, *sequences)
    assert [ends[id_].cached_tokens for id_ in range(3)] == [0, 96, 96]
    assert (tokens[2], runner.wrong_reads) == (expected_tokens(sequences[2]), [])
