"""From demand to a replica count. Pure: the caller keeps the clocks."""

import math
from dataclasses import dataclass
from enum import StrEnum

from wakeful_api.resource.spec import TARGET_CONCURRENCY, EndpointSpec


@dataclass(frozen=True)
class Demand:
    load: int = 0
    """Requests held or in flight now, over all gateways."""
    peak: int | None = 0
    """The highest load within `scaleDownDelay`, or None if the operator is younger than that."""
    idle_s: float = 0
    was_called: bool = False
    """False if `idle_s` counts from the operator's start."""
    is_complete: bool = True
    """False while a gateway is silent, as it may have requests that are not counted."""


class ScalingReason(StrEnum):
    FIXED = "FixedReplicas"
    WAKING = "Waking"
    GROWING = "ScalingUp"
    STEADY = "Steady"
    AT_LIMIT = "AtMaxReplicas"
    GATEWAY_SILENT = "GatewaySilent"
    SHRINKING = "ScalingDown"
    IDLE = "Idle"
    GAVE_WAY = "GaveWay"
    BACKING_OFF = "BackingOff"
    RETRYING = "Retrying"


_EXPLANATIONS = {
    ScalingReason.FIXED: "spec.replicas sets the count.",
    ScalingReason.WAKING: "A request is waiting, or the minimum was raised.",
    ScalingReason.GROWING: "Demand is above targetConcurrency, or the minimum was raised.",
    ScalingReason.STEADY: "The replicas match the highest demand within scaleDownDelay.",
    ScalingReason.AT_LIMIT: "Demand calls for more than maxReplicas.",
    ScalingReason.GATEWAY_SILENT: "A gateway is not reporting, so no replica is removed yet.",
    ScalingReason.SHRINKING: "Demand has stayed low for scaleDownDelay, or the maximum was lowered.",
    ScalingReason.IDLE: "No request has come for idleTimeout. The next one wakes the endpoint.",
    ScalingReason.BACKING_OFF: "No replica can start and nobody calls. status.retries has the next try.",
    ScalingReason.RETRYING: "The last replica could not start, and another is tried.",
}


@dataclass(frozen=True)
class ScalingDecision:
    replicas: int
    reason: ScalingReason
    particulars: str = ""
    """For a reason that has no standing explanation."""

    @property
    def explanation(self) -> str:
        return self.particulars or _EXPLANATIONS[self.reason]


def _target(spec: EndpointSpec, handler_concurrency: int | None) -> int:
    return spec.autoscaling.target_concurrency or handler_concurrency or TARGET_CONCURRENCY


def replicas_for(spec: EndpointSpec, load: int, handler_concurrency: int | None) -> int:
    needed = math.ceil(load / _target(spec, handler_concurrency))
    return min(max(needed, spec.min_replicas), spec.autoscaling.max_replicas)


def decide(
    spec: EndpointSpec, current: int, demand: Demand, handler_concurrency: int | None = None
) -> ScalingDecision:
    """Grow at once but shrink late: a cold start costs more than a spare replica."""
    if spec.replicas is not None:
        return ScalingDecision(spec.replicas, ScalingReason.FIXED)
    policy = spec.autoscaling
    wanted = replicas_for(spec, demand.load, handler_concurrency)
    if wanted > current:
        return ScalingDecision(wanted, ScalingReason.GROWING if current else ScalingReason.WAKING)
    if current == 0:
        return ScalingDecision(0, ScalingReason.IDLE)
    if current > policy.max_replicas:
        return ScalingDecision(policy.max_replicas, ScalingReason.SHRINKING)

    # The peak gives the reason too, or the status would be rewritten at each ripple of the load.
    peak = max(demand.load, demand.peak or 0)
    lasting = max(replicas_for(spec, peak, handler_concurrency), 1)
    if wanted == 0 and demand.idle_s >= policy.idle_timeout:
        fewer = ScalingDecision(0, ScalingReason.IDLE)
    elif demand.peak is not None and lasting < current:
        fewer = ScalingDecision(lasting, ScalingReason.SHRINKING)
    else:
        target = _target(spec, handler_concurrency)
        is_at_limit = current == policy.max_replicas and peak > current * target
        return ScalingDecision(
            current, ScalingReason.AT_LIMIT if is_at_limit else ScalingReason.STEADY
        )
    return fewer if demand.is_complete else ScalingDecision(current, ScalingReason.GATEWAY_SILENT)
