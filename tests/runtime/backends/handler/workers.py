"""`python workers.py KIND`: a real RunPod worker, whose handler does what a job's input says."""

import asyncio
import os
import sys
import time
from pathlib import Path

import runpod

concurrency = int(os.environ.get("CONCURRENCY", 1))


def plain(job):
    job_input = job["input"]
    if "progress" in job_input:
        runpod.serverless.progress_update(job, job_input["progress"])
    while "until" in job_input and not Path(job_input["until"]).exists():
        time.sleep(0.01)
    if "raise" in job_input:
        raise ValueError(job_input["raise"])
    if "exit" in job_input:
        os._exit(job_input["exit"])
    if "python" in job_input:
        return {"set": {1}, "nan": float("nan"), "job": job}[job_input["python"]]
    return job_input.get("return")


async def awaiting(job):
    global concurrency
    job_input = job["input"]
    concurrency = job_input.get("concurrency", concurrency)
    runpod.serverless.progress_update(job, "begun")
    try:
        while "await" in job_input and not Path(job_input["await"]).exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        print("cancelled", job["id"])
        raise
    return plain(job)


def generator(job):
    job_input = job["input"]
    for index, chunk in enumerate(job_input["yield"] * job_input.get("times", 1)):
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
