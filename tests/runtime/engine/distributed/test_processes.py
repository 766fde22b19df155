"""Two ranks as processes: over gloo on the CPU, and over NCCL where there are two GPUs."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.runtime.engine.fakes import make_engine, make_sequence, run
from tests.runtime.engine.reference import TEXTS, check_batched
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.distributed.executor import MultiprocExecutor
from wakeful_runtime.engine.distributed.launch import load_sharded
from wakeful_runtime.engine.runner import ImageEmbeddings, ScheduledTokens
from wakeful_runtime.engine.runners.cpu import CpuModelRunner
from wakeful_runtime.engine.runners.load import load_runner
from wakeful_runtime.tuning import Tuning

pytestmark = pytest.mark.slow

NEEDS_GPUS = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
TOLERANCE = 2e-4


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((0, "native"), id="cpu"),
        pytest.param((0, "torch"), id="torch"),
        pytest.param((2, "native"), id="gpus", marks=[NEEDS_GPUS, pytest.mark.gpu]),
    ],
)
def runners(request, tiny):
    """The sharded one, and one rank with the whole model."""
    folder, environment = tiny("llama", intermediate_size=256), dict(os.environ)
    gpus, kernels = request.param
    settings = RuntimeSettings(model=str(folder), gpus=gpus)
    whole = load_runner(folder, RuntimeSettings(model=str(folder)), threads=1)
    whole.allocate(64)
    os.environ["WAKEFUL_KERNELS"] = kernels
    executor = MultiprocExecutor(2, Limits(), lambda _: None)
    try:
        sharded = load_sharded(executor, folder, settings, Tuning(), threads=2)
        assert (sharded.free_device_bytes() is None) == (not gpus)
        sharded.allocate(64)
        yield sharded, whole
    finally:
        executor.close()
        os.environ.clear()
        os.environ.update(environment)


def test_logits_equal_one_ranks_over_prompts_decoding_and_batches(runners):
    sharded, whole = runners

    def logits(text):
        return whole.forward([ScheduledTokens(0, text, 0, [range(64)], len(text))]).copy()

    check_batched(sharded, logits, TOLERANCE)


def test_each_rank_holds_half_of_the_weights_and_of_the_cache(runners):
    sharded, whole = (each.info for each in runners)
    for shard in runners[0].shards:
        assert shard.weight_bytes == pytest.approx(whole.weight_bytes / 2, rel=0.02)
        assert 2 * shard.block_bytes / shard.block_size == whole.block_bytes / whole.block_size
    assert sharded.shards == 2
    assert sharded.weight_bytes == sum(shard.weight_bytes for shard in runners[0].shards)


def test_images_reach_every_rank_and_states_are_whole(runners):
    vectors = np.random.default_rng(0).normal(size=(3, 64)).astype(np.float32)
    images = [ImageEmbeddings(b"", np.arange(3) + first, vectors) for first in (2, 7)]
    first = ScheduledTokens(
        0, TEXTS[0][:8], 0, [[0]], num_logits=1, num_hidden_states=8, images=images
    )
    for scheduled in (first, replace(first, start=8)):
        logits = [np.asarray(each.forward([scheduled])) for each in runners]
        np.testing.assert_allclose(*logits, atol=TOLERANCE)
        np.testing.assert_allclose(*(each.hidden_states() for each in runners), atol=TOLERANCE)


def test_bad_input_fails_without_ending_the_ranks(runners):
    good = ScheduledTokens(0, [5, 6], 0, [[0]], num_logits=1)
    with pytest.raises(ValueError, match="outside the vocabulary"):
        runners[0].forward([replace(good, token_ids=[10**6])])
    logits = [np.asarray(each.forward([good])) for each in runners]
    np.testing.assert_allclose(*logits, atol=TOLERANCE)


def test_tokens_that_stay_on_the_device_reach_every_rank(runners):
    def tokens(runner):
        engine = make_engine(runner, blocks=64)
        sequences = [make_sequence(n, TEXTS[n][:9], 6 + n, SamplingParams()) for n in range(3)]
        return engine.async_scheduling, run(engine, *sequences)[0]

    rank_0 = runners[0]._executor.driver_worker.runner
    (is_async, actual), (_, expected) = map(tokens, runners)
    assert (is_async, actual) == (not isinstance(rank_0, CpuModelRunner), expected)
