"""The benchmarks' worker: `ticks` yields the time at intervals, and `plain` returns at once."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from typing import Any

import runpod


async def ticks(job: dict[str, Any]) -> AsyncIterator[float]:
    for _ in range(job["input"]["ticks"]):
        await asyncio.sleep(job["input"]["pause"])
        yield time.time()


async def plain(job: dict[str, Any]) -> object:
    await asyncio.sleep(job["input"].get("pause", 0))
    return job["input"].get("number")


if __name__ == "__main__":
    handler, concurrency = globals()[sys.argv[1]], int(sys.argv[2])
    runpod.serverless.start({"handler": handler, "concurrency_modifier": lambda _: concurrency})
