"""The gateways' reports, summed for each endpoint and remembered for as long as scaling needs."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from wakeful_api.contract.demand import REPORT_INTERVAL_S, DemandReport, EndpointDemand
from wakeful_api.resource.names import EndpointKey
from wakeful_operator.autoscaling.autoscaler import Demand

_SILENT_AFTER_S = 3 * REPORT_INTERVAL_S
_FORGOTTEN_AFTER_S = 60


@dataclass
class _Gateway:
    heard_at: float
    has_reported: bool = False
    endpoints: dict[EndpointKey, EndpointDemand] = field(default_factory=dict)


class DemandTracker:
    def __init__(
        self, on_demand: Callable[[EndpointKey], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._on_demand = on_demand
        self._clock = clock
        self._started_at = clock()
        self._gateways: dict[str, _Gateway] = {}
        self._active_at: dict[EndpointKey, float] = {}
        # (time, load), with loads falling: the first one inside a window is that window's peak.
        self._peaks: dict[EndpointKey, deque[tuple[float, int]]] = {}

    def expect(self, gateway_uid: str) -> None:
        self._gateways.setdefault(gateway_uid, _Gateway(self._clock()))

    def dismiss(self, gateway_uid: str) -> None:
        self._gateways.pop(gateway_uid, None)

    def record(self, gateway_uid: str, report: DemandReport) -> None:
        now = self._clock()
        endpoints = {EndpointKey(each.namespace, each.name): each for each in report.endpoints}
        self._gateways[gateway_uid] = _Gateway(now, True, endpoints)
        for key, demand in endpoints.items():
            is_new = key not in self._active_at
            self._active_at[key] = max(now - demand.idle_s, self._last_active(key))
            if load := self._load(key):
                peaks = self._peaks.setdefault(key, deque())
                while peaks and peaks[-1][1] <= load:
                    peaks.pop()
                peaks.append((now, load))
            # Reports outlive a deleted endpoint, and only a look at it has it forgotten again.
            # A call to a failed endpoint is refused at once, and shows only in the idle time.
            if load or is_new or demand.idle_s < _SILENT_AFTER_S:
                self._on_demand(key)

    def touch(self, key: EndpointKey) -> None:
        """Restarts the idle clock."""
        self._active_at[key] = self._clock()

    def forget(self, key: EndpointKey) -> None:
        self._active_at.pop(key, None)
        self._peaks.pop(key, None)

    def demand(self, key: EndpointKey, window_s: float) -> Demand:
        now, load = self._clock(), self._load(key)
        peaks = self._peaks.get(key, deque())
        while peaks and peaks[0][0] < now - window_s:
            peaks.popleft()
        peak = max(load, peaks[0][1] if peaks else 0)
        return Demand(
            load=load,
            peak=peak if now - self._started_at >= window_s else None,
            idle_s=now - self._last_active(key),
            was_called=key in self._active_at,
            is_complete=all(
                gateway.has_reported and now - gateway.heard_at < _SILENT_AFTER_S
                for gateway in self._credible()
            ),
        )

    def held_s(self, key: EndpointKey) -> float:
        """How long the oldest request that any gateway holds has waited by now."""
        now = self._clock()
        waits = (
            demand.held_s + now - gateway.heard_at
            for gateway in self._credible()
            if (demand := gateway.endpoints.get(key)) and demand.held
        )
        return max(waits, default=0)

    def in_flight(self, key: EndpointKey) -> Counter[str]:
        """By pod UID."""
        return sum((Counter(each.in_flight) for each in self._reports(key)), Counter())

    def unresponsive(self, key: EndpointKey) -> set[str]:
        """The UIDs of the pods that some gateway has lost."""
        return {uid for each in self._reports(key) for uid in each.unresponsive}

    def _last_active(self, key: EndpointKey) -> float:
        return self._active_at.get(key, self._started_at)

    def _load(self, key: EndpointKey) -> int:
        reports = self._reports(key)
        requests = sum(each.held + sum(each.in_flight.values()) - each.of_jobs for each in reports)
        # The gateways share one store, so each of them reports all of the jobs.
        return requests + max((each.jobs for each in reports), default=0)

    def _reports(self, key: EndpointKey) -> list[EndpointDemand]:
        return [each.endpoints[key] for each in self._credible() if key in each.endpoints]

    def _credible(self) -> list[_Gateway]:
        oldest = self._clock() - _FORGOTTEN_AFTER_S
        return [gateway for gateway in self._gateways.values() if gateway.heard_at > oldest]
