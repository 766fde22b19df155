"""The runner checks every slot that it reads, so a block in the wrong place fails a test."""

import os
import random
import threading
from functools import partial

import pytest

from tests.runtime.engine.async_fakes import FakeAsyncRunner
from tests.runtime.engine.fakes import (
    BLOCK_SIZE,
    VOCAB_SIZE,
    Client,
    FakeRunner,
    cache_groups,
    expected_tokens,
    make_sequence,
    run,
)
from tests.runtime.engine.kv_cache.persistent.replicas import Replicas, new_folder, settle
from wakeful_runtime.engine.kv_cache.persistent import cache
from wakeful_runtime.engine.kv_cache.persistent.files import RunFiles
from wakeful_runtime.engine.scheduler import ScheduledSequence

MODELS = {
    "full attention": {},
    "sliding windows": {"cache_groups": cache_groups(None, 10, 24)},
    "only a window": {"cache_groups": cache_groups(10)},
    "recurrent": {"state_bytes": 8},
    "recurrent with a window": {"cache_groups": cache_groups(None, 10), "state_bytes": 8},
    "only recurrent": {"cache_groups": (), "state_bytes": 8},
}


def text(length, seed=0):
    return random.Random(seed).choices(range(VOCAB_SIZE), k=length)


PROMPT = text(203)
FULL_BLOCKS = 200


def replicas_of(tmp_path, model="full attention", runner=FakeRunner, **bounds):
    return Replicas(new_folder(tmp_path, **bounds), partial(runner, **MODELS[model]))


def answer(engine, prompt=PROMPT, new_tokens=6, **fields):
    """Returns how many tokens were cached, once the answer is known to be right and is saved."""
    sequence = make_sequence(0, prompt, new_tokens, **fields)
    tokens, ends = run(engine, sequence)
    assert tokens[0] == expected_tokens(sequence)
    settle(engine)
    assert engine.block_pool.used_count == engine.state_pool.used_count == 0
    return ends[0].cached_tokens


def counts(engine):
    return engine.scheduler.persistent.counts


@pytest.mark.parametrize("model", MODELS)
def test_a_later_replica_has_the_hits_of_one_that_never_slept(tmp_path, model):
    replicas = replicas_of(tmp_path, model)
    awake, first = replicas.start(key="apart"), make_sequence(0, PROMPT, 30)
    assert answer(replicas.start(), new_tokens=30) == answer(awake, new_tokens=30) == 0
    next_turn = PROMPT + expected_tokens(first) + text(9, seed=1)
    for prompt in PROMPT, next_turn:
        later = replicas.start()
        assert answer(later, prompt) == answer(awake, prompt) >= len(prompt) - 16
        assert later.scheduler.restored_tokens >= len(prompt) - 16


@pytest.mark.parametrize("model", MODELS)
def test_replicas_learn_a_system_prompt_that_each_has_seen_once(tmp_path, model):
    replicas = replicas_of(tmp_path, model)
    cached = [answer(replicas.start(), PROMPT[:120] + text(90, seed)) for seed in (1, 2, 3)]
    # With no full attention, nothing on the disk shows where two prompts part.
    assert cached[2] == (0 if model.startswith("only") else 120)


def test_what_is_on_the_disk_is_not_written_again(tmp_path):
    replicas = replicas_of(tmp_path)
    answer(first := replicas.start())
    size = replicas.folder.used_bytes
    answer(second := replicas.start())
    assert counts(first)["written_bytes"] == (len(PROMPT) + 5) // BLOCK_SIZE * BLOCK_SIZE * 16
    assert counts(second)["written_bytes"] == 0
    assert size == replicas.folder.used_bytes == sum(f.stat().st_size for f in replicas.files)
    assert {each.stat().st_mode & 0o777 for each in replicas.files} == {0o600}


@pytest.mark.parametrize("model", MODELS)
def test_what_memory_has_evicted_comes_back(tmp_path, model):
    engine = replicas_of(tmp_path, model).start(
        blocks=20 if model == "only a window" else 100, states=4
    )
    for seed in range(4):
        assert answer(engine, text(203, seed)) == 0
    assert answer(engine, text(203, 0)) >= 192
    assert engine.scheduler.restored_tokens >= 150


@pytest.mark.parametrize("model", MODELS)
def test_a_stream_resumes_from_what_a_killed_replica_had_saved(tmp_path, model):
    replicas = replicas_of(tmp_path, model)
    client = Client(killed := replicas.start())
    client.add(sequence := make_sequence(0, PROMPT, 500))
    while sequence.num_output_tokens < 70:
        client.step(1)
        settle(killed)
    assert answer(replicas.start(), sequence.token_ids) == 256


@pytest.mark.parametrize(
    ("key", "fields"),
    [("other", {}), ("model", {"cache_salt": "acme"}), ("model", {"adapter": "3f2a"})],
    ids=["weights", "tenant", "adapter"],
)
def test_nothing_is_shared_across(tmp_path, key, fields):
    replicas = replicas_of(tmp_path)
    answer(replicas.start())
    assert answer(replicas.start(key=key), **fields) == 0
    assert answer(replicas.start(key=key), **fields) == FULL_BLOCKS


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "a bit of a block": lambda path, _: flip(path, -100),
    "a bit of a hash": lambda path, _: flip(path, 50),
    "half written": lambda path, _: os.truncate(path, path.stat().st_size // 2),
    "empty": lambda path, _: os.truncate(path, 0),
    "zeroed": lambda path, _: path.write_bytes(bytes(path.stat().st_size)),
    "another file": lambda path, other: path.write_bytes(other.read_bytes()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_a_miss_and_is_replaced(tmp_path, caplog, damage):
    replicas = replicas_of(tmp_path)
    answer(replicas.start(chunks=(512, 512)))
    first, second, *_ = replicas.files
    DAMAGE[damage](second, first)
    assert 16 * BLOCK_SIZE <= answer(engine := replicas.start()) <= FULL_BLOCKS - 16 * BLOCK_SIZE
    assert counts(engine)["damaged_files"] == 1
    assert f"Removing {second}" in caplog.text
    assert answer(replicas.start()) == FULL_BLOCKS


def test_an_expired_prefix_is_a_miss_and_a_used_one_stays(tmp_path):
    replicas = replicas_of(tmp_path, ttl_s=100)

    def age(seconds):
        for path in replicas.files:
            os.utime(path, (then := path.stat().st_mtime - seconds, then))

    answer(replicas.start())
    for _ in range(2):
        age(60)
        assert answer(replicas.start()) == FULL_BLOCKS
    age(101)
    assert answer(replicas.start()) == 0


def test_a_full_cache_keeps_the_latest_prompt_and_the_beginnings(tmp_path):
    replicas = replicas_of(tmp_path, max_bytes=8000)
    for seed in range(3):
        answer(replicas.start(chunks=(512, 512)), text(203, seed))
        assert sum(each.stat().st_size for each in replicas.files) <= 8000
    kept = [cached_now(replicas, text(203, seed)) for seed in range(3)]
    assert kept[0] == 0 < kept[1] < kept[2] == FULL_BLOCKS


def cached_now(replicas, prompt):
    """Reads without saving, which would evict."""
    client = Client(engine := replicas.start(chunks=(1, 1)))
    client.add(sequence := make_sequence(0, prompt, 1))
    while not engine.last_step:
        engine.scheduler.persistent.save_progress = lambda: None
        client.step(1)
    return sequence.num_cached_tokens


def test_a_disk_that_fails_costs_only_the_hit(tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise OSError(5, "Input/output error")

    replicas = replicas_of(tmp_path)
    answer(replicas.start())
    monkeypatch.setattr(RunFiles, "read", fail)
    monkeypatch.setattr(RunFiles, "write", fail)
    assert answer(engine := replicas.start(), PROMPT + text(40)) == 0
    assert counts(engine)["dropped_saves"] > 0
    assert "Input/output error" in caplog.text


@pytest.fixture
def hanging(monkeypatch):
    """Makes a method of the files wait, after its work, until the event is set."""
    is_over = threading.Event()

    def hang(name):
        method = getattr(RunFiles, name)
        monkeypatch.setattr(RunFiles, name, lambda *args: (method(*args), is_over.wait())[0])
        return is_over

    yield hang
    is_over.set()


def test_a_slow_load_stalls_no_other_stream_and_is_given_up(tmp_path, hanging):
    replicas = replicas_of(tmp_path)
    answer(replicas.start())
    is_over, now = hanging("read"), [0.0]
    client = Client(engine := replicas.start())
    engine.scheduler.persistent._clock = lambda: now[0]
    client.add(slow := make_sequence(0, PROMPT, 40))
    client.add(quick := make_sequence(1, text(5), 30))
    while 1 not in client.ends:
        client.step(1)
    assert slow.num_output_tokens == 0
    now[0] += 60
    client.step(20)
    is_over.set()  # What was read must not land in blocks that are now in use.
    client.step()
    assert client.token_ids() == {each.id: expected_tokens(each) for each in (slow, quick)}


def test_a_sequence_of_a_failed_step_is_not_retried_while_its_blocks_are_loaded(tmp_path, hanging):
    replicas = replicas_of(tmp_path, "recurrent")
    answer(replicas.start())
    is_over = hanging("read")
    client = Client(engine := replicas.start())
    engine.scheduler.persistent._clock = lambda: 0
    client.add(sequence := make_sequence(0, PROMPT, 6))
    engine.scheduler.remove(sequence)
    engine.scheduler.retry_alone([ScheduledSequence(sequence, len(PROMPT))])
    client.step(3)
    assert sequence.blocks.num_computed_tokens == 0
    is_over.set()
    client.step()
    assert client.token_ids() == {0: expected_tokens(sequence)}


def test_a_hanging_save_gives_its_memory_up(tmp_path, hanging, monkeypatch):
    monkeypatch.setattr(cache, "_SAVE_PATIENCE_S", 0)
    replicas, is_over = replicas_of(tmp_path), hanging("write")
    engine = replicas.start(blocks=60)
    sequences = [make_sequence(seed, text(203, seed), 20) for seed in range(3)]
    tokens, _ = run(engine, *sequences)
    assert tokens == {each.id: expected_tokens(each) for each in sequences}
    assert counts(engine)["dropped_saves"] > 0
    is_over.set()
    settle(engine)
    # A save that was given up has stored none of the blocks that were overwritten meanwhile.
    for seed in range(3):
        answer(replicas.start(), text(203, seed))


@pytest.mark.parametrize("runner", [FakeRunner, FakeAsyncRunner])
@pytest.mark.parametrize("model", MODELS)
def test_cramped_replicas_with_cancellations_and_lost_files_answer_rightly(tmp_path, model, runner):
    chance, replicas = random.Random(1), replicas_of(tmp_path, model, runner, max_bytes=60_000)
    restored = 0
    for _ in range(3):
        client = Client(engine := replicas.start(blocks=130, states=8, running=4))
        sequences = []
        for id_ in range(12):
            prompt = text(150, chance.randrange(3))[: chance.choice([30, 100, 150])]
            prompt += text(chance.randrange(20), chance.randrange(2))
            client.add(sequence := make_sequence(id_, prompt, chance.randrange(1, 40)))
            client.step(chance.randrange(6))
            engine.cancel(id_) if chance.random() < 0.2 else sequences.append(sequence)
        client.step()
        settle(engine)
        assert engine.block_pool.used_count == engine.state_pool.used_count == 0
        for sequence in sequences:
            assert client.token_ids()[sequence.id] == expected_tokens(sequence)
        restored += engine.scheduler.restored_tokens
        flip(chance.choice(replicas.files), -1)
        chance.choice(replicas.files).unlink()
    assert restored > 0
    assert not any(each.wrong_reads for each in replicas.runners)
