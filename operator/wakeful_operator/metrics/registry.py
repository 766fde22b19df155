"""The metrics of the operator and of endpoints. An endpoint's series are removed with it."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from wakeful_api.resource.names import EndpointKey
from wakeful_api.resource.status import WAKE_STAGES, EndpointStatus, Phase, UpgradeState, Wake
from wakeful_operator.metrics.pools import PoolMetrics
from wakeful_operator.metrics.usage import UsageMeter

_ENDPOINT = ("namespace", "endpoint")
_WAKE_BUCKETS_S = (0.1, 0.25, 0.5, 1, 2, 3, 5, 8, 13, 20, 30, 60, 120, 300, 600)
_STAGE_BUCKETS_S = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class OperatorMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.pools = PoolMetrics(registry)
        self.is_leader = Gauge(
            "wakeful_operator_leader", "1 while this operator holds the Lease.", registry=registry
        )
        self.reconciles = Histogram(
            "wakeful_operator_reconcile_seconds",
            "Time to plan one endpoint and carry the plan out.",
            registry=registry,
        )
        self.reconcile_errors = Counter(
            "wakeful_operator_reconcile_errors",
            "Reconciles that ended in an error and are retried.",
            registry=registry,
        )
        self._replicas = Gauge(
            "wakeful_operator_replicas",
            "Replicas that are desired, that exist, and that are ready.",
            [*_ENDPOINT, "state"],
            registry=registry,
        )
        self._phase = Gauge(
            "wakeful_operator_endpoint_phase",
            "1 for the endpoint's phase and 0 for the others.",
            [*_ENDPOINT, "phase"],
            registry=registry,
        )
        self._reason = Gauge(
            "wakeful_operator_endpoint_reason",
            "1, with the reason of the endpoint's Progressing condition.",
            [*_ENDPOINT, "reason"],
            registry=registry,
        )
        self._reasons: dict[EndpointKey, str] = {}
        self._preemptions = Counter(
            "wakeful_operator_gpu_yields",
            "Times that the endpoint was idle and gave its GPUs to one that found none free.",
            _ENDPOINT,
            registry=registry,
        )
        self.usage = UsageMeter()
        registry.register(self.usage)
        self._upgrade = Gauge(
            "wakeful_operator_upgrade_endpoints",
            "Endpoints that have yet to take up a change of the chart, by status.upgrade.",
            ["state"],
            registry=registry,
        )
        self._wakes = Histogram(
            "wakeful_operator_wake_seconds",
            "Time from the decision to wake until a replica was ready.",
            _ENDPOINT,
            buckets=_WAKE_BUCKETS_S,
            registry=registry,
        )
        # A label for the endpoint would cost each one 156 series, and its status has its last wake.
        self._stages = Histogram(
            "wakeful_operator_wake_stage_seconds",
            "Time that a wake spent in each stage, with a standby or without.",
            ["stage", "standby"],
            buckets=_STAGE_BUCKETS_S,
            registry=registry,
        )
        for stage in WAKE_STAGES:
            for standby in ("false", "true"):
                self._stages.labels(stage, standby)

    def observe_upgrade(self, counts: dict[UpgradeState, int]) -> None:
        for state, count in counts.items():
            self._upgrade.labels(state).set(count)

    def observe(
        self,
        key: EndpointKey,
        status: EndpointStatus,
        wake_s: float | None,
        wake: Wake | None = None,
    ) -> None:
        self._replicas.labels(*key, "desired").set(status.desired_replicas)
        self._replicas.labels(*key, "existing").set(status.replicas)
        self._replicas.labels(*key, "ready").set(status.ready_replicas)
        for phase in Phase:
            self._phase.labels(*key, phase).set(phase is status.phase)
        if progressing := status.condition("Progressing"):
            self._set_reason(key, progressing.reason)
        # Both series start at zero, or increase() would miss their first event.
        self._preemptions.labels(*key)
        wakes = self._wakes.labels(*key)
        if wake_s is not None:
            wakes.observe(wake_s)
        if wake:
            for stage, seconds in wake.stages().items():
                self._stages.labels(stage, str(wake.standby).lower()).observe(seconds)

    def count_preemption(self, key: EndpointKey) -> None:
        self._preemptions.labels(*key).inc()

    def forget(self, key: EndpointKey) -> None:
        self.usage.forget(key)
        self._reasons.pop(key, None)
        for metric in (self._replicas, self._phase, self._reason, self._preemptions, self._wakes):
            metric.remove_by_labels(dict(zip(_ENDPOINT, key, strict=True)))

    def _set_reason(self, key: EndpointKey, reason: str) -> None:
        if (before := self._reasons.get(key, reason)) != reason:
            self._reason.remove(*key, before)
        self._reasons[key] = reason
        self._reason.labels(*key, reason).set(1)
