"""What a replica tells Prometheus. The engine only counts, and is read when someone scrapes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.generation import FinishReason
from wakeful_runtime.server.tgi_metrics import TgiMetrics

if TYPE_CHECKING:
    from wakeful_runtime.engine.core import EngineCore

OK = "ok"
"""The outcome of a request that generates nothing, such as one for embeddings."""
CANCELLED = "cancelled"
"""The outcome of a request whose client left. The others are finish reasons and error codes."""

_PREFIX = "wakeful_runtime_"
_FIRST_TOKEN_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180)
_GAP_BUCKETS = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10)


class Activity(NamedTuple):
    running: int
    waiting: int
    prompt_tokens: int
    generated_tokens: int
    """This and `prompt_tokens` are totals since the start."""


class RuntimeMetrics:
    def __init__(self) -> None:
        self._prompt_total = self._generated_total = 0
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(_PREFIX + name, meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(_PREFIX + name, meaning, buckets=buckets, registry=registry)

        self.requests = counter("requests", "Requests that have ended.", "outcome")
        # A series that first appears at 1 hides that request from `rate`.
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
        self.tgi = TgiMetrics(registry, self.requests)

    def watch(self, engine: "EngineCore") -> None:
        self.tgi.scheduler = engine.scheduler
        self.registry.register(_EngineCollector(engine))

    def count_prompt(self, tokens: int) -> None:
        self._prompt_tokens.inc(tokens)
        self._prompt_total += tokens

    def count_generated(self, tokens: int) -> None:
        self._generated_tokens.inc(tokens)
        self._generated_total += tokens

    def activity(self) -> Activity:
        scheduler = self.tgi.scheduler
        running, waiting = (len(scheduler.running), len(scheduler.waiting)) if scheduler else (0, 0)
        return Activity(running, waiting, self._prompt_total, self._generated_total)


class _EngineCollector(Collector):
    def __init__(self, engine: "EngineCore") -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        engine = self._engine
        info, cache, scheduler = engine.info, engine.block_pool, engine.scheduler
        block_bytes = info.block_bytes * info.shards
        gauges = {
            "running_requests": ("Requests in the batch.", len(scheduler.running)),
            "waiting_requests": ("Requests that wait for a place in it.", len(scheduler.waiting)),
            "kv_cache_usage_ratio": (
                "Share of the KV cache that requests hold.",
                cache.used_count / cache.block_count,
            ),
            "kv_cache_bytes": ("The KV cache's budget.", cache.block_count * block_bytes),
            "kv_cache_used_bytes": ("Held by requests.", cache.used_count * block_bytes),
            "kv_cache_idle_bytes": ("Kept for its prefixes.", cache.idle_count * block_bytes),
            "original_weight_bytes": ("Weights before quantization.", info.original_weight_bytes),
            "weight_bytes": ("Weights as loaded.", info.weight_bytes),
        }
        counters = {
            "preemptions": ("Times that a request gave up its cache.", scheduler.preemptions),
            "speculation_proposed_tokens": ("Guesses checked.", engine.num_draft_tokens),
            "speculation_accepted_tokens": ("Guesses that were right.", engine.num_accepted_tokens),
        }
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(_PREFIX + name, meaning, value)
        for name, (meaning, value) in counters.items():
            yield CounterMetricFamily(_PREFIX + name, meaning, value)
