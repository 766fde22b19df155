"""What surrounds the slow imports of a wake.

`importing` times them, and pauses the garbage collector, which makes them a tenth faster.
"""

import gc
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PROCESS_STARTED_AT = time.perf_counter()
"""Close to the start of the process, because the runtime imports this module first."""


class _ImportTimer:
    """Blocks may nest and overlap between threads. Overlapping time is counted once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = self._module_count = 0
        self._entered_at = self._total_s = 0.0

    @contextmanager
    def block(self) -> Iterator[None]:
        """Freezes the objects that are alive at the end, so that later collections skip them."""
        with self._lock:
            if not self._depth:
                self._entered_at, self._module_count = time.perf_counter(), len(sys.modules)
                gc.disable()
            self._depth += 1
        try:
            yield
        finally:
            with self._lock:
                self._depth -= 1
                if not self._depth:
                    self._total_s += time.perf_counter() - self._entered_at
                    if len(sys.modules) > self._module_count:
                        gc.freeze()
                    gc.enable()

    def seconds(self) -> float:
        with self._lock:
            return self._total_s + (time.perf_counter() - self._entered_at if self._depth else 0)


_timer = _ImportTimer()
importing = _timer.block
seconds_importing = _timer.seconds


def make_torch_threads_sleep() -> None:
    """Idle ones would otherwise spin on the cores that the CPU kernels or other ranks need.

    Call it before torch is imported, which is when OpenMP reads the variable.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
