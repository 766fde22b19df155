"""The operator's whole policy for one endpoint, as a pure function.

A promotion takes two passes: the first only writes status, so the pinned commit is stored before
more replicas start, and the gateways turn to the new pods before the second removes an old one.
"""

from dataclasses import dataclass, field, replace

from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.spec import EndpointSpec
from wakeful_api.resource.status import EndpointStatus, FailureReason, Retry
from wakeful_operator.autoscaling.autoscaler import Demand, ScalingDecision, ScalingReason, decide
from wakeful_operator.controller.observed import Observed
from wakeful_operator.handover import Handover, advance
from wakeful_operator.kube.changes import Change
from wakeful_operator.kube.events import KubeEvent, build_status, notices_for
from wakeful_operator.kube.fields import parse_timestamp
from wakeful_operator.preemption.endpoint import give_way, stake_of, wait_in_line
from wakeful_operator.preemption.model import Stake
from wakeful_operator.resources.engine import with_choice
from wakeful_operator.resources.revision import Revision, uses
from wakeful_operator.resources.validation import find_engine_misfit, find_misfit
from wakeful_operator.rollout.retries import advance_retry, grace_s, is_called, remembering
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.rollout.rolling_update import Vacancy, retire
from wakeful_operator.rollout.scaling import list_changes
from wakeful_operator.rollout.upgrade import BLOCKED_TURN_S, WAITING, part_in_upgrade
from wakeful_operator.settings import Installation
from wakeful_operator.standby.claims import (
    NO_OFFER,
    AvailableStandbys,
    Claims,
    PodAssignment,
    list_orders,
    plan_claims,
)
from wakeful_operator.standby.condition import describe_fit
from wakeful_operator.standby.room import Footprint, footprint_of
from wakeful_operator.status.phase import Situation
from wakeful_operator.status.wake import WakeProgress, WakeTiming, time_wake

Retries = dict[str | None, Retry]
"""By revision."""


@dataclass(frozen=True)
class PlanState:
    """Carried from one plan to the next. Losing it costs a retry or a figure, nothing more."""

    handover: Handover = field(default_factory=Handover)
    vacancy: Vacancy | None = None
    waking: WakeProgress | None = None
    blocked_since: float | None = None
    """Since when the candidate has found no node."""


@dataclass(frozen=True)
class Plan:
    changes: list[Change]
    status: EndpointStatus
    notices: list[KubeEvent]
    memory: PlanState
    timing: WakeTiming
    stake: Stake | None
    claims: Claims
    """To be made first: `changes` count on them."""
    orders: list[PodAssignment]
    footprint: Footprint
    is_at_rest: bool
    """True if time alone cannot change the next plan, until `retry_at`."""
    is_stalled: bool
    """The candidate has waited so long for a node that an upgrade goes on without it."""

    @property
    def retry_at(self) -> float | None:
        retries = self.status.retries or ()
        return min(
            (parse_timestamp(each.next_at) for each in retries if each.next_at), default=None
        )


def plan(
    endpoint: InferenceEndpoint,
    observed: Observed,
    installation: Installation,
    memory: PlanState,
    offer: AvailableStandbys = NO_OFFER,
) -> Plan:
    spec, now, gpu_resource = endpoint.spec, observed.now, installation.gpu.resource_name
    is_readable = not (
        observed.rejection and observed.rejection.reason is FailureReason.INVALID_SPEC
    )
    latest = None
    if is_readable and spec.has_replicas:
        latest, observed = _latest_revision(endpoint, observed, installation)
    revisions = Revisions.of(endpoint, latest, observed, gpu_resource)
    upgrade = part_in_upgrade(endpoint, revisions, observed, installation)
    if upgrade in WAITING:
        revisions = revisions.deferred()

    is_contested = _compete_for_gpus(spec, revisions, gpu_resource)
    retries = _retry(endpoint, revisions, observed, is_contested)
    resting = {revision for revision, retry in retries.items() if retry.next_at}
    decision = _decide(endpoint, revisions, retries, observed.demand)
    decision = give_way(endpoint, decision, observed, installation.gpu)
    is_trying = not (spec.is_paused or revisions.latest_id in resting)
    handover = Handover()
    if latest and revisions.serving and revisions.candidate and is_contested and is_trying:
        handover = memory.handover if memory.handover.revision == latest.id else Handover(latest.id)
        if handover.serving_limit is not None or not observed.standbys_may_yield:
            handover = advance(handover, revisions.serving, revisions.candidate, now)

    counts, vacancy = retire(revisions, decision.replicas, memory.vacancy, observed)
    revisions = revisions.keeping(counts)
    if revisions.serving_id:
        wanted = 0 if revisions.serving_id in resting else decision.replicas
        counts[revisions.serving_id] = handover.allow(wanted)
    if revisions.latest and revisions.candidate:
        # A spec that is changed back may name a retiring revision, which keeps what it has.
        count = len(revisions.candidate.ready) if revisions.latest.id in counts else 1
        counts[revisions.latest.id] = count if is_trying else 0
    stake = stake_of(endpoint, revisions, counts, decision, handover, observed, installation.gpu)
    needed = counts
    revisions, counts = wait_in_line(revisions, counts, observed.share)
    claims = plan_claims(endpoint, revisions, counts, retries, offer, now)
    changes = list_changes(endpoint, revisions, counts, len(claims.made), observed, installation)
    if claims.made and revisions.serving_id:  # those have a node
        needed = needed | {revisions.serving_id: needed[revisions.serving_id] - len(claims.made)}
    footprint = footprint_of(endpoint.key, revisions, needed, observed.replicas, gpu_resource)
    desired = endpoint.status.desired_replicas
    timing = time_wake(memory.waking, revisions.serving, desired, decision.replicas, observed)
    is_blocked = revisions.candidate and revisions.candidate.wait.is_blocked
    blocked_since = (memory.blocked_since or now) if is_blocked else None

    if revisions.candidate and revisions.candidate.infos and not spec.is_paused:
        revisions, retries = revisions.promoted(decision.replicas), {}
        # An upgrade is no reason to stay awake. Whoever changed the spec is likely to call.
        if not (decision.replicas or upgrade):
            decision = ScalingDecision(1, ScalingReason.STEADY)
        upgrade = None
    else:
        revisions = _remembering(revisions, retries).with_failure(observed.rejection)
    situation = Situation(
        revisions, decision, timing.ready_s, list(retries.values()), upgrade, observed.routing
    )
    status = build_status(endpoint, situation, installation, now, timing.wake)
    if is_readable or status.serving_revision:  # else the spec is a stand-in, and has no engine
        status = with_choice(status, endpoint, installation)
    status, warnings = describe_fit(status, endpoint, revisions, offer, now)
    return Plan(
        changes,
        status,
        notices_for(endpoint.status, status, decision) + warnings,
        PlanState(handover, vacancy, timing.waking, blocked_since),
        timing,
        stake=stake,
        claims=claims,
        orders=list_orders(endpoint, revisions),
        footprint=footprint,
        is_at_rest=not (any(counts.values()) or status.desired_replicas or status.replicas),
        is_stalled=now - (blocked_since or now) >= BLOCKED_TURN_S,
    )


def _latest_revision(
    endpoint: InferenceEndpoint, observed: Observed, installation: Installation
) -> tuple[Revision | None, Observed]:
    """None if the spec describes a pod that cannot be. Then `Observed` says why."""
    latest = Revision.of(endpoint, installation)
    misfit = find_misfit(endpoint.spec, latest.template, installation.gpu.resource_name)
    if misfit := misfit or find_engine_misfit(endpoint, installation):
        return None, replace(observed, rejection=misfit)
    return latest, observed


def _compete_for_gpus(spec: EndpointSpec, revisions: Revisions, gpu_resource: str) -> bool:
    if not (revisions.latest and revisions.serving and revisions.candidate and spec.gpus):
        return False
    return uses(revisions.deployments[revisions.serving_id or ""], gpu_resource)


def _retry(
    endpoint: InferenceEndpoint, revisions: Revisions, observed: Observed, is_contested: bool
) -> Retries:
    spec = endpoint.spec
    if spec.is_paused:
        return {}
    before = {retry.revision: retry for retry in endpoint.status.retries or ()}
    patience_s = None if is_called(spec, observed.demand) else grace_s(spec)
    trials = [(revisions.serving_id, revisions.serving, patience_s)]
    if revisions.serving and revisions.serving_id not in before:
        # Calls are for the serving revision then, which may need these very GPUs for a wake.
        patience_s = 0 if is_contested else grace_s(spec)
    trials.append((revisions.latest_id, revisions.candidate, patience_s))
    retries = (
        advance_retry(revision, before.get(revision), health, patience_s, observed.now)
        for revision, health, patience_s in trials
        if revision and health
    )
    return {retry.revision: retry for retry in retries if retry}


def _remembering(revisions: Revisions, retries: Retries) -> Revisions:
    serving, candidate = revisions.serving, revisions.candidate
    return replace(
        revisions,
        serving=serving and remembering(serving, retries.get(revisions.serving_id)),
        candidate=candidate and remembering(candidate, retries.get(revisions.latest_id)),
    )


def _decide(
    endpoint: InferenceEndpoint, revisions: Revisions, retries: Retries, demand: Demand
) -> ScalingDecision:
    spec = endpoint.spec
    retry = retries.get(revisions.serving_id or revisions.latest_id)
    # Replicas of a retiring revision answer, and are not to go down with the new one.
    if retry and retry.next_at and not revisions.answering:
        return ScalingDecision(0, ScalingReason.BACKING_OFF)
    if revisions.serving is None:
        reason = ScalingReason.RETRYING if retry else ScalingReason.STEADY
        return ScalingDecision(int(spec.has_replicas and not spec.is_paused), reason)
    # Status holds the count, not the Deployment, so that a hand on the Deployment is drift.
    current = endpoint.status.desired_replicas
    decision = decide(spec, current, demand, endpoint.status.concurrency)
    if retry and not retry.next_at and not (current and decision.replicas):
        return ScalingDecision(1, ScalingReason.RETRYING)
    return decision
