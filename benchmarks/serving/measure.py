"""Takes one server through its workloads.

Each start is followed by a first token, which gives the start's time, and by a warm-up in the shape
of each workload. A workload is repeated until it has had its rounds or its time, so a slow server
gets fewer rounds and never less work. A figure is the median of its rounds. The start that counts
is a server's second, as its first may have to fill caches of compiled code and weights.
"""

import asyncio
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from benchmarks.serving.servers import Running, Server, running
from benchmarks.serving.workloads import Figures, Round, Workload

_MEMORY_POLL_S = 0.2


@dataclass(frozen=True)
class Method:
    words: Sequence[str]
    scale: float
    rounds: int
    seconds: float


@dataclass
class Result:
    samples: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Keyed by `workload.figure`."""
    commands: list[list[str]] = field(default_factory=list)
    error: str | None = None

    def add(self, workload: str, figures: Figures) -> None:
        for name, value in figures.items():
            self.samples[f"{workload}.{name}"].append(value)

    def median(self, figure: str) -> float | None:
        samples = self.samples.get(figure)
        return statistics.median(samples) if samples else None


async def measure(
    server: Server, workloads: Sequence[Workload], method: Method, result: Result
) -> None:
    """Fills `result` as it goes, so what was measured before a failure is kept."""
    apart = [each for each in workloads if each.is_alone or server.is_sized_at_start]
    shared = [each for each in workloads if each not in apart]
    sessions = [shared] * bool(shared) + [[each] for each in apart]
    # The first session's set-up is started once ahead, so that a start that counts is a second one.
    for number, session in enumerate([[], *sessions]):
        needs = [each.need for each in session or sessions[0]]
        async with running(server, needs) as live:
            result.commands.append(live.command)
            work = Round(live.client, method.words, method.scale, random.Random("warm-up"))
            answer = await work.ask(work.prompt(8), 1)
            if number < 2:
                start = {
                    "first_token_s": answer.sent_at + answer.first_token_s - live.started_at,
                    "resident_bytes": live.resident_bytes(),
                    "weight_bytes": await server.weight_bytes(live.client),
                }
                result.add("start" if number else "first_start", start)
                await live.until_idle()
            for workload in session:
                await work.together(
                    1 if workload.is_alone else min(workload.need.streams, 16), 16, 4
                )
                await _repeat(workload, live, work, method, result)


async def _repeat(
    workload: Workload, live: Running, work: Round, method: Method, result: Result
) -> None:
    enough_at = time.perf_counter() + method.seconds
    for number in range(1 if workload.is_alone else method.rounds):
        dice = random.Random(f"{workload.name} {number}")
        run = asyncio.ensure_future(workload.run(replace(work, dice=dice)))
        before = peak = live.resident_bytes()
        while not run.done():
            await asyncio.wait([run], timeout=_MEMORY_POLL_S)
            peak = max(peak, live.resident_bytes())
        result.add(workload.name, run.result() | {"peak_bytes": peak, "added_bytes": peak - before})
        if time.perf_counter() > enough_at:
            break
