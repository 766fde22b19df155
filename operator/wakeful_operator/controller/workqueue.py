"""Endpoints and pools that need a look. Each is queued once, and has one worker at a time."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from wakeful_api.resource.names import Key


class WorkQueue:
    def __init__(self) -> None:
        # One endpoint may be here twice, or after it was taken: `_dirty` says which entries count.
        self._order: asyncio.PriorityQueue[tuple[bool, int, Key]] = asyncio.PriorityQueue()
        self._arrivals = itertools.count()
        self._dirty: dict[Key, bool] = {}
        """Whether each is urgent."""
        self._taken: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}

    def mark(self, key: Key, *, is_urgent: bool = False) -> None:
        """A wake is urgent: it must not wait behind a look at every endpoint of the cluster."""
        if key not in self._dirty or (is_urgent and not self._dirty[key]):
            self._dirty[key] = is_urgent
            self._enqueue(key)

    def mark_after(self, key: Key, delay_s: float) -> None:
        """Only for the worker that holds `key`. It lapses if the key is taken sooner."""
        self._timers[key] = asyncio.get_running_loop().call_later(delay_s, self.mark, key)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Key]:
        *_, key = await self._order.get()
        while key not in self._dirty or key in self._taken:
            *_, key = await self._order.get()
        del self._dirty[key]
        self._taken.add(key)
        if timer := self._timers.pop(key, None):
            timer.cancel()
        try:
            yield key
        finally:
            self._taken.remove(key)
            if key in self._dirty:
                self._enqueue(key)

    def _enqueue(self, key: Key) -> None:
        self._order.put_nowait((not self._dirty[key], next(self._arrivals), key))
