"""Replica-seconds and GPU-seconds, used and saved by sleeping.

A sleeper is never reconciled, so each total is kept as a rate and brought up to date when scraped.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wakeful_api.resource.names import EndpointKey
from wakeful_api.resource.spec import EndpointSpec
from wakeful_api.resource.status import EndpointStatus
from wakeful_operator.controller.observed import Replica
from wakeful_operator.resources.requests import requests_of

_ENDPOINT = ["namespace", "endpoint"]
_COUNTERS = {
    "replica_seconds": "Time that replicas had a place on a node, starting and stopping included.",
    "gpu_seconds": "The same, times the GPUs of each.",
    "saved_replica_seconds": "Time asleep, in which one replica would otherwise have run.",
    "saved_gpu_seconds": "The same, times spec.gpus.",
}


class Usage(NamedTuple):
    """In the order of the counters."""

    replicas: float = 0
    gpus: float = 0
    saved_replicas: float = 0
    saved_gpus: float = 0


def usage_of(
    spec: EndpointSpec, status: EndpointStatus, replicas: list[Replica], gpu_resource: str
) -> Usage:
    """An endpoint that is paused, has failed or waits for a GPU runs nothing, but saves nothing."""
    placed = [each.manifest["spec"] for each in replicas if each.pod.node and not each.has_ended]
    ready = status.condition("Ready")
    is_asleep = bool(ready and ready.reason == "Sleeping" and not placed)
    gpus = sum(requests_of(pod_spec, gpu_resource).gpus for pod_spec in placed)
    return Usage(len(placed), gpus, is_asleep, is_asleep * spec.gpus)


@dataclass(frozen=True)
class _Account:
    totals: Usage
    rate: Usage
    since: float

    def totals_at(self, now: float) -> Usage:
        pairs = zip(self.totals, self.rate, strict=True)
        return Usage(*(total + rate * (now - self.since) for total, rate in pairs))


class UsageMeter(Collector):
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._accounts: dict[EndpointKey, _Account] = {}

    def note(self, key: EndpointKey, rate: Usage) -> None:
        account, now = self._accounts.get(key), self._clock()
        if account is None or account.rate != rate:
            self._accounts[key] = _Account(
                account.totals_at(now) if account else Usage(), rate, now
            )

    def forget(self, key: EndpointKey) -> None:
        self._accounts.pop(key, None)

    def collect(self) -> Iterator[Metric]:
        counters = [
            CounterMetricFamily(f"wakeful_operator_{name}", text, labels=_ENDPOINT)
            for name, text in _COUNTERS.items()
        ]
        held = GaugeMetricFamily("wakeful_operator_gpus", "GPUs held now.", labels=_ENDPOINT)
        accounts, now = self._accounts.copy(), self._clock()  # a scrape runs on another thread
        for key, account in accounts.items():
            held.add_metric(key, account.rate.gpus)
            for counter, seconds in zip(counters, account.totals_at(now), strict=True):
                counter.add_metric(key, seconds)
        yield from (*counters, held)
