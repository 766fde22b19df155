"""Tells a hung engine from one in a long step: only the long step keeps using CPU time."""

import threading
import time
from collections.abc import Callable

STALL_TIMEOUT_S = 10.0


class StepWatchdog:
    """The engine's thread marks its steps, and one other thread polls `is_hung`."""

    def __init__(self, max_step_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._max_step_s = max_step_s
        self._clock = clock
        self._step: tuple[float, int] | None = None
        """When the current step started, and the id of its thread's CPU clock."""
        self._polled_at = 0.0
        self._last_sample: object = None
        self._stalled_s = 0.0

    def begin_step(self) -> None:
        self._step = self._clock(), _thread_cpu_clock()

    def end_step(self) -> None:
        self._step = None

    def is_hung(self) -> bool:
        """Call it every few seconds: a stall is found by comparing successive calls."""
        if (step := self._step) is None:
            return False
        (started_at, cpu_clock), now = step, self._clock()
        try:
            sample = started_at, time.clock_gettime(cpu_clock)
        except OSError:  # The thread has just ended.
            return False
        # A long gap between polls may mean that the whole process was paused, so it is capped.
        gap = min(now - self._polled_at, STALL_TIMEOUT_S / 2)
        self._stalled_s = self._stalled_s + gap if sample == self._last_sample else 0
        self._polled_at, self._last_sample = now, sample
        # Kernel threads spin while they wait, so a hang can also use CPU time.
        return self._stalled_s >= STALL_TIMEOUT_S or now - started_at > self._max_step_s


def _thread_cpu_clock() -> int:
    if not hasattr(time, "pthread_getcpuclockid"):  # macOS
        return time.CLOCK_PROCESS_CPUTIME_ID
    return time.pthread_getcpuclockid(threading.get_ident())
