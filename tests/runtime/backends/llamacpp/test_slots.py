"""The persistent prefix cache, through the real llama-server's saved slots."""

import asyncio
import os
import random
from contextlib import aclosing

import gguf
import numpy as np
import pytest

from tests.runtime.backends.llamacpp.harness import ask, running
from tests.tiny_gguf import llama_tensors, write_gguf, write_lora
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_runtime.model_store.cache import ModelCache

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("llama_server")]

PERSIST = {"owner": "chat", "max_bytes": 2**26, "ttl_s": 3600}


def text(seed, length=200):
    return "".join(random.Random(seed).choices("abcdefghijklmnop ", k=length))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture
def replica(model, tmp_path):
    def run(model=model, drain_seconds=30, **settings):
        settings.setdefault("prefix_cache", PERSIST)
        cache = ModelCache(tmp_path / "cache")
        return running(model, cache=cache, drain_seconds=drain_seconds, **settings)

    run.files = lambda: sorted(tmp_path.glob("cache/models/prefix-cache@*/files/*.slot"))
    return run


async def answer(backend, prompt, **fields):
    reply = await ask(backend, prompt=prompt, max_tokens=8, ignore_eos=True, **fields)
    return reply.ids, reply.finished.cached_tokens


async def test_a_later_replica_restores_the_longest_prefix_of_its_own_tenant(replica):
    first, branch = text(1), text(1)[:120] + text(2, 50)
    async with replica(prefix_cache=None) as plain:
        expected = [(await answer(plain, each))[0] for each in (first, branch)]
    async with replica() as backend:
        assert await answer(backend, first, cache_salt="a") == (expected[0], 0)
        await answer(backend, first[:60] + text(3), cache_salt="a")
    async with replica() as backend:
        assert await answer(backend, first, cache_salt="b") == (expected[0], 0)
        assert await answer(backend, first) == (expected[0], 0)
        assert await answer(backend, branch, cache_salt="a") == (expected[1], 120)
        assert await answer(backend, first, cache_salt="a") == (expected[0], 199)
        assert backend.metrics.engine_stats()["prefix_cache_restored_tokens"] == 320
    async with replica(engine_args=["--cache-type-k=f32"]) as backend:
        assert (await answer(backend, first, cache_salt="a"))[1] == 0


async def test_it_is_saved_without_a_drain_and_a_turn_replaces_the_last(replica):
    async with replica(drain_seconds=0) as backend:
        for length in (100, 200):
            await answer(backend, text(1, length))
            async with asyncio.timeout(30):
                while [f.name.split("-")[1] for f in replica.files()] != [str(length + 7)]:
                    await asyncio.sleep(0.02)
    async with replica() as backend:
        assert (await answer(backend, text(1, 250)))[1] == 200


async def test_a_damaged_or_expired_file_is_a_miss(replica):
    async with replica() as backend:
        expected = [await answer(backend, text(seed)) for seed in range(3)]
    flipped, cut, expired = replica.files()
    content = flipped.read_bytes()
    flipped.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    os.truncate(cut, 5000)
    os.utime(expired, (0, 0))
    async with replica() as backend:
        assert [await answer(backend, text(seed)) for seed in range(3)] == expected
        assert backend.metrics.engine_stats()["prefix_cache_damaged_files"] == 2


async def test_an_adapter_has_prefixes_of_its_own(replica, tmp_path):
    lora = [{"name": "a", "model": str(write_lora(tmp_path / "a.gguf"))}]
    async with replica(adapters=lora) as backend:
        tuned, _ = await answer(backend, text(1), adapter="a")
    async with replica(adapters=lora) as backend:
        base, cached = await answer(backend, text(1))
        assert (cached, base == tuned) == (0, False)
        assert (await answer(backend, text(1), adapter="a", adapter_scale=0.5))[1] == 0
        assert await answer(backend, text(1), adapter="a") == (tuned, 199)


async def test_chats_that_outnumber_the_slots_and_overfill_the_cache_all_hit(replica):
    async def abandon(seed):
        request = GenerateRequest(prompt=text(seed), max_tokens=200, ignore_eos=True)
        async with aclosing(backend.generate(request)) as events:
            await anext(events)

    async with replica(engine_args=["--parallel=3", "--ctx-size=512"]) as backend:
        expected = [(await answer(backend, text(seed)))[0] for seed in range(6)]
        await backend._flush()
        for seeds in ((0, 1), (2, 3), (4, 5)):
            await abandon(8)
            *replies, _ = await asyncio.gather(
                *(answer(backend, text(seed)) for seed in seeds), abandon(9)
            )
            assert replies == [(expected[seed], 199) for seed in seeds]


async def test_the_oldest_files_make_room(replica):
    async with replica(prefix_cache=PERSIST | {"max_bytes": 150_000}) as backend:
        for seed in range(5):
            await answer(backend, text(seed))
            await backend._flush()
    assert 0 < sum(each.stat().st_size for each in replica.files()) <= 150_000
    async with replica() as backend:
        assert [(await answer(backend, text(seed)))[1] for seed in (4, 0)] == [199, 0]


async def test_a_prompt_may_branch_far_behind_a_sliding_window(replica, tmp_path):
    tensors = llama_tensors(layers=6)  # The sixth has no window.
    del tensors["output"]
    for layer in range(6):
        for name in ("post_attention_norm", "post_ffw_norm"):
            tensors[f"blk.{layer}.{name}"] = np.full(64, 8, np.float32)
        for name in ("attn_q_norm", "attn_k_norm"):
            tensors[f"blk.{layer}.{name}"] = np.ones(16, np.float32)
    gemma = write_gguf(
        tmp_path / "gemma.gguf",
        tensors,
        architecture="gemma3",
        context=2048,
        describe=lambda writer: writer.add_sliding_window(16),
    )
    branch = text(1)[:100] + "z"
    async with replica(gemma, prefix_cache=None) as plain:
        expected, _ = await answer(plain, branch)
        assert expected != (await answer(plain, "z"))[0]
    async with replica(gemma) as backend:
        await answer(backend, text(1, 1500))
    async with replica(gemma) as backend:
        assert await answer(backend, branch) == (expected, 100)


async def test_longropes_two_sets_of_factors_share_nothing(replica, tmp_path):
    def describe(writer):
        writer.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE)
        writer.add_rope_scaling_orig_ctx_len(512)

    factors = {"rope_factors_short": 1, "rope_factors_long": 8}
    tensors = llama_tensors() | {name: np.full(8, x, np.float32) for name, x in factors.items()}
    model = write_gguf(tmp_path / "long.gguf", tensors, context=2048, describe=describe)

    async def answer_with(tokens):
        async with replica(model, max_context=tokens, engine_args=["--parallel=1"]) as backend:
            return await answer(backend, text(1))

    short, _ = await answer_with(512)
    long, cached = await answer_with(1024)
    assert (cached, long == short) == (0, False)
    assert await answer_with(2048) == (long, 199)


REFUSALS = {
    "recurrent layers": ({}, lambda writer: writer.add_ssm_state_size(16)),
    "generates no text": ({}, lambda writer: writer.add_causal_attention(False)),
    "--cache-ram cannot be used": ({"engine_args": ["--cache-ram=9"]}, lambda _: None),
    "--embeddings cannot be used": ({"engine_args": ["--embeddings"]}, lambda _: None),
}


@pytest.mark.parametrize("cause", REFUSALS)
async def test_what_slots_cannot_hold_is_refused_by_name(replica, tmp_path, cause):
    settings, describe = REFUSALS[cause]
    with pytest.raises(FatalError, match=cause):
        async with replica(write_gguf(tmp_path / "other.gguf", describe=describe), **settings):
            pass
