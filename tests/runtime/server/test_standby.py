"""A standby's assignment, probes and clock, and then all of it in a real process."""

import asyncio
import signal
from contextlib import asynccontextmanager

import aiohttp
import pytest

from tests.hub import Hub
from tests.operator.objects import ready_state, until
from tests.runtime.pods import SIGNER, UID, events_in, starter
from tests.runtime.replicas import greedy, running
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import (
    SETTINGS_PATH,
    STATE_PATH,
    WARM_PATH,
    Assignment,
    RuntimeSettings,
)
from wakeful_api.contract.signing import AssignmentVerifier, Signer, Verifier
from wakeful_api.contract.tokens import TokenizeRequest
from wakeful_api.http.server import bind, serve_app
from wakeful_runtime.engine.loader import weight_cache
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.server import routes, startup_timer
from wakeful_runtime.server.backend import BaseBackend
from wakeful_runtime.server.standby import Standby

OPERATOR = Signer.generate()
CHAT = Assignment(endpoint="chat", settings=RuntimeSettings(model="acme/tiny"))
PROBES = (WARM_PATH, "/healthz", "/readyz")


def signed(assignment, signer=OPERATOR, uid=UID):
    body = assignment.to_line()
    return body, signer.assignment_headers(uid, body)


class Loader(BaseBackend):
    def __init__(self):
        super().__init__()
        self.is_loaded = asyncio.Event()

    async def _serve(self):
        await self.is_loaded.wait()
        self._mark_ready(ready_state().info)
        await asyncio.Event().wait()


class StandbyPod:
    def __init__(self, record, startup_s):
        self.is_warm, self.stop, self.chosen = asyncio.Event(), asyncio.Event(), []
        verifier = AssignmentVerifier(OPERATOR.public_key, UID)
        self.standby = Standby(
            self._warm, self._create_backend, verifier, record, startup_timeout_s=startup_s
        )
        self.task = asyncio.create_task(self.standby.run(self.stop, drain_seconds=0))

    async def _warm(self, is_assigned, on_warm):
        await self.is_warm.wait()
        on_warm()

    async def _create_backend(self, assignment):
        self.chosen.append(assignment)
        return Loader()

    async def put(self, body, headers):
        return (await self.http.put(SETTINGS_PATH, data=body, headers=headers)).status

    async def probes(self):
        return [(await self.http.get(path)).status for path in PROBES]

    async def state(self, query=""):
        return await (await self.http.get(STATE_PATH + query, headers=SIGNER.headers(UID))).json()


@pytest.fixture
def standing_by(tmp_path):
    @asynccontextmanager
    async def run(startup_s=600, record=tmp_path / "assignment.json"):
        pod = StandbyPod(record, startup_s)
        app = routes.create_app(pod.standby, Verifier(SIGNER.public_key, UID), Limits())
        async with (
            serve_app(app, bind("127.0.0.1", 0)) as port,
            aiohttp.ClientSession(f"http://127.0.0.1:{port}") as pod.http,
        ):
            yield pod
        pod.stop.set()
        await pod.task

    return run


async def test_it_is_alive_throughout_and_ready_only_as_a_replica(standing_by, monkeypatch):
    monkeypatch.setattr(routes.contract, "WAIT_S", 600)
    monkeypatch.setattr(startup_timer, "_FIRST_REQUEST_WAIT_S", 0)
    async with standing_by() as pod:
        assert await pod.probes() == [503, 200, 503]
        pod.is_warm.set()
        assert await pod.probes() == [200, 200, 503]
        assert (await pod.state())["stage"] == "standby"

        waiting = asyncio.create_task(pod.state("?wait"))
        assert await pod.put(*signed(CHAT)) == 204
        assert await pod.probes() == [200, 200, 503]
        assert not waiting.done()
        pod.standby.successor.is_loaded.set()
        assert (await waiting)["stage"] == "ready"
        assert await pod.probes() == [200, 200, 200]

        await pod.standby.startup_timer.is_over.wait()
        startup = (await pod.state())["startup"]
        assert startup["standby"]
        assert 0 < startup["load_s"] < startup["age_s"]
        assert "first_token_s" not in startup


async def test_only_the_operator_assigns_and_only_once(standing_by):
    other = CHAT.model_copy(update={"endpoint": "other"})
    resettled = CHAT.model_copy(update={"settings": RuntimeSettings(model="acme/other")})
    async with standing_by() as pod:
        body, _ = signed(CHAT)
        for headers in (
            {},
            SIGNER.headers(UID),
            signed(CHAT, signer=SIGNER)[1],
            signed(CHAT, uid="another")[1],
            signed(other)[1],
        ):
            assert await pod.put(body, headers) == 401
        assert await pod.put(b"{}", OPERATOR.assignment_headers(UID, b"{}")) == 400

        repinned = CHAT.model_copy(update={"pins": {"a": "b"}})
        given = [await pod.put(*signed(each)) for each in (CHAT, repinned, other, resettled)]
        assert given == [204, 204, 409, 409]
        pod.is_warm.set()  # it was claimed while it was warming
        await until(lambda: pod.chosen)
    async with standing_by() as restarted:
        assert [await restarted.put(*signed(each)) for each in (other, CHAT)] == [409, 204]
    assert pod.chosen == restarted.chosen == [CHAT]


async def test_it_serves_though_it_cannot_save_its_assignment(standing_by, tmp_path, caplog):
    async with standing_by(record=tmp_path / "absent/assignment.json") as pod:
        pod.is_warm.set()
        assert await pod.put(*signed(CHAT)) == 204
        await until(lambda: pod.chosen)
    assert "cannot be saved" in caplog.text


async def test_one_that_is_stopping_takes_no_assignment(standing_by):
    async with standing_by() as pod:
        pod.stop.set()
        await pod.task
        assert await pod.put(*signed(CHAT)) == 503


async def test_loading_has_a_limit_which_waiting_does_not_use_up(tmp_path):
    pod = StandbyPod(tmp_path / "assignment.json", startup_s=0.01)
    pod.is_warm.set()
    assert not (await asyncio.wait([pod.task], timeout=0.05))[0]
    pod.standby.assign(CHAT)
    with pytest.raises(FatalError, match=r"not loaded after 0\.01 s"):
        await pod.task


async def test_the_limit_ends_with_loading(tmp_path, monkeypatch):
    limits = []
    monkeypatch.setattr(
        asyncio, "timeout", lambda s: limits.append(asyncio.Timeout(1e12)) or limits[0]
    )
    pod = StandbyPod(tmp_path / "assignment.json", startup_s=600)
    pod.is_warm.set()
    pod.standby.assign(CHAT)
    while not limits:
        await asyncio.sleep(0)
    monkeypatch.undo()
    pod.standby.successor.is_loaded.set()
    await until(lambda: limits[0].when() is None)
    pod.stop.set()
    await pod.task


@pytest.mark.slow
def test_a_wake_imports_nothing_and_asks_the_hub_nothing(
    tiny_llama, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    request = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4}
    request |= {"sampling": {"seed": 1}, "ignore_eos": True}
    with Hub({"acme/tiny": tiny_llama}) as hub:
        start = starter(hub, tmp_path_factory)
        variables = {"operator_key": OPERATOR.public_key, "cache_dir": tmp_path / "cache"}
        with start(**variables) as first:
            pins = first.wait_for("ready").info.pins
            answer = list(events_in(first.generate(**request)))[1:-1]
            body, headers = signed(CHAT.model_copy(update={"pins": pins}))
            assert first.http.put(SETTINGS_PATH, content=body, headers=headers).status_code == 409

    with start(is_standby=True, **variables) as pod:
        pod.wait_for("standby")
        warmup_log = pod.log
        assert "WARNING" not in warmup_log
        assert not {"torch", "transformers", "huggingface_hub"} & set(warmup_log.split())
        assert pod.http.put(SETTINGS_PATH, content=body, headers=headers).status_code == 204
        pod.wait_for("ready")
        assert list(events_in(pod.generate(**request)))[1:-1] == answer
        assert "import time" not in pod.log.removeprefix(warmup_log)
        pod.process.send_signal(signal.SIGKILL)
    with start(is_standby=True, **variables) as restarted:
        assert restarted.wait_for("ready").info.pins == pins


@pytest.mark.slow
async def test_weights_are_cached_after_the_first_token_or_on_stopping(
    tiny_llama, tmp_path, monkeypatch
):
    monkeypatch.setattr(weight_cache, "_MIN_CHECKPOINT_BYTES", 0)
    monkeypatch.setattr(startup_timer, "_FIRST_REQUEST_WAIT_S", 600)

    def has_kept(name):
        return any((tmp_path / name).glob("models/*/weights-*.bin"))

    def start(name, **tuning):
        return running(
            tiny_llama, cache=ModelCache(tmp_path / name), quantize="int8", tuning=tuning
        )

    async with start("called") as replica:
        await replica.tokenize(TokenizeRequest(prompt="Hi"))
        assert not has_kept("called")
        await greedy(replica, "Hi")
        await until(lambda: has_kept("called"))
    async with start("stopped"), start("told not to", keeps_weights=False):
        assert not has_kept("stopped")
    assert (has_kept("stopped"), has_kept("told not to")) == (True, False)
