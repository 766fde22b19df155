"""One job, between the gateway's call and the worker's."""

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
        """From then on nobody listens, though the handler may still be at work."""
        self.stop_signals = 0
        self.missed_pings = 0
        self.was_in_a_ping = False
        self._unread: deque[RunEvent | Problem] = deque()
        self._has_news = asyncio.Event()
        self._is_read = asyncio.Event()

    def take(self, capacity: int) -> None:
        self.taken_at = time.monotonic()
        self._add(Taken(capacity=capacity))

    async def stream(self, chunk: Chunk) -> None:
        """Returns once the gateway's call has it, so a handler goes no faster than its reader."""
        if self.ended_at is None:
            self._add(chunk)
            await self._is_read.wait()

    def report(self, progress: Progress) -> None:
        if self.ended_at is None:
            if self._unread and isinstance(self._unread[-1], Progress):
                self._unread.pop()
            self._add(progress)

    def end(self, outcome: Returned | Problem | None) -> None:
        """Only the first counts. None is for a caller that has left."""
        if self.ended_at is None:
            self.ended_at = time.monotonic()
            if outcome:
                self._add(outcome)
        self._is_read.set()

    async def next(self) -> RunEvent:
        while not self._unread:
            self._has_news.clear()
            await self._has_news.wait()
        event = self._unread.popleft()
        if not self._unread:
            self._is_read.set()
        if isinstance(event, Problem):
            raise RequestError.from_problem(event)
        return event

    def _add(self, event: RunEvent | Problem) -> None:
        self._unread.append(event)
        self._has_news.set()
        self._is_read.clear()
