"""The operator's whole policy for one pool, as a pure function."""

from collections.abc import Set
from dataclasses import dataclass, field

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import POOL_LABEL
from wakeful_api.resource.standby import PoolCondition, PoolStatus
from wakeful_api.resource.status import FailureReason
from wakeful_operator.controller.observed import Replica
from wakeful_operator.kube.changes import Change, Create, Delete, converge
from wakeful_operator.kube.events import KubeEvent
from wakeful_operator.standby.pod import StandbyPod
from wakeful_operator.standby.template import ResolvedPool, StandbyTemplate
from wakeful_operator.status.conditions import build_condition
from wakeful_operator.status.phase import ConditionState
from wakeful_operator.workload.admission import (
    PodAdmissionError,
    ended_at,
    eviction_of,
    pod_rejected,
    sentence,
)
from wakeful_operator.workload.health import Health, Wait, WaitReason

_GRACE_S = 2  # a standby has nothing to drain
# A node that turns a pod away would do so to the next, as fast as they could be made.
_REPLACED_AFTER_S = 30
_WARNINGS = {*FailureReason, WaitReason.UNSCHEDULABLE}
_GIVING_WAY = ConditionState(
    True, "GivingWay", "A replica waits for room that a standby would take. It goes first."
)


@dataclass(frozen=True)
class ObservedPool:
    """Everything that a pool's plan may depend on, beside its blueprint."""

    now: float
    status: PoolStatus = field(default_factory=PoolStatus)
    standbys: list[StandbyPod] = field(default_factory=list)
    config_maps: list[Manifest] = field(default_factory=list)
    waking: int = 0
    """Standbys just claimed. Their places stay empty, as a start would slow their wakes."""
    leaving: Set[str] = frozenset()
    """The UIDs of standbys that give way to a replica."""
    is_room_wanted: bool = False
    refusal: PodAdmissionError | None = None
    """Why the API refused the last pod."""


@dataclass(frozen=True)
class PoolPlan:
    changes: list[Change]
    status: PoolStatus
    notices: list[KubeEvent]
    yielded: int
    """How many of the changes remove a standby for a replica's sake."""
    is_at_rest: bool
    """True if time alone cannot change the next plan."""


def plan_pool(blueprint: ResolvedPool, stock: ObservedPool, gpu_resource: str) -> PoolPlan:
    live = [each for each in stock.standbys if each.is_live]
    yielding = [
        each
        for each in live
        if each.pod.uid in stock.leaving or (stock.is_room_wanted and not each.pod.node)
    ]
    kept = _without(live, yielding)
    ended = [each for each in stock.standbys if eviction_of(each)]
    recent = [each for each in ended if stock.now - ended_at(each) < _REPLACED_AFTER_S]
    removed = yielding + _without(ended, recent)
    additions: list[Change] = []
    # Under a spec that is wrong the standbys stay as they are.
    if template := blueprint.template:
        places = max(blueprint.pool.spec.size - stock.waking - len(recent), 0)
        kept, dismissed = _cull(kept, template, blueprint.pool.spec.size, places)
        removed += dismissed
        if template.config_map:
            additions += converge(template.config_map, stock.config_maps)
        if not stock.is_room_wanted:
            additions += [Create(template.pod)] * (places - len(kept))

    status = _build_status(blueprint, stock, kept, recent, gpu_resource)
    known = {condition.reason for condition in stock.status.conditions}
    news = {c.reason: c.message for c in status.conditions if c.reason in _WARNINGS - known}
    notices = [KubeEvent(reason, message, True) for reason, message in news.items()]
    if placed := sum(each.pod.node is not None for each in yielding):
        notices.append(KubeEvent(_GIVING_WAY.reason, _GIVING_WAY.message))
    is_full = status.ready_replicas == status.updated_replicas == blueprint.pool.spec.size
    return PoolPlan(
        # Guarded, as one of them may just have become a replica.
        [*(Delete(each.manifest, _GRACE_S, is_guarded=True) for each in removed), *additions],
        status,
        notices,
        placed,
        is_at_rest=(is_full or not template) and not (recent or stock.waking),
    )


def _cull(
    standbys: list[StandbyPod], template: StandbyTemplate, size: int, places: int
) -> tuple[list[StandbyPod], list[StandbyPod]]:
    """Those to keep, and those to remove.

    Outdated ones that can still be claimed go one at a time, and do not wait for a successor:
    there may be no GPU for both. If that cannot start, the others remain.
    """

    def is_current(standby: StandbyPod) -> bool:
        return standby.pod.revision == template.revision

    def is_of_use(standby: StandbyPod) -> bool:
        return standby.is_claimable or (is_current(standby) and not standby.is_warm)

    def worth(standby: StandbyPod) -> tuple[bool, ...]:
        return standby.is_claimable, is_current(standby), standby.pod.node is not None

    kept = sorted(filter(is_of_use, standbys), key=worth, reverse=True)[:size]
    is_starting = any(not (each.is_warm or each.is_unschedulable) for each in kept)
    outdated = [each for each in kept if not is_current(each)]
    if outdated and len(kept) == len(standbys) == places and not is_starting:
        kept = _without(kept, outdated[:1])
    return kept, _without(standbys, kept)


def _without(standbys: list[StandbyPod], others: list[StandbyPod]) -> list[StandbyPod]:
    uids = {each.pod.uid for each in others}
    return [each for each in standbys if each.pod.uid not in uids]


def _build_status(
    blueprint: ResolvedPool,
    stock: ObservedPool,
    kept: list[StandbyPod],
    evicted: list[StandbyPod],
    gpu_resource: str,
) -> PoolStatus:
    pool, template = blueprint.pool, blueprint.template
    ready = sum(each.is_claimable for each in kept)
    updated = sum(bool(template and each.pod.revision == template.revision) for each in kept)
    starting: list[Replica] = [each for each in kept if not each.is_warm]
    health = Health.of(None, starting, gpu_resource, stock.now)
    failure, wait = blueprint.failure or health.failure, health.wait
    if (refusal := stock.refusal) and refusal.is_passing:
        lacks_gpu = refusal.awaits(gpu_resource)
        reason = WaitReason.WAITING_FOR_GPU if lacks_gpu else WaitReason.UNSCHEDULABLE
        wait = Wait(reason, sentence(refusal.cause))
    elif refusal:
        failure = pod_rejected(refusal.cause)
    if evicted and not failure:
        failure = Failure(reason=FailureReason.EVICTED, message=eviction_of(evicted[-1]) or "")

    if failure:
        progress = ConditionState(False, failure.reason, failure.message)
    elif ready == updated == pool.spec.size:
        progress = ConditionState(False, "Full", "As many standbys are ready as size asks for.")
    elif stock.is_room_wanted and len(kept) < pool.spec.size:
        progress = _GIVING_WAY
    else:
        warning = next((each.warning for each in starting if each.warning), None)
        progress = _describe_wait(wait, warning, is_replacing=updated < len(kept))
    readiness = progress._replace(holds=False)
    if ready:
        readiness = ConditionState(True, "Available", "A standby can be claimed.")
    elif template and pool.spec.size == 0:
        readiness = ConditionState(True, "Paused", "size is 0.")
    return PoolStatus(
        observed_generation=pool.metadata.generation,
        replicas=len(kept),
        ready_replicas=ready,
        updated_replicas=updated,
        selector=f"{POOL_LABEL}={pool.metadata.name}",
        conditions=[
            build_condition(
                PoolCondition, kind, verdict, stock.status.condition(kind), pool.metadata, stock.now
            )
            for kind, verdict in (("Ready", readiness), ("Progressing", progress))
        ],
    )


def _describe_wait(wait: Wait, warning: str | None, *, is_replacing: bool) -> ConditionState:
    if wait.is_blocked:
        return ConditionState(True, wait.reason, wait.message)
    if is_replacing:
        return ConditionState(True, "Replacing", warning or "The spec or the chart has changed.")
    return ConditionState(True, "Filling", warning or "Standbys are being started.")
