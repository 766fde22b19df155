"""The metrics that every token touches. They are plain numbers: the client library's take locks."""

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
# A tenant's pod or outside API gives the counts, and one that is no float would spoil the page.
_MOST_TOKENS = 2**63


@dataclass(slots=True)
class Usage:
    prompt: int = 0
    completion: int = 0


class Tally:
    """One endpoint's."""

    def __init__(self) -> None:
        self.usage: defaultdict[str | None, Usage] = defaultdict(Usage)
        """By the name of the key."""
        self.gaps = [0] * len(_GAP_BOUNDS)
        self.gaps_s = 0.0
        self.history = History()
        self._requests = self._errors = 0

    def add_request(self, outcome: str) -> None:
        self._requests += 1
        self._errors += outcome not in ("ok", "cancelled")

    def totals(self) -> Totals:
        tokens = sum(usage.completion for usage in self.usage.values())
        return Totals(self._requests, self._errors, tokens)

    def add_gap(self, seconds: float) -> None:
        self.gaps[bisect_left(_GAP_BUCKETS, seconds)] += 1
        self.gaps_s += seconds


class Tallies(Collector):
    def __init__(self) -> None:
        self.by_endpoint: dict[EndpointKey, Tally] = {}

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
        for endpoint, tally in self.by_endpoint.items():
            for key_name, usage in tally.usage.items():
                for kind, count in (("prompt", usage.prompt), ("completion", usage.completion)):
                    tokens.add_metric((*endpoint, key_name or "", kind), min(count, _MOST_TOKENS))
            buckets = list(zip(_GAP_BOUNDS, accumulate(tally.gaps), strict=True))
            gaps.add_metric(endpoint, buckets, tally.gaps_s)
        yield tokens
        yield gaps
