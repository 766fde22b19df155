"""Prints messages for the user, with download progress bars below them."""

import logging
import sys
from typing import TYPE_CHECKING

from wakeful_api.resource.status import Download

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_PERCENT_STEP = 10


class Terminal:
    """Where standard output is no terminal, it prints a line for each tenth of a download."""

    def __init__(self, logger: logging.Logger | None = None) -> None:
        """With a `logger`, messages are logged instead of printed."""
        self._logger = logger
        self._progress: Progress | None = None
        self._bars: dict[str, TaskID] = {}
        self._steps: dict[str, int] = {}

    def say(self, line: str) -> None:
        if self._logger:
            self._logger.info("%s", line)
            return
        try:
            print(line, flush=True)
        except OSError:  # The pipe has closed, which is no reason to stop serving.
            sys.stdout = None

    def error(self, line: str) -> None:
        if self._logger:
            self._logger.error("%s", line)
        else:
            print(line, file=sys.stderr, flush=True)

    def show_download(self, label: str, download: Download | None) -> None:
        """A `download` of None removes the label's bar."""
        if download is None:
            self._remove(label)
        elif sys.stdout and sys.stdout.isatty():
            self._draw(label, download)
        elif self._steps.get(label) != (step := download.percent // _PERCENT_STEP):
            self._steps[label] = step
            size = f"{download.total_bytes / 1e6:,.0f} MB"
            self.say(f"{label}: downloading, {download.percent}% of {size}")

    def close(self) -> None:
        for label in list(self._bars):
            self._remove(label)

    def _draw(self, label: str, download: Download) -> None:
        if self._progress is None:
            self._progress = _start_progress()
        done, total = download.done_bytes, download.total_bytes
        if label not in self._bars:
            self._bars[label] = self._progress.add_task(label, completed=done, total=total)
        self._progress.update(self._bars[label], completed=done, total=total)

    def _remove(self, label: str) -> None:
        self._steps.pop(label, None)
        if self._progress and label in self._bars:
            self._progress.remove_task(self._bars.pop(label))
            if not self._bars:
                self._progress.stop()
                self._progress = None


def _start_progress() -> "Progress":
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}: downloading", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        # Lines printed meanwhile pass through this console, and a wrapped one cannot be pasted.
        console=Console(soft_wrap=True),
        transient=True,
    )
    bars.start()
    return bars
