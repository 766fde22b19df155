"""A replica's Prometheus metrics. An engine only keeps counts, which are read at each scrape."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.generation import FinishReason
from wakeful_runtime.server.tgi_metrics import TgiMetrics

# A request's outcome is a finish reason, an error code, or one of these.
OK = "ok"  # it succeeded and generates no text, such as a request for embeddings
FAILED = "failed"  # a job's handler returned an error
CANCELLED = "cancelled"  # the client disconnected

_PREFIX = "wakeful_runtime_"
_FIRST_TOKEN_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180)
_GAP_BUCKETS = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10)
_ENGINE_GAUGES = {
    "running_requests": "Requests in the running batch.",
    "waiting_requests": "Requests that wait to be scheduled.",
    "kv_cache_usage_ratio": "Fraction of the KV cache that requests hold.",
    "kv_cache_bytes": "Size of the KV cache.",
    "kv_cache_used_bytes": "KV cache that requests hold.",
    "kv_cache_idle_bytes": "KV cache that only the prefix cache holds.",
    "prefix_cache_disk_bytes": "The persistent prefix cache, with what other replicas saved in it.",
    "original_weight_bytes": "Weights before quantization.",
    "weight_bytes": "Weights as loaded.",
}
_ENGINE_COUNTERS = {
    "preemptions": "Times that a request had to give up its KV cache.",
    "prefix_cache_restored_tokens": "Tokens that came from the persistent prefix cache.",
    "prefix_cache_read_bytes": "Read from the persistent prefix cache.",
    "prefix_cache_written_bytes": "Written to the persistent prefix cache.",
    "prefix_cache_damaged_files": "Files of the persistent prefix cache that were found damaged.",
    "prefix_cache_dropped_saves": "Saves given up for lack of memory or room, or after an error.",
    "speculation_proposed_tokens": "Draft tokens proposed.",
    "speculation_accepted_tokens": "Draft tokens accepted.",
}

EngineStats = dict[str, float]
"""Values of the gauges and counters above, by name. One that an engine leaves out is not exported.

`running_max_tokens`, the total length that the running requests may grow to, is only for TGI.
"""


class RuntimeMetrics(Collector):
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.generated_total = 0
        self.engine_stats: Callable[[], EngineStats] = dict
        ProcessCollector(registry=registry)

        def counter(name: str, help_text: str, *labels: str) -> Counter:
            return Counter(_PREFIX + name, help_text, labels, registry=registry)

        def histogram(name: str, help_text: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(_PREFIX + name, help_text, buckets=buckets, registry=registry)

        self.requests = counter("requests", "Requests that have ended.", "outcome")
        # These series start at 0, because `rate` misses the request that creates a series.
        for outcome in (*FinishReason, OK, CANCELLED, ErrorCode.INTERNAL):
            self.requests.labels(outcome)
        self._prompt_tokens = counter("prompt_tokens", "Prompt tokens of accepted requests.")
        self.cached_tokens = counter("cached_tokens", "Prompt tokens from the prefix cache.")
        self._generated_tokens = counter("generated_tokens", "Tokens generated.")
        self.first_token_seconds = histogram(
            "time_to_first_token_seconds", "From arrival to first token.", _FIRST_TOKEN_BUCKETS
        )
        self.token_gap_seconds = histogram(
            "time_between_tokens_seconds", "From a stream's token to its next.", _GAP_BUCKETS
        )
        self.load_seconds = Gauge(
            f"{_PREFIX}load_seconds", "Time to fetch and load the model.", registry=registry
        )
        self.tgi = TgiMetrics(registry)
        registry.register(self)

    def watch(self, engine_stats: Callable[[], EngineStats]) -> None:
        """Exports what `engine_stats` returns at each scrape."""
        self.engine_stats = engine_stats

    def count_prompt(self, tokens: int) -> None:
        self._prompt_tokens.inc(tokens)

    def count_generated(self, tokens: int) -> None:
        self._generated_tokens.inc(tokens)
        self.generated_total += tokens

    def outcomes(self) -> dict[str, int]:
        """Returns how many requests have ended with each outcome."""
        return {
            sample.labels["outcome"]: int(sample.value)
            for family in self.requests.collect()
            for sample in family.samples
            if sample.name.endswith("_total")
        }

    def collect(self) -> Iterator[Metric]:
        stats = self.engine_stats()
        for name, help_text in (_ENGINE_GAUGES | _ENGINE_COUNTERS).items():
            family = GaugeMetricFamily if name in _ENGINE_GAUGES else CounterMetricFamily
            if (value := stats.get(name)) is not None:
                yield family(_PREFIX + name, help_text, value)
        yield from self.tgi.collect(stats, self.outcomes())
