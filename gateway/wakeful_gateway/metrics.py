"""The gateway's metrics. Only endpoints that exist become label values."""

from collections.abc import Awaitable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.token_counters import CountersCollector, EndpointCounters
from wakeful_gateway.transport.errors import RetryCause

_ENDPOINT_LABELS = ("namespace", "endpoint")
_WAIT_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)

_Metric = TypeVar("_Metric", Counter, Gauge, Histogram)


class GatewayMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._by_endpoint: list[Counter | Gauge | Histogram] = []
        ProcessCollector(registry=self.registry)
        self.responses = self.add(Counter, "responses", "HTTP replies on the public port", "status")
        counter, gauge = self.endpoint_counter, self.endpoint_gauge
        self.requests = counter("requests", "Calls to the model, by how they ended", "outcome")
        self.routed = counter(
            "routed_requests", "Calls to an endpoint with routes", "target", "outcome"
        )
        self.counters = CountersCollector()
        self.registry.register(self.counters)
        self.resumes = counter("resumes", "Answers that went on at another replica")
        self.retries = counter("retries", "Requests that a replica did not take", "cause")
        self.held = gauge("held_requests", "Requests that wait for a replica")
        self.in_flight = gauge("in_flight_requests", "Requests that are at a replica")
        self.replicas = gauge("usable_replicas", "Replicas that may be given requests")
        self.hold = self.endpoint_histogram("hold_seconds", "Waits for a replica")
        self.first_token = self.endpoint_histogram(
            "time_to_first_token_seconds", "From arrival, any hold included"
        )

    def remove_endpoint(self, key: EndpointKey) -> None:
        for metric in self._by_endpoint:
            metric.remove_by_labels(dict(zip(_ENDPOINT_LABELS, key, strict=True)))
        self.counters.by_endpoint.pop(key, None)

    def endpoint_counter(self, name: str, text: str, *labels: str) -> Counter:
        return self.add(Counter, name, text, *_ENDPOINT_LABELS, *labels)

    def endpoint_gauge(self, name: str, text: str) -> Gauge:
        return self.add(Gauge, name, text, *_ENDPOINT_LABELS)

    def endpoint_histogram(self, name: str, text: str) -> Histogram:
        return self.add(Histogram, name, text, *_ENDPOINT_LABELS, buckets=_WAIT_BUCKETS)

    def add(
        self, kind: type[_Metric], name: str, text: str, *labels: str, **options: Any
    ) -> _Metric:
        metric = kind(f"wakeful_gateway_{name}", text, labels, registry=self.registry, **options)
        if labels[:2] == _ENDPOINT_LABELS:
            self._by_endpoint.append(metric)
        return metric


class _Histograms(NamedTuple):
    hold: Histogram
    first_token: Histogram


class EndpointMetrics:
    """One endpoint's series. A stream that outlives the endpoint does not bring them back."""

    def __init__(self, metrics: GatewayMetrics, key: EndpointKey) -> None:
        self._metrics = metrics
        self._key = key
        self.held = metrics.held.labels(*key)
        self.in_flight = metrics.in_flight.labels(*key)
        self.replicas = metrics.replicas.labels(*key)

    @cached_property
    def histograms(self) -> _Histograms:
        """Made on first use: histograms are large, and most endpoints may be asleep."""
        # A series that first appears at 1 hides that event from `rate`.
        self._metrics.resumes.labels(*self._key)
        for cause in RetryCause:
            self._metrics.retries.labels(*self._key, cause)
        hold, first_token = self._metrics.hold, self._metrics.first_token
        return _Histograms(hold.labels(*self._key), first_token.labels(*self._key))

    @cached_property
    def counters(self) -> EndpointCounters:
        return self._metrics.counters.by_endpoint.setdefault(self._key, EndpointCounters())

    def count_request(self, outcome: str) -> None:
        self._metrics.requests.labels(*self._key, outcome).inc()
        self.counters.count_request(outcome)

    def count_routed(self, target: str, outcome: str) -> None:
        self._metrics.routed.labels(*self._key, target, outcome).inc()

    def count_retry(self, cause: str) -> None:
        self._metrics.retries.labels(*self._key, cause).inc()

    def count_resume(self) -> None:
        self._metrics.resumes.labels(*self._key).inc()

    def remove(self) -> None:
        self._metrics.remove_endpoint(self._key)
        self._metrics = GatewayMetrics()  # later updates go to a registry that nobody reads


class ResponseCountMiddleware:
    """It also counts the errors that belong to no endpoint: bad keys, bodies and names."""

    def __init__(self, app: ASGIApp, metrics: GatewayMetrics) -> None:
        self._app = app
        self._responses = metrics.responses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def count_and_send(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                self._responses.labels(message["status"]).inc()
            return send(message)

        await self._app(scope, receive, count_and_send)
