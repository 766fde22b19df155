"""The metrics of the operator, its endpoints and its pools. A series is removed with its object."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from wakeful_api.resource.names import EndpointKey, PoolKey
from wakeful_api.resource.standby import PoolStatus
from wakeful_api.resource.status import WAKE_STAGES, EndpointStatus, Phase, UpgradeState
from wakeful_operator.metrics.usage import UsageMeter
from wakeful_operator.status.wake import WakeTiming

_ENDPOINT = ("namespace", "endpoint")
_POOL = ("namespace", "pool")
_WAKE_BUCKETS_S = (0.1, 0.25, 0.5, 1, 2, 3, 5, 8, 13, 20, 30, 60, 120, 300, 600)
_STAGE_BUCKETS_S = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
# By name, after the prefix `wakeful_operator_`.
_HELP = {
    "leader": "1 while this operator holds the Lease.",
    "reconcile_seconds": "Time to plan one endpoint and carry the plan out.",
    "reconcile_errors": "Reconciles that ended in an error and are retried.",
    "replicas": "Replicas that are desired, that exist, and that are ready.",
    "endpoint_phase": "1 for the endpoint's phase and 0 for the others.",
    "endpoint_reason": "1, with the reason of the endpoint's Progressing condition.",
    "gpu_yields": "Times that the endpoint was idle and gave its GPUs to one that found none free.",
    "upgrade_endpoints": "Endpoints that have yet to take up a chart upgrade, by status.upgrade.",
    "wake_seconds": "Time from the decision to wake until a replica was ready.",
    "wake_stage_seconds": "Time that a wake spent in each stage, with a standby or without.",
    "standbys": "Standbys that are desired, that exist, and that can be claimed.",
    "standby_claims": "Replicas asked of a pool: claimed, started anew as it was empty, or failed.",
    "standby_yields": "Standbys removed to make room for a replica.",
}
_Metric = TypeVar("_Metric", Counter, Gauge, Histogram)


class ClaimOutcome(StrEnum):
    CLAIMED = "claimed"
    EMPTY = "empty"
    FAILED = "failed"


class OperatorMetrics:
    def __init__(self) -> None:
        self.registry, self.usage = CollectorRegistry(), UsageMeter()
        self.registry.register(self.usage)
        ProcessCollector(registry=self.registry)
        self.is_leader = self._add(Gauge, "leader")
        self.reconciles = self._add(Histogram, "reconcile_seconds")
        self.reconcile_errors = self._add(Counter, "reconcile_errors")
        self._replicas = self._add(Gauge, "replicas", *_ENDPOINT, "state")
        self._phase = self._add(Gauge, "endpoint_phase", *_ENDPOINT, "phase")
        self._reason = self._add(Gauge, "endpoint_reason", *_ENDPOINT, "reason")
        self._reasons: dict[EndpointKey, str] = {}
        self._preemptions = self._add(Counter, "gpu_yields", *_ENDPOINT)
        self._upgrade = self._add(Gauge, "upgrade_endpoints", "state")
        self._wakes = self._add(Histogram, "wake_seconds", *_ENDPOINT, buckets=_WAKE_BUCKETS_S)
        # A label for the endpoint would cost each one 156 series, and its status has its last wake.
        labels = "stage", "standby"
        self._stages = self._add(Histogram, "wake_stage_seconds", *labels, buckets=_STAGE_BUCKETS_S)
        for stage in WAKE_STAGES:
            for standby in ("false", "true"):
                self._stages.labels(stage, standby)
        self._standbys = self._add(Gauge, "standbys", *_POOL, "state")
        self._claims = self._add(Counter, "standby_claims", *_POOL, "outcome")
        self._standby_preemptions = self._add(Counter, "standby_yields", *_POOL)

    def track_upgrade(self, count: Callable[[UpgradeState], int]) -> None:
        for state in UpgradeState:
            self._upgrade.labels(state).set_function(partial(count, state))

    def observe(self, key: EndpointKey, status: EndpointStatus, timing: WakeTiming) -> None:
        self._replicas.labels(*key, "desired").set(status.desired_replicas)
        self._replicas.labels(*key, "existing").set(status.replicas)
        self._replicas.labels(*key, "ready").set(status.ready_replicas)
        for phase in Phase:
            self._phase.labels(*key, phase).set(phase is status.phase)
        if progressing := status.condition("Progressing"):
            if (before := self._reasons.get(key, progressing.reason)) != progressing.reason:
                self._reason.remove(*key, before)
            self._reasons[key] = progressing.reason
            self._reason.labels(*key, progressing.reason).set(1)
        # Both series start at zero, or increase() would miss their first event.
        self._preemptions.labels(*key)
        wakes = self._wakes.labels(*key)
        if timing.ready_s is not None:
            wakes.observe(timing.ready_s)
        if wake := timing.wake:
            for stage, seconds in wake.stages().items():
                self._stages.labels(stage, str(wake.standby).lower()).observe(seconds)

    def count_preemption(self, key: EndpointKey) -> None:
        self._preemptions.labels(*key).inc()

    def forget(self, key: EndpointKey) -> None:
        self.usage.forget(key)
        self._reasons.pop(key, None)
        for metric in (self._replicas, self._phase, self._reason, self._preemptions, self._wakes):
            metric.remove_by_labels(dict(zip(_ENDPOINT, key, strict=True)))

    def observe_pool(self, key: PoolKey, size: int, status: PoolStatus, num_preempted: int) -> None:
        counts = {"desired": size, "existing": status.replicas, "ready": status.ready_replicas}
        for state, count in counts.items():
            self._standbys.labels(key.namespace, key.name, state).set(count)
        self._standby_preemptions.labels(key.namespace, key.name).inc(num_preempted)
        for outcome in ClaimOutcome:
            self.count_claims(key, outcome, 0)  # Without a zero, increase() misses the first.

    def count_claims(self, key: PoolKey, outcome: ClaimOutcome, count: int = 1) -> None:
        self._claims.labels(key.namespace, key.name, outcome).inc(count)

    def forget_pool(self, key: PoolKey) -> None:
        for metric in (self._standbys, self._claims, self._standby_preemptions):
            metric.remove_by_labels({"namespace": key.namespace, "pool": key.name})

    def _add(self, kind: type[_Metric], name: str, *labels: str, **kwargs: Any) -> _Metric:
        full_name = f"wakeful_operator_{name}"
        return kind(full_name, _HELP[name], labels, registry=self.registry, **kwargs)
