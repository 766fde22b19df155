"""Keeps part of a backlog for the replicas that are still to come."""

import asyncio
from collections.abc import Callable


class Sharing:
    """The time allowed runs from the first request kept from a replica that had room.

    So a slow wake does not use it up. It runs once, so a replica that never comes costs one wait.
    """

    def __init__(self, seconds: float, on_over: Callable[[], None]) -> None:
        self.is_over = False
        self._seconds = seconds
        self._on_over = on_over
        self._timer: asyncio.TimerHandle | None = None

    def begin(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._end)

    def reset(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self.is_over = None, False

    def _end(self) -> None:
        self.is_over = True
        self._on_over()
