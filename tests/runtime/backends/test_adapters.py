"""Adapters that are added, replaced and removed while a real replica serves."""

import asyncio
import shutil
import threading
from contextlib import aclosing
from unittest import mock

import pytest
import torch

from tests.hub import Hub
from tests.runtime.adapter_sets import answer, request, set_of, until, update, wanted
from tests.runtime.engine.lora.adapters import ALL, base_model, digest_of, with_peft, write_adapter
from tests.runtime.replicas import running
from tests.tiny_models import write_tiny_model
from wakeful_api.contract.adapters import AdapterSet, AdapterSource
from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.generation import Token
from wakeful_api.contract.vectors import EmbedRequest
from wakeful_runtime.backends import adapters as manager
from wakeful_runtime.engine.distributed import executor
from wakeful_runtime.engine.distributed.validation import CPU_RANKS
from wakeful_runtime.engine.lora import weights
from wakeful_runtime.model_store.cache import ModelCache

PROMPT = list(range(10, 50))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("adapters")
    model = write_tiny_model(root / "model")
    one, two = (write_adapter(root / str(n), base_model(model), seed=n, **ALL) for n in (1, 2))
    (shutil.copytree(one, root / "damaged") / "adapter_model.safetensors").write_bytes(b"cut")
    return model, one, two


def expected(model, adapter, count=6):
    tuned = with_peft(base_model(model), adapter) if adapter else base_model(model)
    ids = list(PROMPT)
    for _ in range(count):
        ids.append(int(tuned(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(PROMPT) :]


def loaded(replica):
    return set(filter(None, replica._engine._engine.info.adapters))


async def test_a_stream_keeps_its_version_which_is_freed_after_it(folders):
    model, one, two = folders
    async with running(model) as replica:
        bare = await replica.info()
        await update(replica, set_of(wanted("law", one)))
        async with aclosing(replica.generate(request(PROMPT, 12, adapter="law"))) as stream:
            assert (await anext(stream)).adapter_version == digest_of(one)
            await update(replica, set_of(wanted("law", two)))
            new = await answer(replica, PROMPT, adapter="law")
            assert (new.ids, new.finished.cached_tokens) == (expected(model, two), 0)
            await update(replica, set_of())
            await until(lambda: loaded(replica) == {digest_of(one)})
            with pytest.raises(RequestError, match=r"no adapter 'law'.*none"):
                await replica.embed(EmbedRequest(inputs=["Hi"], adapter="law"))
            ids = [each.id async for each in stream if isinstance(each, Token)]
        assert ids == expected(model, one, 12) != expected(model, two, 12)
        await until(lambda: replica.state.info.model.weight_bytes == bare.model.weight_bytes)
        assert (loaded(replica), replica.state.info.fingerprint) == (set(), bare.fingerprint)
        # The same content finds its prefixes again, under any name.
        info = await update(replica, set_of(wanted("other", one), wanted("twin", one)))
        assert (info.adapters, loaded(replica)) == (["other", "twin"], {digest_of(one)})
        assert info.model.weight_bytes > bare.model.weight_bytes
        assert (await answer(replica, PROMPT, adapter="twin")).finished.cached_tokens > 0


async def test_an_answer_resumes_on_the_version_that_it_began_with(folders, monkeypatch):
    monkeypatch.setattr(manager, "_ARRIVAL_TIMEOUT_S", 0.01)
    model, one, two = folders
    retired = AdapterSource(name="law", model=str(one), digest=digest_of(one))
    whole = expected(model, one, 12)
    rest = {"count": 12, "adapter": "law", "produced": whole[:4]}
    adapters = AdapterSet(adapters=[wanted("law", two)], retired=[retired])
    async with running(model, adapter_set=adapters) as replica:
        resumed = await answer(replica, PROMPT, **rest, adapter_version=digest_of(one))
        assert resumed.ids == whole[4:]
        await until(lambda: loaded(replica) == {digest_of(two)})
        for version in ("unknown", None):  # An older gateway names none.
            with pytest.raises(RequestError, match="began with another version"):
                await answer(replica, PROMPT, **rest, adapter_version=version)


async def test_a_broken_adapter_fails_alone_and_is_tried_again(folders, tmp_path, monkeypatch):
    monkeypatch.setattr(manager, "_INITIAL_RETRY_S", 0.01)
    model, one, two = folders
    old = AdapterSource(name="law", model=str(one), digest=digest_of(one))
    adapters = set_of(
        wanted("law", one.with_name("damaged"), fallback=old),
        wanted("late", tmp_path / "late"),
        wanted("good", two),
    )
    async with running(model, adapter_set=adapters) as replica:
        law, late, good = (await replica.info()).adapter_reports
        assert "The adapter law has a damaged adapter_model" in law.failure.message
        assert (late.digest, late.failure.reason, good.failure) == (None, "ModelNotFound", None)
        assert (await answer(replica, PROMPT, adapter="law")).ids == expected(model, one)
        with pytest.raises(RequestError, match=r"late is not loaded.*cannot be read"):
            await answer(replica, PROMPT, adapter="late")
        shutil.copytree(two, tmp_path / "copying").rename(tmp_path / "late")
        await until(lambda: replica.state.info.adapters == ["law", "late", "good"])


async def test_files_that_were_overwritten_are_refused(folders, tmp_path):
    model, one, _ = folders
    folder = shutil.copytree(one, tmp_path / "law")
    pinned = set_of(wanted("law", folder, digest=digest_of(folder)))
    async with running(model, adapter_set=pinned) as replica:
        with (folder / "adapter_model.safetensors").open("r+b") as file:
            file.seek(-3, 2)
            file.write(b"\x55")
        assert (await answer(replica, PROMPT, adapter="law")).ids == expected(model, one)
    async with running(model, adapter_set=pinned) as replica:
        info = await replica.info()
        assert info.adapters == []
        assert "has changed since" in info.adapter_reports[0].failure.message
        assert (await answer(replica, PROMPT)).ids == expected(model, None)


async def test_a_pinned_commit_outlasts_its_branch(folders, tmp_path, monkeypatch):
    model, one, two = folders
    with Hub({"acme/law": one}) as hub:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        async with running(model, cache=ModelCache(tmp_path)) as replica:
            [report] = (await update(replica, set_of(wanted("law", "acme/law")))).adapter_reports
            assert (replica.state.stage, report.digest) == ("ready", digest_of(one))
        hub.publish("acme/law", two)
        hub.requests.clear()
        pinned = set_of(wanted("law", "acme/law", digest=report.digest, pins=report.pins))
        async with running(model, cache=ModelCache(tmp_path), adapter_set=pinned) as replica:
            assert (await answer(replica, PROMPT, adapter="law")).ids == expected(model, one)
        assert hub.requests == []


async def test_the_engine_goes_on_while_an_adapter_is_read(folders, monkeypatch):
    model, one, two = folders
    is_reading, may_finish, read = threading.Event(), threading.Event(), weights.read_adapter

    def read_slowly(name, folder):
        is_reading.set()
        assert may_finish.wait(30)
        return read(name, folder)

    monkeypatch.setattr(weights, "read_adapter", read_slowly)
    async with running(model) as replica:
        replica.set_adapters(set_of(wanted("law", one)))
        await until(is_reading.is_set)
        held = asyncio.create_task(answer(replica, PROMPT, adapter="law"))
        assert (await answer(replica, PROMPT)).ids == expected(model, None)
        replica.set_adapters(set_of(wanted("law", two)))
        may_finish.set()
        assert (await held).ids == expected(model, two)
        await until(lambda: loaded(replica) == {digest_of(two)})


@pytest.fixture
def two_ranks(monkeypatch):
    """Ranks end only with their process, and a later test must be able to start its own."""
    monkeypatch.setenv(CPU_RANKS, "2")
    with mock.patch.object(executor, "atexit") as at_exit:
        yield
    for call in at_exit.register.call_args_list:
        call.args[0]()
    assert not torch.distributed.is_initialized()


@pytest.mark.slow
async def test_all_ranks_take_an_adapter_or_none_does(folders, tmp_path, two_ranks):
    model, one, two = folders
    wide = write_tiny_model(tmp_path / "wide", hidden_size=128)
    unfit = write_adapter(tmp_path / "unfit", base_model(wide), **ALL)
    async with running(model) as replica:
        assert (await replica.info()).model.shards == 2
        busy = asyncio.create_task(answer(replica, PROMPT, count=100))
        info = await update(replica, set_of(wanted("law", one), wanted("unfit", unfit)))
        assert "The adapter unfit has lora_" in info.adapter_reports[1].failure.message
        assert (await answer(replica, PROMPT, adapter="law")).ids == expected(model, one)
        await update(replica, set_of(wanted("law", two)))
        await until(lambda: loaded(replica) == {digest_of(two)})
        assert (await answer(replica, PROMPT, adapter="law")).ids == expected(model, two)
        assert (await busy).ids[:6] == expected(model, None)
