"""`python workers.py KIND`: a real RunPod worker, whose handler does what a job's input says."""

import asyncio
import os
import sys
import time
from pathlib import Path

import runpod

concurrency = int(os.environ.get("CONCURRENCY", 1))


def plain(job):
    asked = job["input"]
    if "progress" in asked:
        runpod.serverless.progress_update(job, asked["progress"])
    while "until" in asked and not Path(asked["until"]).exists():
        time.sleep(0.01)
    if "raise" in asked:
        raise ValueError(asked["raise"])
    if "exit" in asked:
        os._exit(asked["exit"])
    if "python" in asked:
        return {"set": {1}, "nan": float("nan"), "job": job}[asked["python"]]
    return asked.get("return")


async def awaiting(job):
    global concurrency
    asked = job["input"]
    concurrency = asked.get("concurrency", concurrency)
    runpod.serverless.progress_update(job, "begun")
    try:
        while "await" in asked and not Path(asked["await"]).exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        print("cancelled", job["id"])
        raise
    return plain(job)


def generator(job):
    asked = job["input"]
    for index, chunk in enumerate(asked["yield"] * asked.get("times", 1)):
        print("yielding", job["id"], index)
        yield chunk
    plain(job)


async def async_generator(job):
    for chunk in generator(job):
        yield chunk
        await asyncio.sleep(0)


if __name__ == "__main__":
    kind = sys.argv[1]
    runpod.serverless.start(
        {
            "handler": globals()[kind],
            "concurrency_modifier": lambda _: concurrency,
            "return_aggregate_stream": kind == "async_generator",
        }
    )
