"""The one-node cluster with a pool on it, run by the real plans, preemptor and reservations."""

from dataclasses import dataclass, replace

from tests.operator.objects import (
    GPU,
    KEY,
    backing_off,
    exit_with,
    over_quota,
    pod,
    ready_state,
    unschedulable,
)
from tests.operator.simulator import DRAIN_S, Pod, Simulator
from wakeful_api.contract.replica import ReplicaState, Stage
from wakeful_api.resource.names import API_VERSION, POOL_KIND, POOL_LABEL, PoolKey
from wakeful_api.resource.standby import PoolStatus
from wakeful_api.resource.status import FailureReason
from wakeful_operator.controller.plan import plan
from wakeful_operator.kube.changes import Create, Delete
from wakeful_operator.kube.fields import format_timestamp
from wakeful_operator.standby.claims import AvailableStandbys
from wakeful_operator.standby.pod import StandbyPod
from wakeful_operator.standby.pool_plan import ObservedPool, plan_pool
from wakeful_operator.standby.reservations import Reservations
from wakeful_operator.standby.template import ResolvedPool
from wakeful_operator.workload.replica import Replica

POOL = PoolKey(KEY.namespace, "warm")
WARM_S = 4
CLAIMED_LOAD_S = 2
BRIEF = {"idleTimeout": 3, "scaleDownDelay": 2}


def pool_manifest(name=POOL.name, **spec):
    metadata = {"name": name, "namespace": POOL.namespace, "uid": "sbp", "resourceVersion": "1"}
    return {"apiVersion": API_VERSION, "kind": POOL_KIND, "metadata": metadata, "spec": spec}


def merged(base, fields):
    changed = base | {
        name: merged(base.get(name, {}), value) if isinstance(value, dict) else value
        for name, value in fields.items()
    }
    return {name: value for name, value in changed.items() if value is not None}


def standby_manifest(template, uid="standby", *, node="node", warm=True, restarts=0, **status):
    container = {"started": warm, "state": {"running": {}}, "restartCount": restarts}
    status.setdefault("container", container if node else None)
    manifest = pod(uid, node=node, port=node and 8000, **status)
    manifest["metadata"] |= template["metadata"]
    manifest["spec"] = template["spec"] | {"nodeName": node}
    return manifest


@dataclass
class BarePod(Pod):
    assigned_at: float | None = None
    restarts: int = 0

    @property
    def is_waiting(self):
        return POOL_LABEL in self.template["metadata"]["labels"]


class PoolSimulator(Simulator):
    def __init__(self, pool=None, **spec):
        super().__init__(**{"standbyPool": POOL.name, **spec})
        self.pool_spec, self.pool_status = pool or {}, PoolStatus()
        self._built_from = self.pod_quota = None
        self.claims, self.assignments, self.created_at, self.missed = [], [], [], 0

    @property
    def standbys(self):
        return [each for each in self._live() if each.is_bare and each.is_waiting]

    @property
    def claimed(self):
        return [each for each in self._live() if each.is_bare and not each.is_waiting]

    @property
    def ordinary(self):
        return [each for each in self._live() if not each.is_bare]

    def until(self, condition):
        for _ in range(60):
            if condition():
                return self
            self.run(1)
        raise AssertionError(f"not within a minute: {self.status} {self.pool_status}")

    def restart_operator(self):
        super().restart_operator()
        self._reservations = Reservations()

    def restart_container(self, each):
        each.assigned_at, each.restarts = None, each.restarts + 1

    def _live(self):
        return [each for each in self.pods if not each.gone_at]

    def _reconcile(self):
        if self._built_from != (self.pool_spec, self.installation):
            self._built_from = self.pool_spec, self.installation
            self._pool = ResolvedPool.of(pool_manifest(**self.pool_spec), self.installation, "key")
        self.preemptor.update_pool(POOL, self._standbys())
        super()._reconcile()

    def _preempt(self):
        super()._preempt()
        observed = ObservedPool(
            now=self.clock.now,
            status=self.pool_status,
            standbys=self._standbys(),
            num_reserved=len(self._reservations.of(POOL, self.clock.now)),
            victims=self.preemptor.victims(POOL),
            is_held_back=self.preemptor.holds_back(self._pool.template.pod),
        )
        planned = plan_pool(self._pool, observed, GPU)
        self.pool_status = planned.status
        for change in planned.changes:
            self._apply(change)

    def _standbys(self):
        waiting = (each for each in self.pods if each.is_bare and each.is_waiting)
        return [StandbyPod(self._observe(each).manifest) for each in waiting]

    def _plan(self, endpoint, observed):
        now, standbys = observed.now, self._standbys()
        replicas = [r for r in observed.replicas if not PoolKey.of_child(r.manifest)]
        observed = replace(observed, replicas=replicas)
        available = AvailableStandbys(self._pool, [each for each in standbys if each.is_claimable])
        available = available if endpoint.spec.standby_pool else AvailableStandbys()
        planned = plan(endpoint, observed, self.installation, self._state, available)
        self._reservations.release(self.key, observed.replicas, now)
        self.claims += planned.claims.made
        self.missed += planned.claims.missed
        for claim in planned.claims.made:
            self._reservations.reserve(claim.assignment.pod.uid, POOL, self.key, now)
            target = self._find(claim.assignment.pod.uid)
            target.template = merged(target.template, claim.patch.fields)
        for assignment in [
            *(claim.assignment for claim in planned.claims.made),
            *planned.claims.resends,
        ]:
            self.assignments.append(assignment)
            target = self._find(assignment.pod.uid)
            target.model = assignment.body.settings.model
            target.assigned_at = target.assigned_at or now
        return planned

    def _admit(self, deployment, created):
        if self.pod_quota is None or len(self.pods) < self.pod_quota:
            return super()._admit(deployment, created)
        self._backing_off.add(deployment["metadata"]["name"])
        refusal = over_quota(1, self.pod_quota, self.pod_quota)
        refusal["message"] = refusal["message"].replace(f"requests.{GPU}", "pods")
        deployment["status"] = {"conditions": [refusal]}
        return False

    def _find(self, uid):
        return next(each for each in self.pods if each.uid == uid)

    def _apply(self, change):
        match change:
            case Create(manifest):
                gpus = self._pool.template.shape.gpus
                self.pods.append(BarePod(next(self._uids), "", manifest, "", gpus, 1, is_bare=True))
                self.created_at.append(self.clock.now)
            case Delete({"kind": "Pod", "metadata": {"uid": uid}}) if self._find(uid).is_bare:
                target = self._find(uid)
                target.gone_at = self.clock.now + (DRAIN_S if target.scheduled_at else 0)
            case _:
                super()._apply(change)

    def _observe(self, each):
        if not each.is_bare:
            return super()._observe(each)
        now, state, status = self.clock.now, None, {}
        if not each.scheduled_at:
            status = unschedulable(f"Insufficient {each.lacks}") if each.lacks else {"node": None}
        elif each.assigned_at is None:
            status = {"warm": now - each.scheduled_at >= WARM_S}
            state = ReplicaState(stage=Stage.STANDBY)
        elif now - each.assigned_at < CLAIMED_LOAD_S:
            state = ReplicaState(stage=Stage.LOADING)
        elif each.model in self.missing_models:
            status = {"container": backing_off(exit_with(FailureReason.MODEL_NOT_FOUND))}
        else:
            status, state = {"ready": True}, ready_state(each.model)
        manifest = standby_manifest(each.template, each.uid, restarts=each.restarts, **status)
        if each.gone_at:
            manifest["metadata"]["deletionTimestamp"] = format_timestamp(each.gone_at)
        return Replica(manifest, state, in_flight=each.in_flight)


def asleep(pool=None, *, autoscaling=None, **spec):
    """The endpoint has proved itself, and the pool is full."""
    cluster = PoolSimulator(pool, autoscaling=BRIEF | (autoscaling or {}), **spec).run(1)
    cluster.until(lambda: cluster.status.phase == "Sleeping" and not cluster.ordinary)
    cluster.until(lambda: cluster.pool_status.condition("Progressing").reason == "Full")
    return cluster.forget_history()


def awake(pool=None, *, load=1, **spec):
    cluster = asleep(pool, **spec)
    cluster.load = load
    return cluster.run(10).forget_history()
