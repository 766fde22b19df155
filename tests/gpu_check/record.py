"""What the tests have done so far, as lines of JSON in a file that outlives their process."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple


class Outcome(StrEnum):
    FAILED = "failed"
    LEFT_OUT = "left out"
    SKIPPED = "skipped"
    PASSED = "passed"


class Result(NamedTuple):
    outcome: Outcome
    detail: str = ""


@dataclass
class Progress:
    planned: list[str] | None = None
    """None until the tests have been collected."""
    results: dict[str, Result] = field(default_factory=dict)
    running: str | None = None

    @property
    def is_complete(self) -> bool:
        return self.planned is not None and all(name in self.results for name in self.planned)


class Record:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def plan(self, names: list[str]) -> None:
        self._append("plan", names)

    def start(self, name: str | None) -> None:
        self._append("start", name)

    def finish(self, name: str, result: Result) -> None:
        self._append("finish", name, *result)

    def read(self) -> Progress:
        progress = Progress()
        for line in self.path.read_text().splitlines():
            try:
                event = json.loads(line)
            except ValueError:
                continue  # Its writer was killed.
            match event:
                case ["plan", names]:
                    progress.planned = names
                case ["start", name]:
                    progress.running = name
                case ["finish", name, outcome, detail]:
                    progress.results[name] = Result(Outcome(outcome), detail)
                    progress.running = None
        return progress

    def _append(self, *event: object) -> None:
        with self.path.open("a") as file:
            file.write("\n" + json.dumps(event))
