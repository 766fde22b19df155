"""Times a replica's start, up to its first token."""

import asyncio
import time
from collections.abc import Callable
from typing import Self

from wakeful_api.contract.replica import Startup
from wakeful_runtime.utils.imports import PROCESS_STARTED_AT, seconds_importing

# A request that the gateway held for this replica arrives within milliseconds of readiness.
_FIRST_REQUEST_WAIT_S = 1.0


class StartupTimer:
    def __init__(self, *, is_standby: bool = False) -> None:
        self.is_over = asyncio.Event()
        """Set when the first token has been sent, or when no request was waiting for the start."""
        self.awaits_info = False
        """Keeps the operator polling after that, while the replica's `Info` is still to grow."""
        self._is_standby = is_standby
        self._started_at = time.perf_counter()
        self._imported_before_s = seconds_importing()
        self._import_s: float | None = None
        self._ready_s: float | None = None
        self._first_token_s: float | None = None

    @classmethod
    def of_process(cls) -> Self:
        startup_timer = cls()
        startup_timer._started_at, startup_timer._imported_before_s = PROCESS_STARTED_AT, 0
        return startup_timer

    @property
    def age_s(self) -> float:
        return time.perf_counter() - self._started_at

    def record_ready(self, is_busy: Callable[[], bool]) -> None:
        if self._ready_s is None:
            self._import_s, self._ready_s = self._importing_s(), self.age_s
            asyncio.get_running_loop().call_later(_FIRST_REQUEST_WAIT_S, self._end_if_idle, is_busy)

    def record_output(self) -> None:
        if self._ready_s is not None and not self.is_over.is_set():
            self._first_token_s = self.age_s - self._ready_s
            self.is_over.set()

    def read(self) -> Startup:
        import_s = self._importing_s() if self._import_s is None else self._import_s
        return Startup(
            age_s=self.age_s,
            standby=self._is_standby,
            import_s=import_s,
            load_s=None if self._ready_s is None else self._ready_s - import_s,
            first_token_s=self._first_token_s,
            is_over=self.is_over.is_set() and not self.awaits_info,
        )

    def _importing_s(self) -> float:
        return seconds_importing() - self._imported_before_s

    def _end_if_idle(self, is_busy: Callable[[], bool]) -> None:
        if is_busy() and not self.is_over.is_set():
            asyncio.get_running_loop().call_later(_FIRST_REQUEST_WAIT_S, self._end_if_idle, is_busy)
        else:
            self.is_over.set()
