"""`wakeful up`, with the real `runpod` package as client and as worker, and a real model."""

import asyncio
import json
import sys
import time

import aiohttp
import httpx2
import pytest

from tests.cli.commands import Command
from tests.programs import ROOT
from tests.runtime.processes import eventually
from tests.tiny_models import write_tiny_model

pytestmark = pytest.mark.slow

KEY = "a-key-for-the-tests"
ANSWER = "You asked “Who is there?”, and here is the answer, slowly."
QUICKLY = {"query": "Who is there?", "pause": 0}


class Local:
    def __init__(self, folder):
        self._folder = folder
        model = write_tiny_model(folder / "model", max_position_embeddings=4096)
        command = [sys.executable, str(ROOT / "examples/handler/handler.py")]
        specs = {
            "echo": {"engine": "handler", "command": command},
            "chat": {"model": str(model), "autoscaling": {"idleTimeout": "1s"}},
        }
        head = {"apiVersion": "wakeful.dev/v1alpha1", "kind": "InferenceEndpoint"}
        manifests = [head | {"metadata": {"name": name}, "spec": it} for name, it in specs.items()]
        (folder / "all.yaml").write_text("\n---\n".join(map(json.dumps, manifests)))
        (folder / "keys.yaml").write_text(json.dumps([{"name": "tests", "key": KEY}]))

    def start(self):
        flags = ["-f", "all.yaml", "--keys=keys.yaml", "--state-dir=state", "--port=0"]
        variables = {"WAKEFUL_THREADS": "1", "WAKEFUL_JOB_LEASE_SECONDS": "3"}
        self.up = Command(["up", *flags], self._folder / "log", variables)
        self.url = self.up.expect(r"Gateway: +(\S+)/v1\n")[1]

    def kill(self):
        self.up.process.kill()
        self.up.process.wait()
        assert "Traceback" not in self.up.output

    def call(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {KEY}"}
        options = {"headers": headers, "json": body, "timeout": 120, "trust_env": False}
        return httpx2.request(method, self.url + path, **options).raise_for_status().json()

    def poll(self, name, job):
        """Until the first COMPLETED."""
        state = None
        while state != "COMPLETED":
            time.sleep(0.1)
            reply = self.call("GET", f"/v2/{name}/stream/{job}")
            state = reply["status"]
            assert state in ("IN_QUEUE", "IN_PROGRESS", "COMPLETED"), reply
            yield from (each["output"] for each in reply["stream"])


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    local = Local(tmp_path_factory.mktemp("local"))
    local.start()
    yield local
    local.kill()


@pytest.fixture
def runpod(local, monkeypatch):
    import runpod

    monkeypatch.setattr(runpod, "endpoint_url_base", f"{local.url}/v2")
    monkeypatch.setattr(runpod, "api_key", KEY)
    return runpod


def test_a_hand_written_client_reads_while_it_runs_and_cancels(local):
    job = local.call("POST", "/v2/echo/run", {"input": {"query": "Who is there?", "pause": 1}})[
        "id"
    ]
    characters = local.poll("echo", job)
    assert next(characters) + next(characters) == "Yo"
    assert local.call("POST", f"/v2/echo/cancel/{job}") == {"id": job, "status": "CANCELLED"}
    job = local.call("POST", "/v2/echo/run", {"input": QUICKLY})["id"]
    assert "".join(local.poll("echo", job)) == ANSWER


def test_the_sdk(runpod):
    endpoint = runpod.Endpoint("echo")
    job = endpoint.run(QUICKLY)
    assert "".join(job.stream()) == "".join(job.output()) == ANSWER
    assert "".join(endpoint.run_sync({"input": QUICKLY, "policy": {"ttl": 60_000}})) == ANSWER
    assert endpoint.run_sync({"pause": "a while"}) is None
    assert endpoint.health()["jobs"]["failed"] == 1
    assert endpoint.purge_queue() == {"removed": 0, "status": "completed"}
    with pytest.raises(RuntimeError, match="401"):
        runpod.Endpoint("echo", api_key="wrong").health()


async def test_the_asyncio_sdk(runpod):
    async with aiohttp.ClientSession() as session:
        endpoint = runpod.AsyncioEndpoint("echo", session)
        first, second = [await endpoint.run(QUICKLY | {"pause": it}) for it in (0, 1)]
        assert (await second.cancel())["status"] == await second.status() == "CANCELLED"
        async with asyncio.timeout(60):
            assert "".join([each async for each in first.stream()]) == ANSWER
        assert "".join(await first.output(timeout=60)) == ANSWER
        assert (await endpoint.health())["jobs"]["inQueue"] == 0
        assert (await endpoint.purge_queue())["removed"] == 0


def test_a_job_wakes_a_model_and_outlives_the_whole_command(local, runpod):
    eventually(lambda: local.call("GET", "/endpoints/chat")["status"].get("phase") == "Sleeping")
    settings = {"max_tokens": 4000, "ignore_eos": True, "seed": 7, "temperature": 1}
    job = runpod.Endpoint("chat").run({"prompt": "Hi", "sampling_params": settings}).job_id
    chunks = eventually(lambda: local.call("GET", f"/v2/chat/stream/{job}")["stream"])
    local.kill()
    local.start()
    assert local.call("GET", f"/v2/chat/status/{job}")["status"] != "COMPLETED"
    chunks = [each["output"] for each in chunks] + list(local.poll("chat", job))

    [whole] = local.call("GET", f"/v2/chat/status/{job}")["output"]
    streamed = "".join(token for chunk in chunks for token in chunk["choices"][0]["tokens"])
    assert (whole["choices"][0]["tokens"], whole["usage"]["output"]) == ([streamed], 4000)
    asked = {"prompt": "Hi"} | settings
    unbroken = local.call("POST", "/v2/chat/openai/v1/completions", asked)
    assert streamed == unbroken["choices"][0]["text"]
