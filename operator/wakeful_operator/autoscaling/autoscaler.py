"""Turns demand into a replica count. These are pure functions, and the caller reads the clock."""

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
    has_had_requests: bool = False
    """False if no request has been seen. `idle_s` then counts from the operator's start."""
    is_complete: bool = True
    """False while a gateway is silent, as it may have requests that are not counted."""


class ScalingReason(StrEnum):
    FIXED = "FixedReplicas"
    WAKING = "Waking"
    SCALING_UP = "ScalingUp"
    STEADY = "Steady"
    AT_MAX_REPLICAS = "AtMaxReplicas"
    GATEWAY_SILENT = "GatewaySilent"
    SCALING_DOWN = "ScalingDown"
    IDLE = "Idle"
    DOWNLOADING = "Downloading"
    PREEMPTED = "GaveWay"
    BACKING_OFF = "BackingOff"
    RETRYING = "Retrying"


_EXPLANATIONS = {
    ScalingReason.FIXED: "spec.replicas sets the count.",
    ScalingReason.WAKING: "A request is waiting, or the minimum was raised.",
    ScalingReason.SCALING_UP: "Demand is above targetConcurrency, or the minimum was raised.",
    ScalingReason.STEADY: "The replicas match the highest demand within scaleDownDelay.",
    ScalingReason.AT_MAX_REPLICAS: "Demand calls for more than maxReplicas.",
    ScalingReason.GATEWAY_SILENT: "A gateway is not reporting, so no replica is removed yet.",
    ScalingReason.SCALING_DOWN: (
        "Demand has stayed low for scaleDownDelay, or the maximum was lowered."
    ),
    ScalingReason.IDLE: "No request has come for idleTimeout. The next one wakes the endpoint.",
    ScalingReason.DOWNLOADING: "Nobody calls, but a replica stays until its download has ended.",
    ScalingReason.BACKING_OFF: (
        "No replica can start and nobody calls. status.retries has the next try."
    ),
    ScalingReason.RETRYING: "The last replica could not start, and another is tried.",
}


@dataclass(frozen=True)
class ScalingDecision:
    replicas: int
    reason: ScalingReason
    message: str = ""
    """The explanation of a reason that has no fixed one."""

    @property
    def explanation(self) -> str:
        return self.message or _EXPLANATIONS[self.reason]


def _target_concurrency(spec: EndpointSpec, handler_concurrency: int | None) -> int:
    return spec.autoscaling.target_concurrency or handler_concurrency or TARGET_CONCURRENCY


def replicas_for(spec: EndpointSpec, load: int, handler_concurrency: int | None) -> int:
    needed = math.ceil(load / _target_concurrency(spec, handler_concurrency))
    return min(max(needed, spec.min_replicas), spec.autoscaling.max_replicas)


def decide(
    spec: EndpointSpec, current: int, demand: Demand, handler_concurrency: int | None = None
) -> ScalingDecision:
    """Grow at once but shrink late: a cold start costs more than a spare replica."""
    if spec.replicas is not None:
        return ScalingDecision(spec.replicas, ScalingReason.FIXED)
    policy = spec.autoscaling
    desired = replicas_for(spec, demand.load, handler_concurrency)
    if desired > current:
        reason = ScalingReason.SCALING_UP if current else ScalingReason.WAKING
        return ScalingDecision(desired, reason)
    if current == 0:
        return ScalingDecision(0, ScalingReason.IDLE)
    if current > policy.max_replicas:
        return ScalingDecision(policy.max_replicas, ScalingReason.SCALING_DOWN)

    # The reason follows the peak too, or the status would be rewritten at each change in the load.
    peak = max(demand.load, demand.peak or 0)
    for_peak = max(replicas_for(spec, peak, handler_concurrency), 1)
    if desired == 0 and demand.idle_s >= policy.idle_timeout:
        scale_down = ScalingDecision(0, ScalingReason.IDLE)
    elif demand.peak is not None and for_peak < current:
        scale_down = ScalingDecision(for_peak, ScalingReason.SCALING_DOWN)
    else:
        target = _target_concurrency(spec, handler_concurrency)
        is_at_limit = current == policy.max_replicas and peak > current * target
        reason = ScalingReason.AT_MAX_REPLICAS if is_at_limit else ScalingReason.STEADY
        return ScalingDecision(current, reason)
    if not demand.is_complete:
        return ScalingDecision(current, ScalingReason.GATEWAY_SILENT)
    return scale_down
