"""A few minutes of an endpoint's traffic, so that a page that has just opened has a chart."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

SPAN_S = 300
# A tenant's pod or an external API reports the count, and JavaScript's numbers are floats.
_MAX_TOKENS = 2**53


class Totals(NamedTuple):
    """Counts since the process started. A request is counted when it ends."""

    requests: int = 0
    errors: int = 0
    tokens: int = 0


class Sample(NamedTuple):
    second: int
    """Unix time. The counts are for the second that ends at this time."""
    requests: int
    errors: int
    tokens: int
    held: int
    running: int


class History:
    """One endpoint's samples. Idle seconds are left out, so a sleeping endpoint takes no memory."""

    def __init__(self) -> None:
        self.samples: deque[Sample] = deque()
        self._totals = Totals()

    def record(self, second: int, totals: Totals, *, held: int, running: int) -> None:
        if held or running or totals != self._totals:
            requests, errors, tokens = (a - b for a, b in zip(totals, self._totals, strict=True))
            tokens, self._totals = min(tokens, _MAX_TOKENS), totals
            self.samples.append(Sample(second, requests, errors, tokens, held, running))
        while self.samples and self.samples[0].second <= second - SPAN_S:
            self.samples.popleft()

    def count_after(self, second: int) -> tuple[int, int]:
        """Returns the numbers of requests and of errors after that second."""
        requests = errors = 0
        for sample in reversed(self.samples):
            if sample.second <= second:
                break
            requests, errors = requests + sample.requests, errors + sample.errors
        return requests, errors


class Recorder:
    """Calls `record` each second. The page sums the traffic of all recorders, by their `id`."""

    def __init__(self, record: Callable[[int], None]) -> None:
        self.id = os.urandom(8).hex()
        self.since = int(time.time())
        self.until = self.since
        """The last second that is in the histories."""
        self._record = record

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1 - time.time() % 1)
            # A timer may fire a moment early, and then once more within the same second.
            if (second := round(time.time())) != self.until:
                self._record(second)
                self.until = second
