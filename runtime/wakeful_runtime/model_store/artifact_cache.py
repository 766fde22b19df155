"""Files that are made from a model, and kept beside it so that the next start need not make them.

They are a convenience: any failure to read or write one costs time, and nothing else.
"""

import logging
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.utils.units import format_bytes

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Pending:
    path: Path
    size: int
    chunks: Iterable[bytes | memoryview]


class ArtifactCache:
    def __init__(self, cache: ModelCache) -> None:
        self._cache = cache
        self._pending: list[_Pending] = []
        self._flushing = threading.Lock()

    @property
    def has_work(self) -> bool:
        return bool(self._pending)

    def path(self, folder: Path, name: str) -> Path | None:
        """Where that file of the model in `folder` is or would be. None if it has no place."""
        with suppress(OSError):
            return self._cache.home_of(folder) / name
        return None

    def write_later(self, path: Path, size: int, chunks: Iterable[bytes | memoryview]) -> None:
        """`size` is an upper bound. Nothing is taken from `chunks` before `flush`."""
        self._pending.append(_Pending(path, size, chunks))

    def flush(self) -> None:
        """Returns when all is written, by this thread or another."""
        with self._flushing:
            for pending in self._pending:
                try:
                    self._write(pending)
                except BlockingIOError:
                    pass  # another replica is writing the same
                except OSError as error:
                    logger.warning("Each start makes its weights anew: %s.", error)
            self._pending = []

    def _write(self, pending: _Pending) -> None:
        path, size = pending.path, format_bytes(pending.size)
        with self._cache.spare_room(path, pending.size) as has_room:
            if not has_room:
                logger.warning("Each start makes its weights anew: the cache has no %s free.", size)
                return
            # A writer that was killed leaves this draft, and the next one writes over it.
            draft = path.with_suffix(".draft")
            try:
                with draft.open("wb") as file:
                    file.writelines(pending.chunks)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        logger.info("Kept %s of weights for the next start, in %s.", size, path)
