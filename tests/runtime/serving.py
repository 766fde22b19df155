"""An `AsyncEngine` on its own thread, and helpers to read the events of a request."""

import asyncio
from contextlib import asynccontextmanager, closing

from wakeful_api.contract.errors import ErrorCode, Problem
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.backends.builtin.async_engine import AsyncEngine
from wakeful_runtime.engine.startup.loading import load
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.server.metrics import RuntimeMetrics
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.background import in_background

_TIMING_FIELDS = {"cached_tokens", "queue_s", "prefill_s", "decode_s"}


def load_model(model, kv_cache_bytes=None, *, threads=1, **settings):
    with closing(ModelCache.of_user()) as cache:
        return load(
            RuntimeSettings(model=str(model), **settings),
            ModelStore(cache, {}),
            Tuning(threads=threads, kv_cache_bytes=kv_cache_bytes),
        )


@asynccontextmanager
async def serving(engine, preprocessor, metrics=None, **options):
    metrics = metrics or RuntimeMetrics()
    async_engine = AsyncEngine(engine, preprocessor, metrics, asyncio.get_running_loop(), **options)
    thread = asyncio.wrap_future(in_background("engine", async_engine.run))
    try:
        yield async_engine
    finally:
        async_engine.close(Problem(code=ErrorCode.REPLICA_LOST, message="The test is over."))
        await thread


async def ask(async_engine, **fields):
    return [event async for event in async_engine.generate(GenerateRequest(**fields))]


def tokens_of(events):
    return [event for event in events if event.type == "token"]


def ids_of(events):
    return [token.id for token in tokens_of(events)]


def text_of(events):
    return "".join(token.text for token in tokens_of(events))


def said(events):
    """Returns the events without the fields that depend on the replica and its other work."""
    return [event.model_dump(exclude=_TIMING_FIELDS) for event in events]
