"""Runs the runtime as its own process, and watches it from outside."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx2
from prometheus_client.parser import text_string_to_metric_families

_TIMEOUT_S = 120


def eventually(probe):
    """Polls `probe` until it returns a true value, and returns that."""
    deadline = time.monotonic() + _TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(httpx2.ConnectError):
            if value := probe():
                return value
        time.sleep(0.02)
    raise TimeoutError


@contextmanager
def python_process(arguments, log, environment):
    with log.open("wb") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments], env=os.environ | environment, stdout=file, stderr=file
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def read_metrics(client):
    """Returns the samples by name, without the prefix and with any label's value after a colon."""
    return {
        ":".join(
            [sample.name.removeprefix("wakeful_runtime_"), *sample.labels.values()]
        ): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }


def wait_until_idle(client):
    gauges = ("running_requests", "waiting_requests", "kv_cache_used_bytes")
    eventually(lambda: not any(map(read_metrics(client).get, gauges)))
