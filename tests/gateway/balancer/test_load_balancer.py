import asyncio

import pytest

from tests.gateway.harness import endpoint, text_of, until
from wakeful_api.contract.replica import Stage
from wakeful_api.resource.names import ENDPOINT_LABEL, REVISION_LABEL

SCALING = {"targetConcurrency": 4, "maxReplicas": 5}


async def slow_replicas(gateway, count, **options):
    replicas = await gateway.replicas(count, **options)
    for replica in replicas:
        replica.gate.clear()
    return replicas


async def slow_replica(gateway):
    replica = await gateway.replica()
    replica.gate.clear()
    return replica


async def finish(tasks, *replicas):
    for replica in replicas:
        replica.gate.set()
    assert {text_of(reply) for reply in await asyncio.gather(*tasks)} == {"one two"}


async def test_simultaneous_requests_spread_evenly(gateway):
    replicas = await slow_replicas(gateway, 4)
    tasks = [gateway.ask() for _ in range(64)]
    await until(lambda: sum(replica.open for replica in replicas) == 64)
    assert [replica.open for replica in replicas] == [16] * 4
    await finish(tasks, *replicas)


async def test_counts_follow_the_uid_when_a_pod_is_made_again_under_its_name(gateway):
    [old] = await slow_replicas(gateway, 1, capacity=1)
    first = gateway.ask()
    await until(lambda: old.open)
    gateway.cache.drop(old.pod())
    [new] = await slow_replicas(gateway, 1, capacity=1)
    second = gateway.ask()
    await until(lambda: new.open)
    assert (await gateway.demand())[0].in_flight == {old.uid: 1, new.uid: 1}

    await finish([first], old)
    assert (await gateway.demand())[0].in_flight == {new.uid: 1}
    await finish([second], new)
    assert (await gateway.demand())[0].in_flight == {}


async def test_a_replica_gets_no_more_than_its_capacity(gateway):
    [replica] = await slow_replicas(gateway, 1, capacity=3)
    tasks = [gateway.ask() for _ in range(5)]
    await gateway.reaches("held_requests", 2)
    assert await gateway.metric("in_flight_requests") == 3
    await finish(tasks, replica)


async def test_a_backlog_spreads_over_replicas_as_they_come(gateway):
    gateway.cache.put(endpoint(autoscaling=SCALING))
    tasks = [gateway.ask() for _ in range(40)]
    await gateway.reaches("held_requests", 40)
    replicas = []
    for held in (36, 32, 28, 24, 0):
        replicas.append(await slow_replica(gateway))
        await gateway.reaches("held_requests", held)
    await until(lambda: [replica.open for replica in replicas] == [8] * 5)
    await finish(tasks, *replicas)


async def test_a_slow_wake_does_not_use_up_the_backlogs_reservation(rig):
    rig.cache.put(endpoint(autoscaling=SCALING))
    await rig.start(share_seconds=0.3)
    tasks = await rig.hold("abcdef")
    await asyncio.sleep(0.3)
    replica = await slow_replica(rig)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(until(lambda: replica.open > 4), 0.1)
    await finish(tasks, replica)


NEVER_COMES = {
    "the reservation runs out": ({"share_seconds": 0.05}, {}),
    "the hold would time out first": ({}, {"holdTimeout": "50ms"}),
}


@pytest.mark.parametrize(("settings", "scaling"), NEVER_COMES.values(), ids=NEVER_COMES)
async def test_a_replica_that_never_comes_starves_nobody(rig, settings, scaling):
    rig.cache.put(endpoint(autoscaling=SCALING | scaling, status={"desiredReplicas": 3}))
    await rig.start(**settings)
    [replica] = await slow_replicas(rig, 1)
    tasks = [rig.ask() for _ in range(10)]
    await until(lambda: replica.open == 10)
    await finish(tasks, replica)


async def test_a_fixed_count_expects_no_more_replicas(gateway):
    gateway.cache.put(endpoint(autoscaling=SCALING, replicas=1, status={"desiredReplicas": 1}))
    [replica] = await slow_replicas(gateway, 1)
    tasks = [gateway.ask() for _ in range(10)]
    await until(lambda: replica.open == 10)
    await finish(tasks, replica)


POD_CHANGES = {
    "terminating": {"ready": True, "deletionTimestamp": "2026-01-01T00:00:00Z"},
    "without an address": {"ready": True, "ip": None},
    "no longer ready": {"ready": False},
    "without labels": {"ready": True, "labels": {}},
    "given to another endpoint": {"labels": {ENDPOINT_LABEL: "other", REVISION_LABEL: "r1"}},
    "of another revision": {"ready": True, "revision": "r2"},
}


@pytest.mark.parametrize("change", POD_CHANGES.values(), ids=POD_CHANGES)
async def test_a_pod_that_leaves_finishes_its_answer_and_gets_no_more(gateway, change):
    [leaving] = await slow_replicas(gateway, 1)
    gateway.cache.put(leaving.pod(ready=True))
    running = gateway.ask("running")
    await until(lambda: leaving.open)

    gateway.cache.put(leaving.pod(**change))
    later = await gateway.hold(["later"])
    await asyncio.sleep(0.1)
    staying = await gateway.replica()

    await finish([running, *later], leaving)
    assert (leaving.prompts, staying.prompts) == (["running"], ["later"])


RETURNS = {"restarted": {"restarts": 1}, "ready again": {"ready": True}}


@pytest.mark.parametrize("change", RETURNS.values(), ids=RETURNS)
async def test_a_pod_comes_back_once_it_probes_well(gateway, change):
    [replica] = await gateway.replicas(1)
    gateway.cache.put(replica.pod(ready=True))
    replica.stage, probes = Stage.LOADING, replica.probes
    gateway.cache.put(replica.pod(ready=False))
    gateway.cache.put(replica.pod(**change))
    tasks = await gateway.hold(["Hi"])
    await until(lambda: replica.probes > probes)
    assert replica.prompts == []

    replica.stage = Stage.READY

    await finish(tasks)
