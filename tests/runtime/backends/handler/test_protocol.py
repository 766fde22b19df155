"""What the real SDK does too rarely, or too slowly, to be waited for."""

import asyncio

import aiohttp
import pytest

from tests.runtime.backends.handler.harness import TOKEN
from wakeful_api.contract.errors import FatalError, RequestError
from wakeful_api.contract.running import Returned
from wakeful_runtime.backends.handler import backend, worker

pytestmark = pytest.mark.slow


@pytest.fixture
async def connect(start, monkeypatch):
    monkeypatch.setattr(worker, "_MAX_POLL_S", 0.05)
    monkeypatch.setattr(backend, "_EXITED_AFTER_S", 0)
    sessions = []

    async def connect_worker(**limits):
        pod = start(**limits)
        url = f"http://127.0.0.1:{pod.port}"
        sessions.append(http := aiohttp.ClientSession(url, headers={"Authorization": TOKEN}))
        assert (await http.get("/job-take/w?v=1&job_in_progress=0")).status == 204
        return pod, http

    yield connect_worker
    for session in sessions:
        await session.close()


async def hand_over(pod, http):
    result = asyncio.create_task(pod.result(None, id="j"))
    await asyncio.sleep(0)
    assert await (await http.get("/job-take/w")).json() == {"id": "j", "input": None}
    return result


async def test_a_repeated_result_and_late_progress_change_nothing(connect):
    pod, http = await connect()
    result = await hand_over(pod, http)
    for body in ('{"output": 1}', '{"output": 2}', '{"status": "IN_PROGRESS", "output": 3}'):
        assert (await http.post("/job-done/w/j", data=body, headers={"X-Request-ID": "k"})).ok
    assert await result == Returned(output=1)


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b'{"output": ' + b"[" * 10**4])
async def test_an_unreadable_result_fails_its_job(connect, body):
    pod, http = await connect()
    result = await hand_over(pod, http)
    await http.post("/job-done/w/j", data=body)
    assert (await result).error.startswith("The output cannot be read.")


async def test_only_the_pods_own_worker_is_authorized(connect):
    pod, http = await connect()
    result = await hand_over(pod, http)
    stranger = {"Authorization": "é"}
    assert (await http.get("/job-take/w", headers=stranger)).status == 429
    assert (await http.post("/job-done/w/j", data="{}", headers=stranger)).status == 401
    await http.post("/job-done/w/j", data='{"output": 1}')
    assert await result == Returned(output=1)


async def test_pings_that_never_name_a_job_do_not_end_one(connect):
    pod, http = await connect()
    result = await hand_over(pod, http)
    for _ in range(5):
        await http.get("/ping/w?runpod_version=1")
    await http.post("/job-done/w/j", data="{}")
    assert await result == Returned()


async def test_a_job_is_not_missed_while_the_worker_cannot_have_read_it(connect):
    pod, http = await connect()
    result = await hand_over(pod, http)

    async def ping_without_it():
        for _ in range(5):
            await http.get("/ping/w?job_id=blocking")

    await ping_without_it()
    assert not result.done()
    await http.get("/job-take/w?job_in_progress=1")
    await ping_without_it()
    assert "without sending a result" in (await result).error


async def test_a_job_that_outlasts_the_drain_is_lost(connect):
    pod, http = await connect(drain_seconds=0.05)
    result = await hand_over(pod, http)
    pod.stop.set()
    with pytest.raises(RequestError) as caught:
        await result
    assert caught.value.problem.code == "replica_lost"


async def test_an_idle_worker_that_stops_asking_is_replaced(connect):
    pod, _ = await connect(handler_silence_seconds=0.2)
    with pytest.raises(RequestError) as caught:
        await pod.result({})
    assert caught.value.problem.code == "replica_busy"
    assert "has not asked for one" in (await pod.reaches("spent")).trouble


async def test_a_worker_that_never_asks_fails_the_start(start):
    with pytest.raises(FatalError, match=r"HandlerFailed: .* runpod\.serverless\.start"):
        await start(handler_start_seconds=0.05).task
