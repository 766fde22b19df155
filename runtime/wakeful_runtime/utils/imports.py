"""Times a start's imports, and keeps the garbage collector out, which would add a tenth."""

import gc
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

PROCESS_BEGAN = time.perf_counter()
"""This module is the first that a runtime imports."""


class _Imports:
    """Blocks may nest, and overlap between threads. A moment counts once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_blocks = self._modules = 0
        self._since = self._earlier_s = 0.0

    @contextmanager
    def block(self) -> Iterator[None]:
        """What is alive at the end is taken to last, so that no later collection walks it."""
        with self._lock:
            if not self._open_blocks:
                self._since, self._modules = time.perf_counter(), len(sys.modules)
                gc.disable()
            self._open_blocks += 1
        try:
            yield
        finally:
            with self._lock:
                self._open_blocks -= 1
                if not self._open_blocks:
                    self._earlier_s += time.perf_counter() - self._since
                    if len(sys.modules) > self._modules:
                        gc.freeze()
                    gc.enable()

    def seconds(self) -> float:
        with self._lock:
            return self._earlier_s + (time.perf_counter() - self._since if self._open_blocks else 0)


_imports = _Imports()
importing = _imports.block
seconds_importing = _imports.seconds
