"""Tells an engine that hangs from one whose step is only long: the second uses the processor."""

import threading
import time
from collections.abc import Callable

STALL_TIMEOUT_S = 10.0


class StepWatchdog:
    """The engine's thread marks its steps, and one other thread asks."""

    def __init__(self, longest_step_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._longest_step_s = longest_step_s
        self._clock = clock
        self._step: tuple[float, int] | None = None
        """When it began, and the clock of its thread's processor time."""
        self._asked_at = 0.0
        self._last_seen: object = None
        self._still_s = 0.0

    def begin_step(self) -> None:
        self._step = self._clock(), _own_processor_clock()

    def end_step(self) -> None:
        self._step = None

    def is_hung(self) -> bool:
        if (step := self._step) is None:
            return False
        (began, processor_clock), now = step, self._clock()
        try:
            seen = began, time.clock_gettime(processor_clock)
        except OSError:  # The thread has just ended.
            return False
        # A long gap between two calls may be a pause of the whole process, so it counts less.
        gap = min(now - self._asked_at, STALL_TIMEOUT_S / 2)
        self._still_s = self._still_s + gap if seen == self._last_seen else 0
        self._asked_at, self._last_seen = now, seen
        # The kernels' threads spin while they wait, so a hang may use the processor too.
        return self._still_s >= STALL_TIMEOUT_S or now - began > self._longest_step_s


def _own_processor_clock() -> int:
    if not hasattr(time, "pthread_getcpuclockid"):  # macOS
        return time.CLOCK_PROCESS_CPUTIME_ID
    return time.pthread_getcpuclockid(threading.get_ident())
