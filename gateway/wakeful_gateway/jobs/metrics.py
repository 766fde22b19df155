"""The metrics of jobs. Only endpoints that exist become label values."""

from prometheus_client import Counter, Gauge, Histogram

from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.metrics import GatewayMetrics


class JobMetrics:
    def __init__(self, metrics: GatewayMetrics) -> None:
        self.endpoint_by_queue: dict[str, EndpointKey] = {}
        add = metrics.add_per_endpoint
        self.submitted = add(Counter, "jobs_submitted", "Jobs that were stored")
        self.ended = add(Counter, "jobs_ended", "Jobs that this gateway ended", "state")
        self.lost = add(Counter, "jobs_lost", "Attempts that were lost", "cause")
        self.webhooks = add(Counter, "webhooks", "Calls to webhooks", "outcome")
        self.queued = add(Gauge, "queued_jobs", "Jobs that no gateway holds")
        self.running = add(Gauge, "running_jobs", "Jobs that this gateway holds")
        self.delay = add(Histogram, "job_delay_seconds", "Waits in the queue")
        self.is_store_up = metrics.add(Gauge, "job_store_up", "0 while the job store fails")

    def count(self, counter: Counter, queue: str, *labels: str) -> None:
        if key := self.endpoint_by_queue.get(queue):
            counter.labels(*key, *labels).inc()
