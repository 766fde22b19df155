import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from tests.operator.objects import GPU, Clock, until
from wakeful_api.kube import KubeError
from wakeful_api.resource.names import EndpointKey
from wakeful_operator.metrics.registry import OperatorMetrics
from wakeful_operator.preemption.arbiter import GpuArbiter
from wakeful_operator.preemption.model import Excuse, Holding, Stake, Want
from wakeful_operator.preemption.notes import SERVED
from wakeful_operator.preemption.preemptor import Line
from wakeful_operator.preemption.share import Share
from wakeful_operator.resources.requests import ResourceList
from wakeful_operator.settings import Gpu, GpuSharing

ONE = ResourceList(1)
POD = Holding("pod", "team", "node", {}, ONE, is_ready=True)
IDLE = Stake(EndpointKey("team", "old"), 0, {}, ONE, holdings=(POD,), idle_s=60, replicas=1)
WAITER = Stake(EndpointKey("team", "new"), 1, {}, ONE, want=Want(is_refused=True, is_urgent=True))
STANDBY = {
    "metadata": {"uid": "standby", "namespace": "team"},
    "spec": {"nodeName": "other", "containers": [{"resources": {"limits": {GPU: "1"}}}]},
}


class NamespacedCluster:
    def __init__(self):
        self.events, self.metrics = [], OperatorMetrics()

    async def request(self, *_, **__):
        raise KubeError(403, "nodes is forbidden")

    async def record_event(self, manifest, notice):
        self.events.append((manifest, notice.reason, notice.message))


@asynccontextmanager
async def contest(cluster, standbys=(), **sharing):
    gpu = Gpu(sharing=GpuSharing(**sharing))
    arbiter = GpuArbiter(gpu, cluster, cluster.metrics, lambda key: key.name, lambda _: None)
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(arbiter.run(cluster, lambda: standbys))
        for stake in (IDLE, WAITER):
            await arbiter.note(stake.key, stake)
        await asyncio.sleep(0)
        yield arbiter
        running.cancel()


async def test_giving_way_is_announced_and_counted_once_it_has_happened():
    async with contest(cluster := NamespacedCluster()) as arbiter:
        await until(lambda: arbiter.share(IDLE.key).yielding)
        assert arbiter.share(IDLE.key) == Share(frozenset({"pod"}), keep=0, note="new")
        assert cluster.events == []

        for _ in range(2):
            await arbiter.note(IDLE.key, replace(IDLE, lowered_to=0))

    message = "It found no free GPU, and is given those of old, which was idle."
    assert cluster.events == [("new", "ReclaimedGPU", message)]
    labels = {"namespace": "team", "endpoint": "old"}
    assert (
        cluster.metrics.registry.get_sample_value("wakeful_operator_gpu_yields_total", labels) == 1
    )


async def test_no_endpoint_gives_way_while_a_standby_can():
    async with contest(NamespacedCluster(), [STANDBY]) as arbiter:
        await until(lambda: arbiter.share(WAITER.key).note == SERVED)
        assert not arbiter.share(IDLE.key).yielding


async def test_sharing_can_be_turned_off():
    async with contest(NamespacedCluster(), scope="none") as arbiter:
        assert arbiter.share(IDLE.key) == arbiter.share(WAITER.key) == Share()


def test_a_waiter_whose_new_pod_never_comes_stops_holding_others_back():
    line = Line(GpuSharing(), lambda _: None, clock := Clock())
    lesser = replace(WAITER, key=EndpointKey("team", "lesser"), priority=0)
    line.note(IDLE.key, IDLE)
    line.note(WAITER.key, WAITER)
    line.note(WAITER.key, replace(WAITER, want=Want(is_refused=False, is_urgent=True)))

    def stands_back_after(seconds):
        clock.now += seconds
        line.note(lesser.key, lesser)
        line.settle({"node": None})
        return line.share(lesser.key).stands_back

    assert [stands_back_after(10), stands_back_after(10)] == [True, False]


def test_a_pod_that_will_not_stop_is_not_waited_for():
    line = Line(GpuSharing(), lambda _: None, clock := Clock())
    hung = replace(POD, uid="hung", is_leaving=True)
    line.note(IDLE.key, IDLE)
    line.note(key := EndpointKey("team", "hung"), Stake(key, 0, {}, ONE, holdings=(hung,)))

    def asked_after(seconds):
        clock.now += seconds
        line.note(WAITER.key, WAITER)
        line.settle({"node": None})
        return line.share(IDLE.key).yielding

    assert [asked_after(0), asked_after(29), asked_after(1)] == [set(), set(), {"pod"}]


@pytest.mark.parametrize(("is_hung", "asked"), [(False, {"pod"}), (True, set())])
def test_a_standby_and_a_replica_that_is_idle_later_make_room_together(is_hung, asked):
    line, two = Line(GpuSharing(), lambda _: None, clock := Clock()), ResourceList(2)
    for excuse in (Excuse.BUSY, None):
        line.note(IDLE.key, replace(IDLE, excuse=excuse))
        line.note(WAITER.key, replace(WAITER, requests=two))
        line.note_standbys([replace(POD, uid="standby", is_leaving=is_hung)])
        line.settle({"node": None})
        clock.now += 100
    assert line.share(IDLE.key).yielding == asked
