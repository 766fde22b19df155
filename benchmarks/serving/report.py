"""Writes a run as JSON with every sample, as Markdown tables, and as a plot."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.serving.measure import Result
from benchmarks.serving.targets import bandwidth_share, ratios

_MIB = 2**-20
_PLOTTED = {
    "one.rate": ("One stream, tokens/s", 1),
    "sixteen.rate": ("16 streams, tokens/s", 1),
    "mixed.rate": ("64 mixed streams, tokens/s", 1),
    "mixed.p99_gap_ms": ("64 mixed streams, p99 gap, ms", 1),
    "prompt.new_s": ("First token, 1,000 new, s", 1),
    "prompt.cached_s": ("First token, 1,000 cached, s", 1),
    "start.first_token_s": ("Start to first token, s", 1),
    "sixteen.peak_bytes": ("Peak memory at 16 streams, MiB", _MIB),
}
_FIGURES = _PLOTTED | {
    "sixteen.p99_gap_ms": ("16 streams, p99 gap, ms", 1),
    "long.new_s": ("First token, 8,000 new, s", 1),
    "mixed.first_token_s": ("64 mixed streams, median first token, s", 1),
    "mixed.peak_bytes": ("Peak memory at 64 streams, MiB", _MIB),
    "start.resident_bytes": ("Memory after the first token, MiB", _MIB),
    "start.weight_bytes": ("Weights, MiB", _MIB),
    "rewrite.rate": ("Rewriting a text, tokens/s", 1),
    "story.rate": ("Other text, tokens/s", 1),
    "one.decode_rate": ("One stream after its first token, tokens/s", 1),
}
_COLOURS = {"wakeful": "orange", "llama": "royalblue", "ik": "teal", "transformers": "gray"}


@dataclass
class Run:
    model: str
    processor: str
    threads: int
    scale: float
    bandwidth: float = 0
    active_fraction: float = 1
    results: dict[str, Result] = field(default_factory=dict)

    @property
    def weight_rate(self) -> float:
        """The bandwidth limit, in tokens a second times bytes of weights."""
        return self.bandwidth / self.active_fraction

    @property
    def title(self) -> str:
        shortened = "" if self.scale == 1 else f", ALL LENGTHS SCALED BY {self.scale:g}"
        memory = f"memory read at {self.bandwidth / 1e9:.0f} GB/s"
        return f"{self.model} on {self.processor}, {self.threads} threads, {memory}{shortened}"


def write(run: Run, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    document = vars(run) | {
        "results": {name: vars(result) for name, result in run.results.items()},
        "targets": [asdict(ratio) for ratio in ratios(run.results, run.weight_rate)],
    }
    (folder / "serving.json").write_text(json.dumps(document, indent=1) + "\n")
    (folder / "serving.md").write_text(markdown(run))
    _plot(run).savefig(folder / "serving.png", dpi=110)


def markdown(run: Run) -> str:
    results = run.results.values()
    figures = [
        [label, *(_number(result.median(figure), unit) for result in results)]
        for figure, (label, unit) in _FIGURES.items()
        if any(figure in result.samples for result in results)
    ]
    shares = (_number(bandwidth_share(result, run.weight_rate), 100) for result in results)
    figures.append(["That, as a share of the bandwidth limit, %", *shares])
    targets = [
        [
            ratio.name,
            f"{ratio.value:.2f}",
            f"{'at least' if ratio.is_floor else 'at most'} {ratio.bound:g}",
            "met" if ratio.is_met else "**missed**",
        ]
        for ratio in ratios(run.results, run.weight_rate)
    ]
    failures = [
        f"**{name} failed:** {result.error.splitlines()[0]}"
        for name, result in run.results.items()
        if result.error
    ]
    tables = _table(["", *run.results], figures), _table(["", "Ratio", "Target", ""], targets)
    return "\n\n".join([f"{run.title}.", *tables, *failures]) + "\n"


def _number(value: float | None, unit: float = 1) -> str:
    if value is None or math.isnan(value):
        return ""
    return f"{value * unit:,.0f}" if value * unit >= 100 else f"{value * unit:.3g}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _plot(run: Run) -> Figure:
    plot = Figure(figsize=(15, 7), layout="constrained")
    plot.suptitle(run.title)
    for place, (figure, (label, unit)) in enumerate(_PLOTTED.items(), start=1):
        medians = {name: result.median(figure) for name, result in run.results.items()}
        values = {name: value * unit for name, value in medians.items() if value}
        axes = plot.add_subplot(2, 4, place)
        colours = [_COLOURS[name.partition("-")[0]] for name in values]
        bars = axes.barh(list(values), list(values.values()), color=colours)
        axes.bar_label(bars, list(map(_number, values.values())), padding=2)
        axes.set_title(f"{label}\n({'more' if figure.endswith('rate') else 'less'} is better)")
        axes.margins(x=0.2)
        axes.invert_yaxis()
    return plot
