"""A real hybrid, started as a replica starts it, gives one text however its steps are disturbed."""

import itertools

import pytest

from tests.runtime.engine.fakes import make_sequence, run
from tests.runtime.engine.models.harness import LONG_PROMPT
from tests.runtime.engine.models.hybrids import QWEN3_NEXT
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.outputs import PromptLogprobsCollector
from wakeful_runtime.engine.runners.cpu import CpuModelRunner
from wakeful_runtime.engine.startup.loading import load
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.tuning import Tuning

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return QWEN3_NEXT.write(tmp_path_factory.mktemp("hybrid")).folder


def start(folder, tuning=None, **settings):
    store = ModelStore(ModelCache(folder / "cache"), {}, lambda _: None)
    tuning = tuning or Tuning(threads=1, prefill_tokens=24)
    return load(RuntimeSettings(model=str(folder), **settings), store, tuning)


def choices():
    """Three samples of one prompt, as `n: 3` makes them."""
    return [make_sequence(id_, LONG_PROMPT[:70], 40, SamplingParams()) for id_ in range(3)]


def texts(engine, sequences):
    run(engine, *sequences)
    return [each.token_ids for each in sequences]


@pytest.fixture(scope="module")
def undisturbed(folder):
    return [texts(start(folder, Tuning(threads=1)).engine, [each])[0] for each in choices()]


def test_choices_share_their_prompt(folder, undisturbed):
    assert texts(start(folder).engine, sequences := choices()) == undisturbed
    assert all(each.num_cached_tokens > 48 for each in sequences[1:])


def test_a_resumed_stream_and_prompt_logprobs(folder, undisturbed):
    resumed, replayed, scored = sequences = choices()
    resumed.token_ids += undisturbed[0][70:85]
    replayed.forced_token_ids.extend(undisturbed[1][70:85])
    scored.collector = collector = PromptLogprobsCollector(0)
    assert texts(start(folder).engine, sequences) == undisturbed
    assert len(collector.logprobs) == 69


def test_a_batch_that_fails_after_it_has_overwritten_its_state(folder, undisturbed, monkeypatch):
    engine, forward, failures = start(folder).engine, CpuModelRunner.forward, []

    def fail_once(runner, batch):
        logits = forward(runner, batch)
        if len(batch) == 3 and batch[0].start == 85 and not failures:
            failures.append(batch)
            raise RuntimeError("a kernel failed")
        return logits

    monkeypatch.setattr(CpuModelRunner, "forward", fail_once)
    assert texts(engine, choices()) == undisturbed
    assert failures


def test_a_recurrent_draft_model_that_is_the_model_itself_is_always_right(folder, undisturbed):
    engine = start(folder, speculate={"model": str(folder), "tokens": 3}).engine
    # By this clock every step takes as long, so the machine does not decide whether to draft.
    engine._clock = itertools.count().__next__
    assert texts(engine, choices()) == undisturbed
    assert engine.num_accepted_tokens == engine.num_draft_tokens > 0


def test_few_slots_make_a_smaller_batch(folder, undisturbed):
    info = start(folder).engine.info
    budget = 3 * info.state_bytes + 14 * info.block_bytes
    loaded = start(folder, Tuning(threads=1, kv_cache_bytes=budget), max_context=112)
    assert (loaded.info.capacity, loaded.engine.state_pool.block_count) == (2, 3)
    assert loaded.info.model.cache_bytes <= budget
    assert texts(loaded.engine, choices()) == undisturbed
