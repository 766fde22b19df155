"""A handler under `wakeful up`: the real command, the real SDK, and jobs through the gateway."""

import json
import signal
import sys

import httpx2
import psutil
import pytest

from tests.cli.local.helpers import has_ended
from tests.runtime.processes import eventually

pytestmark = pytest.mark.slow

WORKER = """
import os, sys, time
import runpod

def handler(job):
    asked = job["input"]
    if asked.get("block"):
        runpod.serverless.progress_update(job, os.getpid())
        time.sleep(600)
    seen = {"pid": os.getpid(), "words": sys.argv[1:], "env": [os.environ[n] for n in "AB"]}
    return seen | asked

runpod.serverless.start({"handler": handler})
"""
TEXT = "$(RUNPOD_POD_ID) $$ $ID"


def write_endpoint(folder, command, **spec):
    header = {"apiVersion": "wakeful.dev/v1alpha1", "kind": "InferenceEndpoint"}
    spec = {"engine": "handler", "command": command, **spec}
    folder.mkdir(exist_ok=True)
    (folder / "h.yaml").write_text(json.dumps(header | {"metadata": {"name": "h"}, "spec": spec}))
    return folder / "h.yaml"


def test_a_handler_is_replaced_when_it_asks_or_will_not_stop(start, tmp_path):
    (tmp_path / "secrets/team").mkdir(parents=True)
    (tmp_path / "secrets/team/key").write_text("hush\n")
    env = [
        {"name": "A", "value": TEXT},
        {"name": "B", "valueFrom": {"secretKeyRef": {"name": "team", "key": "key"}}},
        {"name": "WAKEFUL_HANDLER_CANCEL_SECONDS", "value": "0.5"},
    ]
    manifest = write_endpoint(tmp_path / "app", [sys.executable, "worker.py", TEXT], env=env)
    (tmp_path / "app/worker.py").write_text(WORKER)
    up = start("up", "-f", manifest, "--port", 0, "--secrets-dir", tmp_path / "secrets")
    url = up.expect(r"curl (\S+/v2/h)/runsync")[1]

    with httpx2.Client(base_url=url, timeout=100) as http:

        def run(**asked):
            return http.post("runsync", json={"input": asked}).json()["output"]

        first = run(refresh_worker=True)
        assert (first["words"], first["env"]) == ([TEXT], [TEXT, "hush"])
        job = http.post("run", json={"input": {"block": True}}).json()["id"]
        blocked = psutil.Process(eventually(lambda: http.get(f"status/{job}").json().get("output")))
        assert blocked.pid != first["pid"]
        family = [blocked, *blocked.children()]
        assert http.post(f"cancel/{job}").json()["status"] == "CANCELLED"
        last = psutil.Process(run(n=1)["pid"])
        eventually(lambda: all(map(has_ended, family)))

    family = [last, *last.children()]
    assert len(family) > 1  # the SDK pings from a process of its own
    up.process.send_signal(signal.SIGKILL)
    eventually(lambda: all(map(has_ended, family)))
    assert "Failed" not in up.output


def test_a_handler_that_cannot_start_says_why(start, tmp_path):
    up = start("up", "-f", write_endpoint(tmp_path, ["./absent"]), "--port", 0)
    up.expect(r"HandlerFailed: The handler exited with code 1: cannot run ./absent: No such file")
    up.press_ctrl_c()
    assert up.process.wait(60) == 0
