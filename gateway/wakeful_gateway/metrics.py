"""The gateway's metrics. Only endpoints that exist become label values."""

from collections.abc import Awaitable
from functools import cached_property
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.token_counters import Tallies, Tally
from wakeful_gateway.transport.errors import Cause

ENDPOINT = ("namespace", "endpoint")
WAIT_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)

_Metric = TypeVar("_Metric", Counter, Gauge, Histogram)


class GatewayMetrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._by_endpoint: list[Counter | Gauge | Histogram] = []
        ProcessCollector(registry=self.registry)
        self.responses = self.counter("responses", "HTTP replies on the public port", "status")
        self.requests = self.counter(
            "requests", "Calls to the model, by how they ended", *ENDPOINT, "outcome"
        )
        self.routed = self.counter(
            "routed_requests", "Calls to an endpoint with routes", *ENDPOINT, "target", "outcome"
        )
        self.tallies = Tallies()
        self.registry.register(self.tallies)
        self.resumes = self.counter("resumes", "Answers that went on at another replica", *ENDPOINT)
        self.retries = self.counter(
            "retries", "Requests that a replica did not take", *ENDPOINT, "cause"
        )
        self.held = self.gauge("held_requests", "Requests that wait for a replica", *ENDPOINT)
        self.in_flight = self.gauge(
            "in_flight_requests", "Requests that are at a replica", *ENDPOINT
        )
        self.replicas = self.gauge(
            "usable_replicas", "Replicas that may be given requests", *ENDPOINT
        )
        self.hold = self.histogram("hold_seconds", "Waits for a replica", WAIT_BUCKETS)
        self.first_token = self.histogram(
            "time_to_first_token_seconds", "From arrival, any hold included", WAIT_BUCKETS
        )

    def forget(self, key: EndpointKey) -> None:
        for metric in self._by_endpoint:
            metric.remove_by_labels(dict(zip(ENDPOINT, key, strict=True)))
        self.tallies.by_endpoint.pop(key, None)

    def counter(self, name: str, text: str, *labels: str) -> Counter:
        return self._make(Counter, name, text, labels)

    def gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return self._make(Gauge, name, text, labels)

    def histogram(self, name: str, text: str, buckets: tuple[float, ...]) -> Histogram:
        return self._make(Histogram, name, text, ENDPOINT, buckets=buckets)

    def _make(
        self, kind: type[_Metric], name: str, text: str, labels: tuple[str, ...], **options: Any
    ) -> _Metric:
        metric = kind(f"wakeful_gateway_{name}", text, labels, registry=self.registry, **options)
        if labels[:2] == ENDPOINT:
            self._by_endpoint.append(metric)
        return metric


class Timings:
    """The series that every request touches, looked up once."""

    def __init__(self, metrics: GatewayMetrics, key: EndpointKey) -> None:
        self.hold = metrics.hold.labels(*key)
        self.first_token = metrics.first_token.labels(*key)


class EndpointMetrics:
    """One endpoint's series. A stream that outlives the endpoint does not bring them back."""

    def __init__(self, metrics: GatewayMetrics, key: EndpointKey) -> None:
        self._metrics = metrics
        self._key = key
        self.held = metrics.held.labels(*key)
        self.in_flight = metrics.in_flight.labels(*key)
        self.replicas = metrics.replicas.labels(*key)

    @cached_property
    def timings(self) -> Timings:
        """Made on first use: histograms are large, and most endpoints may be asleep."""
        # A series that first appears at 1 hides that event from `rate`.
        self._metrics.resumes.labels(*self._key)
        for cause in Cause:
            self._metrics.retries.labels(*self._key, cause)
        return Timings(self._metrics, self._key)

    @cached_property
    def tally(self) -> Tally:
        return self._metrics.tallies.by_endpoint.setdefault(self._key, Tally())

    def count_request(self, outcome: str) -> None:
        self._metrics.requests.labels(*self._key, outcome).inc()
        self.tally.add_request(outcome)

    def count_routed(self, target: str, outcome: str) -> None:
        self._metrics.routed.labels(*self._key, target, outcome).inc()

    def count_retry(self, cause: str) -> None:
        self._metrics.retries.labels(*self._key, cause).inc()

    def count_resume(self) -> None:
        self._metrics.resumes.labels(*self._key).inc()

    def drop(self) -> None:
        self._metrics.forget(self._key)
        self._metrics = GatewayMetrics()  # which nobody reads


class CountResponses:
    """Also sees the refusals that belong to no endpoint: bad keys, bodies and names."""

    def __init__(self, app: ASGIApp, metrics: GatewayMetrics) -> None:
        self._app = app
        self._responses = metrics.responses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def count_and_send(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                self._responses.labels(message["status"]).inc()
            return send(message)

        await self._app(scope, receive, count_and_send)
