"""Time limits that are counted in rounds of the event loop's timer, and not read off a clock.

However long the gateway's own loop stalls, that is one round, so no replica is blamed for it.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

ROUNDS = 8


@asynccontextmanager
async def timeout(seconds: float) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def count_down(rounds: int) -> None:
        nonlocal timer
        if rounds:
            timer = loop.call_later(seconds / ROUNDS, count_down, rounds - 1)
        else:
            cutoff.reschedule(0)

    async with asyncio.timeout(None) as cutoff:
        timer = loop.call_later(seconds / ROUNDS, count_down, ROUNDS - 1)
        try:
            yield
        finally:
            timer.cancel()
