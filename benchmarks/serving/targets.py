"""The targets, each a ratio of two figures of the same run. One that lacks a figure is left out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from benchmarks.serving.measure import Result

_PAIRS = (
    ("16-bit", "wakeful-16bit", ("llama-f16", "llama-bf16"), 1.25),
    ("int8", "wakeful-int8", ("llama-q8_0",), 1.5),
)


@dataclass(frozen=True)
class Ratio:
    name: str
    value: float
    bound: float
    is_floor: bool

    @property
    def is_met(self) -> bool:
        return self.value >= self.bound if self.is_floor else self.value <= self.bound


_Row = tuple[str, float | None, float | None, str, float]


def bandwidth_share(result: Result, bandwidth: float) -> float | None:
    """What one stream reads of the weights while decoding, over what memory can deliver."""
    rate, weights = result.median("one.decode_rate"), result.median("start.weight_bytes")
    return rate * weights / bandwidth if rate and weights else None


def ratios(results: Mapping[str, Result], bandwidth: float) -> list[Ratio]:
    return [
        Ratio(name, over / under, bound, relation == ">=")
        for name, over, under, relation, bound in _rows(results, bandwidth)
        if over is not None and under
    ]


def _rows(results: Mapping[str, Result], bandwidth: float) -> Iterator[_Row]:
    def of(server: str, figure: str) -> float | None:
        return results.get(server, Result()).median(figure)

    def best(peers: tuple[str, ...], figure: str) -> float | None:
        values = [value for peer in peers if (value := of(peer, figure))]
        return (max if figure.endswith("rate") else min)(values, default=None)

    for kind, ours, peers, lead in _PAIRS:
        for work, figure, relation, bound in (
            ("16 streams", "sixteen.rate", ">=", lead),
            ("One stream", "one.rate", ">=", 1),
            ("First token of a new prompt", "prompt.new_s", "<=", 1),
        ):
            name = f"{work}, {kind}, to llama-server"
            yield name, of(ours, figure), best(peers, figure), relation, bound
        share = bandwidth_share(results.get(ours, Result()), bandwidth)
        yield f"One stream, {kind}, to the bandwidth limit", share, 1, ">=", 0.8
        cached, new = of(ours, "prompt.cached_s"), of(ours, "prompt.new_s")
        yield f"First token, {kind}, cached to new", cached, new, "<=", 0.1

    ours = "wakeful-16bit"
    for work, figure in (("One stream", "one.rate"), ("16 streams", "sixteen.rate")):
        name = f"{work}, 16-bit, to transformers serve"
        yield name, of(ours, figure), of("transformers", figure), ">=", 3

    for guesser in ("lookup", "draft"):
        for work, figure, bound in (
            ("Rewriting", "rewrite.rate", 2),
            ("Other text", "story.rate", 0.95),
        ):
            name = f"{work}, speculating by {guesser}, to not"
            yield name, of(f"wakeful-{guesser}", figure), of(ours, figure), ">=", bound

    # Python and torch are resident too, so the weights' size is inferred from the drop in RSS.
    weights, resident = of(ours, "start.weight_bytes"), of(ours, "start.resident_bytes")
    for kind, bound in (("int8", 0.6), ("int4", 0.4)):
        if weights and resident and (smaller := of(f"wakeful-{kind}", "start.resident_bytes")):
            left = weights - (resident - smaller)
            yield f"Resident weights, {kind}, to 16-bit", left, weights, "<=", bound

    for grown in ("streams", "context"):
        for cost, figure in (("Time", "seconds"), ("Added memory", "added_bytes")):
            large, small = (of(ours, f"{grown}_{size}.{figure}") for size in ("10x", "1x"))
            yield f"{cost} for ten times the {grown}", large, small, "<=", 10
