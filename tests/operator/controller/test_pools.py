"""The controller over local mode's API server, with small HTTP servers for pods."""

import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.operator.objects import KEY, endpoint_manifest, over_quota, pod, until
from tests.operator.standby.simulator import POOL, pool_manifest
from wakeful_api.contract.replica import SETTINGS_PATH, Assignment
from wakeful_api.contract.signing import AssignmentVerifier, Signer
from wakeful_api.kube import KubeError
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import ENDPOINT_LABEL, KIND, POOL_KIND, POOL_LABEL
from wakeful_cli.local.cluster import LocalCluster
from wakeful_operator.controller import pools
from wakeful_operator.controller.reconciler import running_controller
from wakeful_operator.kube.changes import Create, Patch
from wakeful_operator.kube.cluster import WriteRejected
from wakeful_operator.metrics.registry import OperatorMetrics
from wakeful_operator.resources.revision import Revision
from wakeful_operator.settings import Installation
from wakeful_operator.standby import assignments, template

OWN_SIGNER = Signer.generate()


class World(LocalCluster):
    def __init__(self, signer):
        super().__init__(lambda _, event: self.events.append(event.reason))
        self.signer, self.metrics, self.events = signer, OperatorMetrics(), []
        self.before = lambda change: None
        self.answers = []
        """Statuses for the next assignments, which otherwise get 204."""
        self.assigned = defaultdict(list)

    async def apply(self, change):
        await asyncio.sleep(0)  # as over a network, other workers run meanwhile
        self.before(change)
        return await super().apply(change)

    async def handle(self, request):
        if request.path != SETTINGS_PATH:
            return web.Response(status=404)
        body = await request.read()
        port = request.url.port
        [uid] = (uid for uid, known in self._ports.items() if known == port)
        AssignmentVerifier(OWN_SIGNER.public_key, uid).check(request.headers["Authorization"], body)
        self.assigned[uid].append(Assignment.model_validate_json(body).endpoint)
        return web.Response(status=self.answers.pop(0) if self.answers else 204)

    @asynccontextmanager
    async def operated(self):
        self.metrics = OperatorMetrics()
        async with running_controller(
            self, Installation(), self.signer, self.metrics, OWN_SIGNER
        ) as controller:
            kinds = KIND, POOL_KIND, "Deployment", "ConfigMap", "Pod"
            for manifest in (each for kind in kinds for each in self.find(kind)):
                controller.cache.put(manifest)
            self._watchers = [(controller.cache, kinds)]
            controller.start()
            yield controller

    async def fill(self, size):
        """Makes the pool, and starts its first standbys. Later ones never get warm."""
        self._ports = {}
        self.save(pool_manifest(size=size))
        await until(lambda: len(self.pods(POOL_LABEL)) == size)
        for each in self.pods(POOL_LABEL):
            server = await self.stack.enter_async_context(RawTestServer(self.handle))
            self._ports[each["metadata"]["uid"]] = server.port
            self.run(each)
        await until(lambda: self.pool_status.get("readyReplicas") == size)

    def run(self, manifest, restarts=0):
        container = {"started": True, "state": {"running": {}}, "restartCount": restarts}
        running = pod(port=self._ports[manifest["metadata"]["uid"]], container=container)
        self.patch(manifest, {name: running[name] for name in ("spec", "status")})

    async def add_sleeper(self, name=KEY.name):
        manifest = endpoint_manifest(name, standbyPool=POOL.name)
        installation = Installation(
            public_key=self.signer.public_key, operator_key=OWN_SIGNER.public_key
        )
        revision = Revision.of(InferenceEndpoint.model_validate(manifest), installation)
        self.save(manifest | {"status": {"servingRevision": revision.id}})
        # Without its Deployment a revision counts as unproved, so it is let make that first.
        await until(lambda: self.get(KIND, KEY.namespace, name)["status"].get("phase"))
        self.patch(
            self.get(KIND, KEY.namespace, name),
            {"status": {"servingRevision": revision.id, "desiredReplicas": 0}},
        )
        await until(lambda: self.deployed().get(name) == 0)

    def wake(self, name=KEY.name):
        self.patch(self.get(KIND, KEY.namespace, name), {"spec": {"replicas": 1}})

    def pods(self, label):
        pods = (each for each in self.find("Pod") if "deletionTimestamp" not in each["metadata"])
        return [each for each in pods if label in each["metadata"]["labels"]]

    def deployed(self):
        return {
            each["metadata"]["labels"][ENDPOINT_LABEL]: each["spec"]["replicas"]
            for each in self.find("Deployment")
        }

    def claims(self, outcome):
        labels = {"namespace": POOL.namespace, "pool": POOL.name, "outcome": outcome}
        name = "wakeful_operator_standby_claims_total"
        return self.metrics.registry.get_sample_value(name, labels)

    @property
    def pool_status(self):
        return self.get(POOL_KIND, POOL.namespace, POOL.name).get("status", {})


@pytest.fixture
async def world(signer, monkeypatch):
    monkeypatch.setattr(assignments, "_INITIAL_BACKOFF_S", 0)
    monkeypatch.setattr(pools, "_CLAIM_PAUSE_S", 0)
    world = World(signer)
    async with AsyncExitStack() as world.stack:
        yield world


async def test_of_endpoints_that_wake_together_each_standby_goes_to_one(world):
    names = ["a", "b", "c", "d"]
    async with world.operated():
        await world.fill(2)
        for name in names:
            await world.add_sleeper(name)
        for name in names:
            world.wake(name)
        await until(lambda: len(world.assigned) == sum(world.deployed().values()) == 2)

        owners = {
            each["metadata"]["uid"]: [each["metadata"]["ownerReferences"][0]["uid"]]
            for each in world.pods(ENDPOINT_LABEL)
        }
        assert owners == world.assigned
        claimants = {
            each["metadata"]["labels"][ENDPOINT_LABEL] for each in world.pods(ENDPOINT_LABEL)
        }
        assert claimants == {name for name, count in world.deployed().items() if count == 0}
        assert [world.claims(each) for each in ("claimed", "empty", "failed")] == [2, 2, 0]
        assert world.pods(POOL_LABEL) == []  # no refill while they load


def lose_the_race(world, change):
    world.patch(change.manifest, {"metadata": {"labels": {"touched": "yes"}}})


def vanish(world, change):
    world.remove(change.manifest)


def be_denied(world, change):
    raise KubeError(403, "a webhook says no")


@pytest.mark.parametrize("failure", [lose_the_race, vanish, be_denied])
@pytest.mark.parametrize("size", [1, 2])
async def test_a_claim_that_fails_sends_no_settings_and_the_wake_goes_on(world, failure, size):
    def before(change):
        if isinstance(change, Patch) and change.is_guarded and not lost:
            lost.append(change.manifest["metadata"]["uid"])
            failure(world, change)

    lost, world.before = [], before
    async with world.operated():
        await world.fill(size)
        await world.add_sleeper()
        world.wake()
        await until(lambda: world.assigned or world.deployed()[KEY.name])
        assert lost[0] not in world.assigned
        assert (len(world.assigned), world.deployed()[KEY.name]) == (size - 1, 2 - size)
        assert world.claims("failed") == 1


async def test_settings_are_sent_until_taken_and_again_after_a_restart(world):
    world.answers = [503, 503]
    async with world.operated():
        await world.fill(1)
        await world.add_sleeper()
        world.wake()
        await until(lambda: sum(map(len, world.assigned.values())) == 3)
        [replica], [sent] = world.pods(ENDPOINT_LABEL), world.assigned.values()
        world.run(replica, restarts=1)
        await until(lambda: len(sent) == 4)
    async with world.operated():
        await until(lambda: len(sent) == 5)
    assert (len(set(sent)), len(world.pods(ENDPOINT_LABEL))) == (1, 1)
    assert world.deployed() == {KEY.name: 0}


@pytest.mark.parametrize("answer", [401, 409, 503])
async def test_a_standby_that_will_not_take_its_settings_is_replaced(world, monkeypatch, answer):
    if answer == 503:
        monkeypatch.setattr(assignments, "_TIMEOUT_S", 0)
    world.answers = [answer]
    async with world.operated():
        await world.fill(1)
        await world.add_sleeper()
        world.wake()
        await until(lambda: world.deployed()[KEY.name] == 1)
        assert (world.pods(ENDPOINT_LABEL), len(world.assigned)) == ([], 1)
        assert world.claims("failed") == 1


async def test_a_wake_does_not_try_each_standby_of_a_node_that_may_be_lost(world, monkeypatch):
    monkeypatch.setattr(assignments, "_TIMEOUT_S", 0)
    world.answers = [503] * 3
    async with world.operated():
        await world.fill(3)
        await world.add_sleeper()
        world.wake()
        await until(lambda: world.deployed()[KEY.name] == 1)
        assert (len(world.assigned), len(world.pods(POOL_LABEL))) == (1, 2)


async def test_a_pool_waits_for_room_in_a_quota_and_that_is_no_error(world, monkeypatch):
    def refuse(change):
        if isinstance(change, Create) and len(attempts) < 3:
            attempts.append(world.pool_status.get("conditions", [{}])[0].get("reason"))
            raise WriteRejected(over_quota(1, 1, 1)["message"])

    monkeypatch.setattr(pools, "_QUOTA_RETRY_S", 0)
    attempts, world.before = [], refuse
    async with world.operated():
        await world.fill(1)
    assert attempts == [None, "WaitingForGPU", "WaitingForGPU"]
    assert world.metrics.registry.get_sample_value("wakeful_operator_reconcile_errors_total") == 0


async def test_a_pool_that_trips_the_operator_harms_no_other(world, monkeypatch):
    def trip(pool, *rest):
        if pool.metadata.name == "odd":
            raise ArithmeticError
        return build(pool, *rest)

    build = template.build_standby
    monkeypatch.setattr(template, "build_standby", trip)
    world.save(pool_manifest("odd") | {"metadata": {"name": "odd", "namespace": "other"}})
    async with world.operated():
        await world.fill(1)


async def test_a_new_operator_knows_the_standbys_before_its_first_plan(world):
    async with world.operated():
        await world.fill(1)
    async with world.operated() as controller:
        assert controller.preemptor.decision(KEY).standbys_hold_quota


async def test_a_refusal_is_reported_once_and_a_foreign_pod_is_left_alone(world):
    def refuse(change):
        if isinstance(change, Create):
            attempts.append(change)
            raise WriteRejected(f'pods "warm-{len(attempts)}" is forbidden: violates PodSecurity')

    attempts, world.before = [], refuse
    stranger = pod(port=1, container={"started": True})
    stranger["metadata"]["labels"] = {POOL_LABEL: POOL.name}
    world.save(stranger)
    async with world.operated():
        world.save(pool_manifest())
        await until(lambda: len(attempts) >= 2 and world.events)
    assert (world.events, len(world.pods(POOL_LABEL))) == (["PodRejected"], 1)
    message = world.pool_status["conditions"][0]["message"]
    assert message.startswith("A standby is forbidden: violates PodSecurity.")


async def test_a_sleeping_endpoint_hears_that_its_pool_has_come_and_gone(world):
    def reason():
        return world.get(KIND, *KEY)["status"]["conditions"][-1]["reason"]

    async with world.operated():
        await world.add_sleeper()
        assert reason() == "PoolNotFound"
        await world.fill(1)
        await until(lambda: reason() == "Fits")
        world.delete(world.get(POOL_KIND, POOL.namespace, POOL.name))
        await until(lambda: reason() == "PoolNotFound" and world.claims("claimed") is None)
