"""Wakes the calls that wait for a job's end, or for its chunks.

What this gateway writes wakes them at once. For what others write, one query looks at all the
watched jobs, which unlike LISTEN needs no connection of its own and can miss nothing.
"""

import asyncio
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress

from wakeful_gateway.jobs.store import maintenance as upkeep
from wakeful_gateway.jobs.store.database import Database, StoreDown

_MOST_IDS = 10_000
# However many wait, looking takes no more than about a fifth of the time.
_REST_FOR_WORK = 4


class Watch:
    def __init__(self, database: Database, held_here: Container[str], interval_s: float) -> None:
        self._database = database
        self._held_here = held_here
        self._interval_s = interval_s
        self._bells: dict[str, dict[asyncio.Event, bool]] = {}
        self._is_needed = asyncio.Event()

    @contextmanager
    def on(self, job: str, *, wants_chunks: bool) -> Iterator[asyncio.Event]:
        bells = self._bells.setdefault(job, {})
        bells[bell := asyncio.Event()] = wants_chunks
        self._is_needed.set()
        try:
            yield bell
        finally:
            del bells[bell]
            if not bells:
                del self._bells[job]

    def ring(self, job: str, *, has_ended: bool) -> None:
        for bell, wants_chunks in self._bells.get(job, {}).items():
            if has_ended or wants_chunks:
                bell.set()

    def ring_all(self) -> None:
        for job in self._bells:
            self.ring(job, has_ended=True)

    async def run(self) -> None:
        work_s = 0.0
        while True:
            await self._is_needed.wait()
            await asyncio.sleep(min(max(self._interval_s, _REST_FOR_WORK * work_s), 1))
            if not self._bells:
                self._is_needed.clear()
            began = time.monotonic()
            if ids := [job for job in self._bells if job not in self._held_here][:_MOST_IDS]:
                with suppress(StoreDown):
                    unfinished = await self._database.read(upkeep.glance, ids)
                    for job in ids:
                        if unfinished.get(job, True):
                            self.ring(job, has_ended=job not in unfinished)
            work_s = time.monotonic() - began
