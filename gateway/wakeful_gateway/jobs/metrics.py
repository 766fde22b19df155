"""The metrics of jobs. Only endpoints that exist become label values."""

from prometheus_client import Counter

from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.metrics import ENDPOINT, WAIT_BUCKETS, GatewayMetrics


class JobMetrics:
    def __init__(self, metrics: GatewayMetrics) -> None:
        self.endpoints: dict[str, EndpointKey] = {}
        """By the name of their queue."""
        counter = metrics.counter
        self.submitted = counter("jobs_submitted", "Jobs that were stored", *ENDPOINT)
        self.ended = counter("jobs_ended", "Jobs that this gateway ended", *ENDPOINT, "state")
        self.lost = counter("jobs_lost", "Attempts that were lost", *ENDPOINT, "cause")
        self.webhooks = counter("webhooks", "Calls to webhooks", *ENDPOINT, "outcome")
        self.queued = metrics.gauge("queued_jobs", "Jobs that no gateway holds", *ENDPOINT)
        self.running = metrics.gauge("running_jobs", "Jobs that this gateway holds", *ENDPOINT)
        self.delay = metrics.histogram("job_delay_seconds", "Waits in the queue", WAIT_BUCKETS)
        self.is_store_up = metrics.gauge("job_store_up", "0 while the job store fails")

    def count(self, counter: Counter, queue: str, *labels: str) -> None:
        if key := self.endpoints.get(queue):
            counter.labels(*key, *labels).inc()
