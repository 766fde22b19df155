"""Whole replicas that follow one another on a model cache."""

import asyncio
import errno
import re
import signal
import threading
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from tests.hub import Hub
from tests.runtime.engine.lora.adapters import ALL, base_model, write_adapter
from tests.runtime.pods import events_in, starter
from tests.runtime.processes import eventually
from tests.runtime.replicas import running
from tests.tiny_models import write_tiny_model
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_runtime.engine.kv_cache.persistent.files import RunFiles
from wakeful_runtime.engine.loader import weight_cache
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.prefix_cache import PrefixCacheFolder

pytestmark = pytest.mark.slow

PERSIST = {"owner": "uid-1", "max_bytes": 1 << 26, "ttl_s": 600}
REQUEST = {"prompt": list(range(5, 105)), "max_tokens": 8, "ignore_eos": True}
REQUEST |= {"sampling": {"seed": 7}}


async def answer_once(model, root, request=None, **settings):
    """The replica drains as soon as it has answered. Returns the tokens, and the cached ones."""
    settings = {"prefix_cache": PERSIST, "drain_seconds": 30} | settings
    async with running(model, cache=ModelCache(root), **settings) as replica:
        events = [e async for e in replica.generate(GenerateRequest(**REQUEST | (request or {})))]
    return [each.id for each in events if each.type == "token"], events[-1].cached_tokens


async def test_only_the_same_endpoint_finds_it_and_only_if_it_asks(tiny_llama, tmp_path):
    tokens, _ = await answer_once(tiny_llama, tmp_path, prefix_cache=None)
    assert not list(tmp_path.glob("models/prefix-cache*"))
    assert await answer_once(tiny_llama, tmp_path) == (tokens, 0)
    assert await answer_once(tiny_llama, tmp_path) == (tokens, 96)
    assert await answer_once(tiny_llama, tmp_path, {"cache_salt": "acme"}) == (tokens, 0)
    for other in None, PERSIST | {"owner": "uid-2"}:
        assert await answer_once(tiny_llama, tmp_path, prefix_cache=other) == (tokens, 0)


async def test_an_adapter_counts_by_its_content_and_not_its_name(tiny_llama, tmp_path):
    async def cached(name, folder):
        adapters = [{"name": name, "model": str(folder)}]
        return (await answer_once(tiny_llama, tmp_path, {"adapter": name}, adapters=adapters))[1]

    old, new = (
        write_adapter(tmp_path / f"lora-{n}", base_model(tiny_llama), seed=n, **ALL) for n in (0, 1)
    )
    assert [await cached("sql", old), await cached("sql", new)] == [0, 0]
    assert await cached("renamed", old) == 96


async def test_what_a_damaged_weight_cache_may_have_computed_is_not_used(
    tiny_llama, tmp_path, monkeypatch
):
    monkeypatch.setattr(weight_cache, "_MIN_CHECKPOINT_BYTES", 0)
    quantized = partial(answer_once, tiny_llama, tmp_path, quantize="int8")
    tokens, _ = await quantized()
    assert await quantized() == (tokens, 96)
    (weights,) = tmp_path.glob("models/*/weights-*.bin")
    with weights.open("r+b") as file:
        file.write(bytes(64))
    assert [await quantized(), await quantized()] == [(tokens, 0), (tokens, 96)]


async def test_an_edit_that_a_folders_samples_miss_is_noticed_in_any_format(tmp_path):
    model = write_tiny_model(tmp_path / "model", "llama")
    torch.save(load_file(model / "model.safetensors"), weights := model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    assert [(await answer_once(model, tmp_path))[1] for _ in range(2)] == [0, 96]
    weights.touch()
    assert (await answer_once(model, tmp_path))[1] == 0


async def test_a_full_disk_does_not_stop_a_wake(tiny_llama, tmp_path, monkeypatch, caplog):
    def create(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(PrefixCacheFolder, "create", create)
    tokens, _ = await answer_once(tiny_llama, tmp_path)
    assert len(tokens) == 8
    assert "persists no prefixes" in caplog.text


async def test_a_disk_that_hangs_does_not_keep_a_drain_past_its_time(
    tiny_llama, tmp_path, monkeypatch
):
    is_over = threading.Event()
    monkeypatch.setattr(RunFiles, "write", lambda *_: is_over.wait())
    try:
        async with asyncio.timeout(60):
            tokens, _ = await answer_once(tiny_llama, tmp_path, drain_seconds=0.2)
    finally:
        is_over.set()
    assert len(tokens) == 8


async def test_a_model_with_no_prefix_cache_refuses_the_setting(tmp_path):
    unbatched, encoder = (write_tiny_model(tmp_path / name, name) for name in ("t5", "llama"))
    (encoder / "config.json").write_text('{"model_type": "bert", "architectures": ["BertModel"]}')
    for model, cause in (unbatched, "runs unbatched"), (encoder, "made to embed"):
        with pytest.raises(FatalError, match=rf"no prefix cache .*{cause}.*Remove prefixCache"):
            await answer_once(model, tmp_path)


@pytest.fixture
def start(tiny_llama, tmp_path_factory, tmp_path):
    with Hub({"acme/tiny": tiny_llama}) as hub:
        yield partial(starter(hub, tmp_path_factory), {"prefix_cache": PERSIST}, cache_dir=tmp_path)


def answer(pod, **changes):
    _, *tokens, finished = events_in(pod.generate(**REQUEST | changes))
    return tokens, finished["cached_tokens"]


def metric(pod, name):
    text = pod.http.get("/metrics").text
    return float(re.search(rf"^wakeful_runtime_prefix_cache_{name} (.*)", text, re.M)[1])


def test_a_replica_that_runs_already_resumes_the_stream_of_a_killed_one(start):
    with start() as killed, start() as other:
        killed.wait_for("ready"), other.wait_for("ready")
        tokens, _ = answer(killed)
        written = eventually(lambda: metric(killed, "written_bytes_total"))
        assert metric(killed, "disk_bytes") > written
        killed.process.send_signal(signal.SIGKILL)

        assert answer(other, produced=[each["id"] for each in tokens[:3]]) == (tokens[3:], 96)
        assert metric(other, "restored_tokens_total") == 96
        assert metric(other, "read_bytes_total") == written
        assert metric(other, "damaged_files_total") == 0


def test_two_ranks_restore_what_memory_has_evicted_unless_one_has_lost_its_part(start, tmp_path):
    def evict():
        for first in range(6, 11):
            answer(pod, prompt=list(range(first, first + 100)))

    with start(cpu_ranks=2, kv_cache_bytes=2**18) as pod:
        pod.wait_for("ready")
        tokens, _ = answer(pod)
        eventually(lambda: metric(pod, "written_bytes_total"))
        one_rank, _ = tmp_path.glob("models/prefix-cache*/files/*")
        evict()
        assert answer(pod) == (tokens, 96)
        assert metric(pod, "restored_tokens_total") == 96
        evict()
        one_rank.write_bytes(one_rank.read_bytes()[:-1] + b"\xff")
        assert answer(pod) == (tokens, 0)
        assert metric(pod, "damaged_files_total") == 1
