"""Runs `wakeful up` over a state folder: to fill one for a release, and to open it again later."""

import signal
import sys
import time
from contextlib import contextmanager

from tests.cli.samples import endpoint
from tests.compat.servers import MODEL, client, managed_endpoint, wakeful

API_KEY = "the-upstream-key"
MANAGED_PATH = "/api/2.0/serving-endpoints/front"
LONG_ANSWER_TOKENS = 1500
# With HOLD set, it keeps some jobs running until it is killed.
_HANDLER = """
import os, time
import runpod

def handler(job):
    for chunk in job["input"].get("chunks", []):
        yield chunk
    if job["input"].get("fails"):
        yield {"error": "Oh"}
    if job["input"].get("holds") and os.environ.get("HOLD"):
        time.sleep(600)

runpod.serverless.start({"handler": handler, "return_aggregate_stream": True})
"""


@contextmanager
def local_mode(folder, environment):
    """Yields the command and a client. The state is in `folder`/state."""
    (folder / "handler.py").write_text(_HANDLER)
    work = endpoint("work", engine="handler", command=[sys.executable, "handler.py"])
    chat = endpoint("chat", model=MODEL, dtype="float32")
    (folder / "endpoints.yaml").write_text(f"{work}---\n{chat}")
    (folder / "secrets/team").mkdir(parents=True)
    (folder / "secrets/team/key").write_text(API_KEY)
    arguments = ("up", "-f", "endpoints.yaml", "--state-dir", "state", "--secrets-dir", "secrets")
    with (
        wakeful(*arguments, log=folder / "up.log", environment=environment) as up,
        client(up.expect(r"Gateway: +(\S+)/v1")[1]) as http,
    ):
        yield up, http


def wait_for(http, path, check):
    deadline = time.monotonic() + 120
    while not check(reply := http.get(path).raise_for_status().json()):
        assert time.monotonic() < deadline, reply
        time.sleep(0.02)
    return reply


def fill(folder, environment):
    """Leaves jobs in every state, pins and a managed endpoint, and then kills the command.

    Returns what a client had been told, for a later version to repeat.
    """
    environment = environment | {"HOLD": "1", "WAKEFUL_HANDLER_CANCEL_SECONDS": "0.5"}
    with local_mode(folder, environment) as (up, http):
        jobs = {}

        def submit(name, to, job_input, until, **more):
            job = http.post(f"/v2/{to}/run", json={"input": job_input, **more}).json()["id"]
            path = f"/v2/{to}/status/{job}"
            jobs[name] = {
                "path": path,
                "reply": wait_for(http, path, lambda r: r["status"] == until),
            }
            return job

        def prompt(tokens):
            sampling = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True}
            return {"prompt": "Hi", "sampling_params": sampling}

        upstream = str(http.base_url.join("/v1"))
        http.post(MANAGED_PATH.rpartition("/")[0], json=managed_endpoint(upstream))
        managed = wait_for(http, MANAGED_PATH, lambda reply: reply["state"]["ready"] == "READY")

        submit("completed", "work", {"chunks": ["é", {"a": 1}]}, "COMPLETED")
        submit("failed", "work", {"fails": True}, "FAILED")
        submit("timed out", "work", {"holds": True}, "TIMED_OUT", policy={"executionTimeout": 5000})
        submit("running", "work", {"chunks": ["b"], "holds": True}, "IN_PROGRESS")
        submit("queued", "work", {"chunks": ["c"]}, "IN_QUEUE")
        cancelled = submit("cancelled", "work", {"chunks": ["d"]}, "IN_QUEUE")
        http.post(f"/v2/work/cancel/{cancelled}")
        jobs["cancelled"]["reply"] = http.get(jobs["cancelled"]["path"]).json()

        submit("generated", "chat", prompt(8), "COMPLETED")
        generating = submit("generating", "chat", prompt(LONG_ANSWER_TOKENS), "IN_PROGRESS")
        streamed = wait_for(http, f"/v2/chat/stream/{generating}", lambda reply: reply["stream"])
        assert streamed["status"] == "IN_PROGRESS"
        up.process.send_signal(signal.SIGKILL)
    return {
        "jobs": jobs,
        "streamed": streamed["stream"],
        "managed": managed,
        "upstream": upstream,
        "time_ms": int(1000 * time.time()),
    }
