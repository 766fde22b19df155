"""Wakes the calls that wait for a job's end, or for its chunks.

What this gateway writes wakes them at once. For what others write, one query polls all the
watched jobs, which unlike LISTEN needs no connection of its own and can miss nothing.
"""

import asyncio
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress

from wakeful_gateway.database.base import Database, StoreUnavailable
from wakeful_gateway.jobs.store import maintenance

_MAX_POLLED_JOBS = 10_000
# However many wait, polling takes no more than about a fifth of the time.
_SLEEP_PER_POLL_TIME = 4


class JobNotifier:
    def __init__(self, database: Database, local_jobs: Container[str], interval_s: float) -> None:
        self._database = database
        self._local_jobs = local_jobs
        self._interval_s = interval_s
        self._subscribers: dict[str, dict[asyncio.Event, bool]] = {}
        self._is_needed = asyncio.Event()

    @contextmanager
    def subscribe(self, job: str, *, wants_chunks: bool) -> Iterator[asyncio.Event]:
        events = self._subscribers.setdefault(job, {})
        events[event := asyncio.Event()] = wants_chunks
        self._is_needed.set()
        try:
            yield event
        finally:
            del events[event]
            if not events:
                del self._subscribers[job]

    def notify(self, job: str, *, has_ended: bool) -> None:
        for event, wants_chunks in self._subscribers.get(job, {}).items():
            if has_ended or wants_chunks:
                event.set()

    def notify_all(self) -> None:
        for job in self._subscribers:
            self.notify(job, has_ended=True)

    async def run(self) -> None:
        poll_s = 0.0
        while True:
            await self._is_needed.wait()
            await asyncio.sleep(min(max(self._interval_s, _SLEEP_PER_POLL_TIME * poll_s), 1))
            if not self._subscribers:
                self._is_needed.clear()
            began = time.monotonic()
            remote = [job for job in self._subscribers if job not in self._local_jobs]
            if ids := remote[:_MAX_POLLED_JOBS]:
                with suppress(StoreUnavailable):
                    unfinished = await self._database.read(maintenance.poll, ids)
                    for job in ids:
                        if unfinished.get(job, True):
                            self.notify(job, has_ended=job not in unfinished)
            poll_s = time.monotonic() - began
