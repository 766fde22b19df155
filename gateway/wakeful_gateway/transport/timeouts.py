"""Timeouts that are counted in ticks of the event loop's timer instead of read off a clock.

A stall of the gateway's own loop, however long, counts as one tick, so no replica is blamed for it.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

TICKS = 8


@asynccontextmanager
async def tick_timeout(seconds: float) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def count_down(ticks: int) -> None:
        nonlocal timer
        if ticks:
            timer = loop.call_later(seconds / TICKS, count_down, ticks - 1)
        else:
            cutoff.reschedule(0)

    async with asyncio.timeout(None) as cutoff:
        timer = loop.call_later(seconds / TICKS, count_down, TICKS - 1)
        try:
            yield
        finally:
            timer.cancel()
