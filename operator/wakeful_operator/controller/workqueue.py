"""The keys that need a reconcile. As in client-go, each is queued once and has one worker."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from wakeful_api.resource.names import Key


class WorkQueue:
    def __init__(self) -> None:
        # A key may be in here twice, or after a worker got it. `_dirty` says which entries count.
        self._heap: asyncio.PriorityQueue[tuple[bool, int, Key]] = asyncio.PriorityQueue()
        self._sequence = itertools.count()
        self._dirty: dict[Key, bool] = {}
        """The keys that wait, and whether each is urgent."""
        self._processing: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}

    def add(self, key: Key, *, is_urgent: bool = False) -> None:
        """A wake is urgent, so that it does not wait behind a resync of every endpoint."""
        if key not in self._dirty or (is_urgent and not self._dirty[key]):
            self._dirty[key] = is_urgent
            self._enqueue(key)

    def add_after(self, key: Key, delay_s: float) -> None:
        """Only the worker that holds `key` may call this. An earlier reconcile cancels it."""
        self._timers[key] = asyncio.get_running_loop().call_later(delay_s, self.add, key)

    @asynccontextmanager
    async def get(self) -> AsyncIterator[Key]:
        *_, key = await self._heap.get()
        while key not in self._dirty or key in self._processing:
            *_, key = await self._heap.get()
        del self._dirty[key]
        self._processing.add(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        try:
            yield key
        finally:
            self._processing.remove(key)
            if key in self._dirty:
                self._enqueue(key)

    def _enqueue(self, key: Key) -> None:
        self._heap.put_nowait((not self._dirty[key], next(self._sequence), key))
