"""The pod's heartbeats, over a replica whose faults are scripted."""

import asyncio
import json

import aiohttp
import pytest

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Started
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import (
    DETOKENIZE_PATH,
    GENERATE_PATH,
    STATE_PATH,
    ReplicaState,
    Stage,
)
from wakeful_api.contract.signing import Signer, Verifier
from wakeful_api.contract.tokens import Detokenized
from wakeful_api.http.server import bind, serve_app
from wakeful_runtime.server import routes
from wakeful_runtime.server.startup_timer import StartupTimer

BODY = {"prompt": "Hi", "tokens": [1]}


class SlowReplica:
    state = ReplicaState(stage=Stage.READY)
    has_crashed = hangs = False
    embed = rerank = tokenize = run_job = None

    def __init__(self):
        self.outcome = asyncio.Future()
        self.startup_timer = StartupTimer()

    def is_hung(self):
        return self.hangs

    async def generate(self, request):
        yield await self.outcome

    async def detokenize(self, request):
        return await self.outcome


@pytest.fixture
async def pod(monkeypatch):
    monkeypatch.setattr(routes._HeartbeatResponse, "pause_s", 0.01)
    replica, signer = SlowReplica(), Signer.generate()
    app = routes.create_app(replica, Verifier(signer.public_key, "uid"), Limits())
    async with (
        serve_app(app, bind("127.0.0.1", 0)) as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}", headers=signer.headers("uid")) as http,
    ):
        yield replica, http


ANSWERS = {
    GENERATE_PATH: (Started(prompt_tokens=1, seed=2), "seed", 2),
    DETOKENIZE_PATH: (Detokenized(text="a"), "result", {"text": "a"}),
}


@pytest.mark.parametrize("path", ANSWERS)
async def test_heartbeats_begin_before_the_answer_does(pod, path):
    (replica, http), (answer, field, value) = pod, ANSWERS[path]
    async with http.post(path, json=BODY) as reply:
        assert await reply.content.readexactly(3) == b"\n\n\n"
        replica.outcome.set_result(answer)
        assert json.loads(await reply.content.read())[field] == value


LOST = RequestError(ErrorCode.REPLICA_LOST, "Stopped.")
ERRORS = {
    "a refusal": (RequestError(ErrorCode.NOT_SUPPORTED, "No."), False, "not_supported"),
    "the end of a drain": (LOST, False, "replica_lost"),
    "a crash, which the request may have caused": (LOST, True, "internal_error"),
    "a bug": (KeyError("secret"), False, "internal_error"),
}


@pytest.mark.parametrize(("error", "has_crashed", "code"), ERRORS.values(), ids=ERRORS)
async def test_an_error_after_a_heartbeat_is_the_last_line(pod, error, has_crashed, code):
    replica, http = pod
    async with http.post(GENERATE_PATH, json=BODY) as reply:
        replica.has_crashed = has_crashed
        replica.outcome.set_exception(error)
        assert json.loads(await reply.read())["problem"]["code"] == code


async def test_a_hung_engine_silences_the_pod_and_fails_its_probes(pod):
    replica, http = pod
    replica.hangs = True
    for method, path in (("POST", GENERATE_PATH), ("GET", STATE_PATH)):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(http.request(method, path, json=BODY), 0.1)
    assert [(await http.get(path)).status for path in ("/healthz", "/readyz")] == [503, 503]
