import asyncio
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from tests.operator.objects import KEY, pod, ready_state, until
from wakeful_api.contract.replica import STATE_PATH, ReplicaState, Stage, Startup
from wakeful_operator.tasks import Tasks
from wakeful_operator.workload import prober as probes_module
from wakeful_operator.workload.prober import Prober


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(probes_module, "_EAGER_INTERVAL_S", 0.002)
    monkeypatch.setattr(probes_module, "_WARNING_INTERVAL_S", 0)


@asynccontextmanager
async def probing(signer):
    """Ends only when every probe has stopped by itself."""

    async def last_warning(manifest):
        return f"{manifest['metadata']['name']} cannot mount"

    marked = []
    async with (
        asyncio.timeout(10),
        aiohttp.ClientSession() as session,
        asyncio.TaskGroup() as group,
    ):
        yield Prober(signer, session, Tasks(group), last_warning, marked.append), marked


def replying(*bodies):
    """Gives each in turn, and then keeps to the last."""
    waiting = list(bodies)

    async def answer(_):
        body = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        return web.Response(status=body) if isinstance(body, int) else web.Response(body=body)

    return answer


async def test_a_pod_is_followed_through_bad_answers_until_it_is_ready(signer, serve_pod):
    loading = ReplicaState(stage=Stage.LOADING).to_line()
    answer = replying(500, b"<html>", b'{"stage": "new"}', loading, ready_state().to_line())
    port = await serve_pod("pod", STATE_PATH, answer)
    async with probing(signer) as (probes, marked):
        assert not probes.observe(KEY, [pod(port=port)])[0].is_ready
        await until(lambda: marked == [KEY, KEY])
        [replica] = probes.observe(KEY, [pod(port=port)])
        assert replica.is_ready  # before the kubelet knows
        assert replica.state == ready_state()
        probes.observe(KEY, [pod(port=port, ready=True)])


async def test_a_restart_voids_what_the_pod_said(signer, serve_pod):
    port = await serve_pod("pod", STATE_PATH, replying(ready_state().to_line()))
    async with probing(signer) as (probes, marked):
        probes.observe(KEY, [pod(port=port, ready=True)])
        await until(lambda: marked)
        [replica] = probes.observe(KEY, [pod(port=port, container={"restartCount": 1})])
        assert (replica.is_ready, replica.restarts_when_ready) == (False, 0)
        probes.observe(KEY, [])


async def test_a_replica_has_served_even_if_it_dies_before_the_kubelet_looks(signer, serve_pod):
    port = await serve_pod("pod", STATE_PATH, replying(ready_state().to_line()))
    async with probing(signer) as (probes, marked):
        probes.observe(KEY, [pod(port=port)])
        await until(lambda: marked)
        probes.observe(KEY, [pod(port=port)])
        [replica] = probes.observe(KEY, [pod(port=port, container={"restartCount": 1})])
        probes.observe(KEY, [])
    assert replica.restarts_when_ready == 0


async def test_a_pod_with_no_address_is_explained_by_its_events(signer):
    async with probing(signer) as (probes, marked):
        probes.observe(KEY, [pod()])
        await until(lambda: marked)
        assert probes.observe(KEY, [pod()])[0].warning == "pod cannot mount"
        assert probes.observe(KEY, [pod(phase="Failed")])[0].warning is None


RUNNING = {"state": {"running": {}}, "started": True}
# The kubelet's word, the gateway's, and the container.
MISSED = {
    "by a gateway": (True, {"pod"}, RUNNING, True),
    "by the kubelet, or with its node": (False, set(), RUNNING, True),
    "by nobody but the operator": (True, set(), RUNNING, False),
    "while it loads": (False, {"pod"}, RUNNING | {"started": False}, False),
    "while it awaits a restart": (False, {"pod"}, {"state": {"waiting": {}}}, False),
}


@pytest.mark.parametrize(("ready", "reported", "container", "is_lost"), MISSED.values(), ids=MISSED)
async def test_it_takes_two_witnesses_to_lose_a_replica(
    signer, serve_pod, monkeypatch, ready, reported, container, is_lost
):
    monkeypatch.setattr(probes_module, "_ANSWER_S", 0.02)
    asked = []

    async def hang(request):
        asked.append(request)
        await asyncio.Event().wait()

    manifest = pod(port=await serve_pod("pod", STATE_PATH, hang), ready=ready, container=container)
    async with probing(signer) as (probes, _):
        probes.observe(KEY, [manifest], reported)
        await until(lambda: len(asked) > 1)
        [replica] = probes.observe(KEY, [manifest], reported)
        assert (replica.silent_s is not None) == is_lost
        assert replica.is_ready == (ready and not is_lost)
        probes.observe(KEY, [])


@pytest.mark.parametrize("answer", [401, ready_state().to_line()])
async def test_a_replica_that_answers_the_operator_is_not_lost(signer, serve_pod, answer):
    asked = []

    async def reply(request):
        asked.append(request)
        return await replying(answer)(request)

    manifest = pod(port=await serve_pod("pod", STATE_PATH, reply), ready=True, container=RUNNING)
    async with probing(signer) as (probes, _):
        probes.observe(KEY, [manifest], {"pod"})
        await until(lambda: len(asked) > 1)
        assert probes.observe(KEY, [manifest], {"pod"})[0].is_ready
        probes.observe(KEY, [])


async def test_a_ready_pod_is_followed_until_its_first_token(signer, serve_pod):
    def said(**startup):
        return ready_state().model_copy(update={"startup": Startup(**startup)}).to_line()

    # Its age as a standby says nothing of the wake, and a slow answer makes it seem younger.
    answers = (
        said(age_s=9000),
        said(age_s=500, standby=True),
        said(age_s=1, standby=True, is_over=True),
    )
    manifest = pod(port=await serve_pod("pod", STATE_PATH, replying(*answers)), ready=True)
    async with probing(signer) as (probes, marked):
        probes.observe(KEY, [manifest])
        await until(lambda: len(marked) == 2)
        [replica] = probes.observe(KEY, [manifest])
    assert time.time() - replica.began_at == pytest.approx(500, abs=60)
