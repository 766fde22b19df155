"""One job: a queue of events from the worker's calls to the gateway's open request."""

import asyncio
import time
from collections import deque

from pydantic_core import to_json

from wakeful_api.contract.errors import Problem, RequestError
from wakeful_api.contract.running import Chunk, Progress, Returned, RunEvent, RunRequest, Taken


class HandlerJob:
    def __init__(self, request: RunRequest) -> None:
        self.id = request.id
        self.body = to_json({**request.extras, "id": request.id, "input": request.input})
        self.taken_at = 0.0
        self.ended_at: float | None = None
        """Once set, nobody reads the job's events, though the handler may still be running."""
        self.stop_signals = 0
        self.missed_pings = 0
        self.was_pinged = False
        self._unread: deque[RunEvent | Problem] = deque()
        self._has_events = asyncio.Event()
        self._is_read = asyncio.Event()

    def mark_taken(self, capacity: int) -> None:
        self.taken_at = time.monotonic()
        self._put(Taken(capacity=capacity))

    async def stream(self, chunk: Chunk) -> None:
        """Returns once the chunk has been read, so a handler goes no faster than its client."""
        if self.ended_at is None:
            self._put(chunk)
            await self._is_read.wait()

    def report_progress(self, progress: Progress) -> None:
        if self.ended_at is None:
            if self._unread and isinstance(self._unread[-1], Progress):
                self._unread.pop()
            self._put(progress)

    def end(self, outcome: Returned | Problem | None) -> None:
        """Only the first outcome counts. It is None if the caller has disconnected."""
        if self.ended_at is None:
            self.ended_at = time.monotonic()
            if outcome:
                self._put(outcome)
        self._is_read.set()

    async def next(self) -> RunEvent:
        while not self._unread:
            self._has_events.clear()
            await self._has_events.wait()
        event = self._unread.popleft()
        if not self._unread:
            self._is_read.set()
        if isinstance(event, Problem):
            raise RequestError.from_problem(event)
        return event

    def _put(self, event: RunEvent | Problem) -> None:
        self._unread.append(event)
        self._has_events.set()
        self._is_read.clear()
