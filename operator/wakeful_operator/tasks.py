"""The operator's background tasks, which run until they are cancelled."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class Tasks:
    """A task group that can be cancelled from inside. A task that fails ends the whole group."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        task = self._group.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()
