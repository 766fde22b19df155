"""The targets, each a ratio of two figures of the same run. One that lacks a figure is left out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from benchmarks.serving.measure import Result

_GGUF_TYPES = {"16bit": ("f16", "bf16"), "int8": ("q8_0",), "int4": ("q4_0",)}
_PEERS = {"llama-server": ("llama",), "ik_llama.cpp": ("ik",), "the better peer": ("llama", "ik")}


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

    def best(peer: str, kind: str, figure: str) -> float | None:
        servers = [f"{each}-{type_}" for each in _PEERS[peer] for type_ in _GGUF_TYPES[kind]]
        values = [value for server in servers if (value := of(server, figure))]
        return (max if figure.endswith("rate") else min)(values, default=None)

    for kind in _GGUF_TYPES:
        ours = f"wakeful-{kind}"
        for work, figure, relation, bound in (
            ("One stream", "one.rate", ">=", 1.25),
            ("16 streams", "sixteen.rate", ">=", 2),
            ("p99 gap at 16 streams", "sixteen.p99_gap_ms", "<=", 1),
        ):
            theirs = best("the better peer", kind, figure)
            yield f"{work}, {kind}, to the better peer", of(ours, figure), theirs, relation, bound
        for tokens, figure in (("1,000", "prompt.new_s"), ("8,000", "long.new_s")):
            for peer, bound in (("llama-server", 1.5), ("ik_llama.cpp", 1)):
                name = f"Speed on {tokens} prompt tokens, {kind}, to {peer}"
                yield name, best(peer, kind, figure), of(ours, figure), ">=", bound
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
        smaller = of(f"wakeful-{kind}", "start.resident_bytes")
        # Mapped experts and embedding rows that were never read are not resident.
        if weights and resident and smaller and resident > weights:
            left = weights - (resident - smaller)
            yield f"Resident weights, {kind}, to 16-bit", left, weights, "<=", bound

    for grown in ("streams", "context"):
        for cost, figure in (("Time", "seconds"), ("Added memory", "added_bytes")):
            large, small = (of(ours, f"{grown}_{size}.{figure}") for size in ("10x", "1x"))
            yield f"{cost} for ten times the {grown}", large, small, "<=", 10
