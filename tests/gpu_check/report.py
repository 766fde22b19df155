"""The report, in Markdown. It names every check under its outcome."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.gpu_check.record import Outcome, Result

BENCHMARK = "The benchmark"
FIRST_FIGURES = "The benchmark, as far as it got"
_MAX_LINES = 60


@dataclass
class Report:
    on_cpu: bool
    keyword: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    seconds: float = 0

    @property
    def verdict(self) -> str:
        outcomes = {result.outcome for result in self.results.values()}
        if Outcome.FAILED in outcomes:
            return "failed"
        is_complete = Outcome.PASSED in outcomes and Outcome.LEFT_OUT not in outcomes
        return "passed" if is_complete else "incomplete"

    def render(self) -> str:
        counts = Counter(result.outcome for result in self.results.values())
        summary = ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome)
        parts = [f"# GPU check: {self.verdict}", f"{summary}, in {self.seconds:.0f} s."]
        if self.on_cpu:
            parts.append("**Nothing ran on a GPU.** CUDA's kernels and graphs were emulated.")
        if self.keyword:
            parts.append(f"Only the tests that match `{self.keyword}` were selected.")
        parts.append("\n".join(f"- {name}: {value}" for name, value in self.environment.items()))
        for outcome in filter(counts.get, Outcome):
            parts += [f"## {outcome.capitalize()}", *self._section(outcome)]
        return "\n\n".join(parts) + "\n"

    def _section(self, outcome: Outcome) -> list[str]:
        names_by_detail = defaultdict(list)
        for name, result in self.results.items():
            if result.outcome is outcome:
                names_by_detail[result.detail.strip()].append(name)
        parts = []
        for detail, names in names_by_detail.items():
            listed = "\n".join(f"- `{name}`" for name in names)
            if outcome in (Outcome.SKIPPED, Outcome.LEFT_OUT):
                parts += [f"Because {detail}:", listed]
            elif detail:
                parts += [listed, "\n".join(["```", *detail.splitlines()[-_MAX_LINES:], "```"])]
            else:
                parts.append(listed)
        return parts
