"""Runs the several generations of one request side by side, as one stream of events."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from wakeful_api.contract.backend import Backend
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Event, Finished, GenerateRequest, Started
from wakeful_api.dialects.encoding import FieldNames, client_field_names

IndexedEvent = tuple[int, Event]
"""An event, after the position of the request that it answers."""


def choices(request: GenerateRequest, count: int) -> list[GenerateRequest]:
    """Requests for so many answers to one prompt. A seed, if there is one, goes up by one each."""
    if (seed := request.sampling.seed) is None:
        return [request] * count
    seeded = [
        request.sampling.model_copy(update={"seed": (seed + choice) % 2**64})
        for choice in range(1, count)
    ]
    return [request, *(request.model_copy(update={"sampling": each}) for each in seeded)]


def generate_all(
    backend: Backend, requests: Sequence[GenerateRequest], names: FieldNames
) -> AsyncGenerator[IndexedEvent, None]:
    """Yields every `Started` first and in order, and ends only after every `Finished`.

    One generation's error is raised, and cancels the others.
    """
    streams = [_numbered(at, backend, request, names) for at, request in enumerate(requests)]
    return streams[0] if len(streams) == 1 else _started_first(_merged(streams), len(streams))


async def _numbered(
    number: int, backend: Backend, request: GenerateRequest, names: FieldNames
) -> AsyncGenerator[IndexedEvent, None]:
    event = None
    with client_field_names(names):
        async with aclosing(backend.generate(request)) as events:
            async for event in events:
                yield number, event
    if not isinstance(event, Finished):
        raise RequestError(ErrorCode.INTERNAL, "The model stopped before it finished its answer.")


async def _merged(
    streams: list[AsyncGenerator[IndexedEvent, None]],
) -> AsyncGenerator[IndexedEvent, None]:
    queue: asyncio.Queue[IndexedEvent | Exception | None] = asyncio.Queue(maxsize=len(streams))

    async def pump(stream: AsyncGenerator[IndexedEvent, None]) -> None:
        try:
            async with aclosing(stream):
                async for item in stream:
                    await queue.put(item)
        except Exception as error:
            await queue.put(error)
        else:
            await queue.put(None)

    pumps = [asyncio.create_task(pump(stream), name="choice") for stream in streams]
    try:
        for _ in pumps:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
    finally:
        for task in pumps:
            task.cancel()
        await asyncio.wait(pumps)


async def _started_first(
    events: AsyncGenerator[IndexedEvent, None], count: int
) -> AsyncGenerator[IndexedEvent, None]:
    """Keeps reading while it waits: a late generation may need the place of an early one."""
    starts: dict[int, Event] = {}
    early: list[IndexedEvent] = []
    async with aclosing(events):
        while len(starts) < count:
            number, event = await anext(events)
            if isinstance(event, Started):
                starts[number] = event
            else:
                early.append((number, event))
        for item in [*sorted(starts.items()), *early]:
            yield item
        async for item in events:
            yield item
