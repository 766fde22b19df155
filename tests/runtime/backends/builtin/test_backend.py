"""The faults that a real process cannot be asked to have."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.runtime.engine.fakes import FakeRunner, make_engine
from tests.runtime.processing.helpers import make_preprocessor, write_tokenizer
from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import FatalError, RequestError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import LoadedModel
from wakeful_runtime.backends.builtin import async_engine
from wakeful_runtime.backends.builtin.backend import BuiltinBackend
from wakeful_runtime.engine.startup import loading
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.utils.errors import as_fatal

ENDLESS = GenerateRequest(prompt=[3], ignore_eos=True)
SHORT = GenerateRequest(prompt=[3], ignore_eos=True, max_tokens=2)


@pytest.fixture
def engine():
    return make_engine(FakeRunner(), blocks=2048, running=1)


@pytest.fixture
def start(tmp_path, monkeypatch, engine):
    model = LoadedModel(
        name="fake", dtype="float32", original_weight_bytes=0, weight_bytes=0, context_length=8192
    )
    info = Info(engine="builtin", model=model, capacity=1, is_batched=True)
    loaded = loading.LoadedGenerator(engine, make_preprocessor(write_tokenizer(tmp_path)), info)
    monkeypatch.setattr(loading, "load", lambda *_, **__: loaded)
    monkeypatch.setattr(
        "wakeful_runtime.backends.builtin.backend.configure_libraries", lambda *_, **__: None
    )

    @asynccontextmanager
    async def start(**options):
        ready, stop = asyncio.Event(), asyncio.Event()
        backend = BuiltinBackend(
            RuntimeSettings(model="fake"),
            ModelCache(tmp_path),
            pins={},
            on_ready=ready.set,
            **options,
        )
        running = asyncio.create_task(backend.run(stop, drain_seconds=0))
        await ready.wait()
        yield backend
        stop.set()
        await running

    return start


async def code_that_ends(events):
    with pytest.raises(RequestError) as error:
        _ = [event async for event in events]
    return error.value.problem.code


async def test_a_slot_is_free_by_the_time_that_its_last_event_is_read(start):
    async with start() as backend:
        first = backend.generate(SHORT)
        kinds = [(await anext(first)).type for _ in range(4)]
        assert kinds == [event.type async for event in backend.generate(SHORT)]
        assert kinds[-1] == "finished"


async def test_the_queue_is_served_in_turn_and_bounded(start):
    async with start(queue_size=1) as backend:
        running, queued = backend.generate(ENDLESS), backend.generate(SHORT)
        await anext(running), await anext(queued)
        assert await code_that_ends(backend.generate(SHORT)) == "queue_full"
        await running.aclose()
        assert [event.type async for event in queued] == ["token", "token", "finished"]


async def test_a_reader_that_falls_far_behind_is_dropped(start, engine, monkeypatch):
    monkeypatch.setattr(async_engine, "MAX_UNREAD_TOKENS", 20)
    async with start(queue_size=1) as backend:
        unread = backend.generate(ENDLESS)
        await anext(unread)
        # There is one slot in the batch, so this ends only when the other has lost it.
        _ = [event async for event in backend.generate(SHORT)]
        assert [(await anext(unread)).index for _ in range(21)] == list(range(21))
        assert await code_that_ends(unread) == "request_too_large"


async def test_the_death_of_the_engine_ends_streams_and_the_replica(start, engine):
    engine.scheduler.schedule = lambda **_: 1 / 0
    seen = []

    async def serve():
        async with start() as backend:
            seen.extend([await code_that_ends(backend.generate(SHORT)), backend.has_crashed])

    with pytest.raises(FatalError, match=r"RuntimeCrashed: .*ZeroDivisionError"):
        await serve()
    assert seen == ["replica_lost", True]


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(12, "Cannot allocate memory"),
        RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    ],
)
def test_running_out_of_memory_is_named(error):
    assert as_fatal(error).failure.reason == "OutOfMemory"
