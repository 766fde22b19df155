"""Many sleeping endpoints on a pool of two: what they hold at rest, and how they answer."""

import random
import statistics
import time

from benchmarks.wake.namespace import POOL, BenchmarkNamespace
from tests.e2e.endpoints import Endpoint

POOL_SIZE = 2
_AT_A_TIME = 4
_MEMORIES = {
    "Rss": "resident, as if each had its own model and node",
    "Pss": "with the pages of the one model and the libraries counted once",
}


def run(namespace: BenchmarkNamespace, count: int, gap_s: float, spec: dict[str, object]) -> None:
    namespace.keep_pool(0)
    namespace.wait_until_idle(0)
    endpoints = []
    for first in range(0, count, _AT_A_TIME):
        names = [f"sleeper-{n}" for n in range(first, min(first + _AT_A_TIME, count))]
        batch = [
            Endpoint.create(namespace.kubectl, name, standbyPool=POOL, **spec) for name in names
        ]
        for endpoint in batch:
            endpoint.reaches("Ready")
            namespace.first_token_s(endpoint)
        endpoints += batch
    awake = namespace.memory()
    for endpoint in endpoints:
        endpoint.change(autoscaling={"idleTimeout": "1s"})
    namespace.keep_pool(POOL_SIZE)
    namespace.wait_until_idle(POOL_SIZE)
    asleep = namespace.memory()

    chance, times = random.Random(0), []
    chance.shuffle(endpoints)
    for endpoint in endpoints:
        times.append(namespace.first_token_s(endpoint))
        time.sleep(chance.uniform(0, 2 * gap_s))
    namespace.wait_until_idle(POOL_SIZE)
    claims = sum(bool(each.status().get("lastWake", {}).get("standby")) for each in endpoints)

    print(f"\n{count} sleepers on a pool of {POOL_SIZE}, called at random about {gap_s:g} s apart")
    print(f"  All {len(times)} answered, and {claims} of them found a standby.")
    print(f"  First token: median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")
    for name, meaning in _MEMORIES.items():
        print(
            f"  {asleep[name] / 1e6:.0f} MB at rest against {awake[name] / 1e6:.0f} MB awake, or"
            f" {asleep[name] / awake[name]:.3f} (target: 0.1), {meaning}"
        )
