"""From an endpoint's situation to its phase, and to what each condition says."""

from dataclasses import dataclass
from typing import NamedTuple

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.routing import ALL_TRAFFIC
from wakeful_api.resource.spec import EndpointSpec
from wakeful_api.resource.status import Phase, Retry, RouteState, UpgradeState
from wakeful_operator.autoscaling.autoscaler import ScalingDecision
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.status.routes import ResolvedRoutes
from wakeful_operator.workload.health import Wait


@dataclass(frozen=True)
class Situation:
    revisions: Revisions
    decision: ScalingDecision
    wake_s: float | None
    """Set at the moment that a wake ends."""
    retries: list[Retry]
    upgrade: UpgradeState | None
    routing: ResolvedRoutes


class ConditionState(NamedTuple):
    holds: bool
    reason: str
    message: str


class Judgement(NamedTuple):
    phase: Phase
    ready: ConditionState
    progressing: ConditionState


ALIAS_CLASH = "AliasClash"
ROUTE_LOOP = "RouteLoop"
_BROKEN_ROUTES = {
    RouteState.LOOP: (ROUTE_LOOP, "The route to {} leads back here."),
    RouteState.MISSING: ("RouteTargetMissing", "There is no endpoint {} in this namespace."),
    RouteState.FAILED: ("RouteTargetFailed", "The target {} has failed: its status says why."),
    RouteState.PAUSED: ("RouteTargetPaused", "The target {} is paused."),
}
ROUTING_FAILURES = {ALIAS_CLASH, *(reason for reason, _ in _BROKEN_ROUTES.values())}
_AWAITING_UPGRADE: dict[UpgradeState | None, ConditionState] = {
    UpgradeState.QUEUED: ConditionState(
        True,
        "UpgradeQueued",
        "The chart has changed. The old revision serves until it is this endpoint's turn.",
    ),
    UpgradeState.HALTED: ConditionState(
        False,
        "UpgradeHalted",
        "The chart's change failed for another endpoint, so the old revision goes on serving."
        " Mend or pause those whose status.upgrade is Failed, roll the chart back, or raise its"
        " upgrade.maxFailures.",
    ),
}


def judge(spec: EndpointSpec, situation: Situation) -> Judgement:
    if spec.is_paused:
        paused = ConditionState(
            False, "Paused", "spec.replicas is 0. Remove or raise it to resume."
        )
        return Judgement(Phase.SLEEPING, paused, paused)
    broken = _describe_broken(spec, situation.routing)
    if not spec.has_replicas:
        return _judge_router({route.state for route in situation.routing.routes}, broken)
    own = _judge_replicas(situation)
    if broken and own.phase not in (Phase.STARTING, Phase.DEGRADED, Phase.FAILED):
        return Judgement(Phase.DEGRADED, own.ready, broken)
    return own


def judge_routing(spec: EndpointSpec, routing: ResolvedRoutes) -> ConditionState | None:
    """None if the spec has neither routes nor aliases."""
    if not (spec.routes or spec.aliases):
        return None
    if broken := _describe_broken(spec, routing):
        return broken._replace(message=" ".join([broken.message, *routing.clashes]))
    if routing.clashes:
        return ConditionState(False, ALIAS_CLASH, " ".join(routing.clashes))
    return ConditionState(True, "Resolved", "Every route and alias leads where it says.")


def _describe_broken(spec: EndpointSpec, routing: ResolvedRoutes) -> ConditionState | None:
    # A route of weight 0 may name a canary that is yet to come.
    weighted = {route.endpoint for route in spec.routes if route.weight}
    faults = [
        (reason, sentence.format(route.endpoint))
        for state, (reason, sentence) in _BROKEN_ROUTES.items()
        for route in routing.routes
        if route.state is state and route.endpoint in weighted
    ]
    return (
        ConditionState(False, faults[0][0], " ".join(text for _, text in faults))
        if faults
        else None
    )


def _judge_router(states: set[RouteState], broken: ConditionState | None) -> Judgement:
    """An endpoint with no model is as well as its targets are."""
    if RouteState.AVAILABLE in states:
        ready = ConditionState(
            True, "Routing", f"spec.routes sends {ALL_TRAFFIC}% to other endpoints."
        )
        phase = Phase.DEGRADED if broken else Phase.READY
        return Judgement(phase, ready, broken or ready._replace(holds=False))
    if broken and RouteState.STARTING not in states:
        return Judgement(Phase.FAILED, broken, broken)
    starting = ConditionState(True, "Starting", "No target of spec.routes is ready yet.")
    return Judgement(Phase.STARTING, starting._replace(holds=False), starting)


def _judge_replicas(situation: Situation) -> Judgement:
    revisions, decision = situation.revisions, situation.decision
    serving, candidate = revisions.serving, revisions.candidate
    if serving is None or (serving.failure and not revisions.answering):
        hope = candidate or serving
        assert hope is not None
        if hope.failure:
            return Judgement(Phase.FAILED, _failed(hope.failure), _failed(hope.failure))
        return Judgement(Phase.STARTING, _waiting(hope.wait, False), _waiting(hope.wait, True))

    # In a handover the old pod is pending because the new one, which will answer, has its GPU.
    is_relieved = (
        candidate and candidate.live and not (candidate.failure or candidate.wait.is_blocked)
    )
    if revisions.answering:
        phase, ready = Phase.READY, ConditionState(True, "Serving", "A replica is ready.")
    elif decision.replicas == 0:
        phase, ready = (
            Phase.SLEEPING,
            ConditionState(True, "Sleeping", "A request wakes the endpoint."),
        )
    elif serving.wait.is_blocked and not is_relieved:
        phase, ready = Phase.WAKING, _waiting(serving.wait, False)
    else:
        phase, ready = Phase.WAKING, ConditionState(True, "Waking", "Requests wait for a replica.")

    if failure := (candidate and candidate.failure) or serving.failure:
        return Judgement(Phase.DEGRADED, ready, _failed(failure))
    if candidate:
        return Judgement(phase, ready, _waiting(candidate.wait, True))
    if len(serving.ready) < decision.replicas:
        return Judgement(phase, ready, _waiting(serving.wait, True))
    settled = ConditionState(False, decision.reason, decision.explanation)
    return Judgement(phase, ready, _AWAITING_UPGRADE.get(situation.upgrade, settled))


def _failed(failure: Failure) -> ConditionState:
    return ConditionState(False, failure.reason, failure.message)


def _waiting(wait: Wait, holds: bool) -> ConditionState:
    return ConditionState(holds, wait.reason, wait.message)
