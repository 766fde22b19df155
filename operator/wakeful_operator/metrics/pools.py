"""The metrics of standby pools. A pool's series are removed with the pool."""

from enum import StrEnum

from prometheus_client import CollectorRegistry, Counter, Gauge

from wakeful_api.resource.names import PoolKey
from wakeful_api.resource.standby import PoolStatus

_POOL = ("namespace", "pool")


class ClaimOutcome(StrEnum):
    CLAIMED = "claimed"
    EMPTY = "empty"
    FAILED = "failed"


class PoolMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._standbys = Gauge(
            "wakeful_operator_standbys",
            "Standbys that are desired, that exist, and that can be claimed.",
            [*_POOL, "state"],
            registry=registry,
        )
        self._claims = Counter(
            "wakeful_operator_standby_claims",
            "Replicas asked of a pool: claimed, started anew as it was empty, or failed to claim.",
            [*_POOL, "outcome"],
            registry=registry,
        )
        self._preemptions = Counter(
            "wakeful_operator_standby_yields",
            "Standbys removed to make room for a replica.",
            _POOL,
            registry=registry,
        )

    def observe(self, key: PoolKey, size: int, status: PoolStatus, num_preempted: int) -> None:
        counts = {"desired": size, "existing": status.replicas, "ready": status.ready_replicas}
        for state, count in counts.items():
            self._standbys.labels(key.namespace, key.name, state).set(count)
        self._preemptions.labels(key.namespace, key.name).inc(num_preempted)
        for outcome in ClaimOutcome:
            self.count_claims(key, outcome, 0)  # Without a zero, increase() misses the first.

    def count_claims(self, key: PoolKey, outcome: ClaimOutcome, count: int = 1) -> None:
        self._claims.labels(key.namespace, key.name, outcome).inc(count)

    def forget(self, key: PoolKey) -> None:
        for metric in (self._standbys, self._claims, self._preemptions):
            metric.remove_by_labels({"namespace": key.namespace, "pool": key.name})
