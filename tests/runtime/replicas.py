"""A real backend in the test's own process."""

import asyncio
from contextlib import asynccontextmanager

from wakeful_api.contract.generation import GenerateRequest, Token
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.backends.builtin.backend import BuiltinBackend
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.tuning import Tuning


@asynccontextmanager
async def running(
    model,
    *,
    make=BuiltinBackend,
    tuning=None,
    cache=None,
    pins=None,
    limits=None,
    drain_seconds=0,
    adapter_set=None,
    **settings,
):
    """Raises the backend's `FatalError` if it cannot load."""
    ready, stop = asyncio.Event(), asyncio.Event()
    backend = make(
        RuntimeSettings(model=str(model), **settings),
        cache or ModelCache.of_user(),
        pins=pins or {},
        tuning=Tuning(threads=1, **(tuning or {})),
        limits=limits,
        on_ready=ready.set,
    )
    if adapter_set:
        backend.set_adapters(adapter_set)
    task = asyncio.create_task(backend.run(stop, drain_seconds=drain_seconds))
    task.add_done_callback(lambda _: ready.set())
    await ready.wait()
    try:
        if not task.done():
            yield backend
    finally:
        stop.set()
        await task


async def greedy(backend, prompt, count=6, **fields):
    request = GenerateRequest(
        prompt=prompt, max_tokens=count, ignore_eos=True, sampling={"temperature": 0}, **fields
    )
    return [event.id async for event in backend.generate(request) if isinstance(event, Token)]
