"""The metrics that every token updates. They are plain numbers, since prometheus_client locks."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from wakeful_api.console.traffic import History, Totals
from wakeful_api.resource.names import EndpointKey

_GAP_BUCKETS = (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.25, 2.5, 5.0, 10.0)
_GAP_BOUNDS = (*map(str, _GAP_BUCKETS), "+Inf")
# Tenants' pods report the counts, and one that is too large for a float would break /metrics.
_MAX_TOKENS = 2**63


@dataclass(slots=True)
class TokenUsage:
    prompt: int = 0
    completion: int = 0


class EndpointCounters:
    def __init__(self) -> None:
        self.usage: defaultdict[str | None, TokenUsage] = defaultdict(TokenUsage)
        """By the name of the API key."""
        self.gap_buckets = [0] * len(_GAP_BOUNDS)
        self.gap_sum_s = 0.0
        self.history = History()
        self._requests = self._errors = 0

    def count_request(self, outcome: str) -> None:
        self._requests += 1
        self._errors += outcome not in ("ok", "cancelled")

    def totals(self) -> Totals:
        tokens = sum(usage.completion for usage in self.usage.values())
        return Totals(self._requests, self._errors, tokens)

    def observe_token_gap(self, seconds: float) -> None:
        self.gap_buckets[bisect_left(_GAP_BUCKETS, seconds)] += 1
        self.gap_sum_s += seconds


class CountersCollector(Collector):
    def __init__(self) -> None:
        self.by_endpoint: dict[EndpointKey, EndpointCounters] = {}

    def collect(self) -> Iterator[Metric]:
        tokens = CounterMetricFamily(
            "wakeful_gateway_tokens",
            "Prompt and completion tokens",
            labels=("namespace", "endpoint", "key", "kind"),
        )
        gaps = HistogramMetricFamily(
            "wakeful_gateway_time_between_tokens_seconds",
            "Between the tokens of one answer",
            labels=("namespace", "endpoint"),
        )
        for endpoint, counters in self.by_endpoint.items():
            for key_name, usage in counters.usage.items():
                for kind, count in (("prompt", usage.prompt), ("completion", usage.completion)):
                    tokens.add_metric((*endpoint, key_name or "", kind), min(count, _MAX_TOKENS))
            buckets = list(zip(_GAP_BOUNDS, accumulate(counters.gap_buckets), strict=True))
            gaps.add_metric(endpoint, buckets, counters.gap_sum_s)
        yield tokens
        yield gaps
