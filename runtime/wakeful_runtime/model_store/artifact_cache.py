"""Caches files that are derived from a model, such as quantized weights, beside that model.

They only save time, so a failure to read or write one is never an error.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from wakeful_runtime.model_store.cache import LoadedFile, ModelCache
from wakeful_runtime.utils.units import format_bytes

logger = logging.getLogger(__name__)

_DAMAGE_MARK = "damaged"


class ArtifactCache:
    def __init__(self, cache: ModelCache) -> None:
        self._cache = cache
        self._pending: list[tuple[str, Callable[[], None]]] = []
        self._flush_lock = threading.Lock()

    @property
    def has_work(self) -> bool:
        return bool(self._pending)

    def path(self, folder: Path, name: str) -> Path | None:
        """Returns the path of an artifact of the model in `folder`, or None if it can have none."""
        with suppress(OSError):
            return self._cache.entry_dir_of(folder) / name
        return None

    def note_mapped(self, path: Path, status: os.stat_result) -> None:
        """The replica is restarted if this file is written to while it runs."""
        self._cache.loaded_files[path] = LoadedFile(status, None)

    def discard_damaged(self, path: Path) -> None:
        """Records when, since replicas may have persisted prefixes that they computed from it."""
        with suppress(OSError):
            path.with_name(_DAMAGE_MARK).touch()
            path.unlink()

    def last_damaged(self, folder: Path) -> int:
        """When an artifact of the model in `folder` was last found damaged, in ns, or 0."""
        with suppress(OSError):
            return (self._cache.entry_dir_of(folder) / _DAMAGE_MARK).stat().st_mtime_ns
        return 0

    def write_later(
        self, path: Path, size: int, chunks: Iterable[bytes | memoryview], what: str = "weights"
    ) -> None:
        """`size` is an upper bound. `chunks` is not iterated until `flush`."""
        self._pending.append((what, partial(self._write, path, size, chunks, what)))

    def flush(self) -> None:
        """Returns once everything has been written, by this thread or another."""
        with self._flush_lock:
            for what, write in self._pending:
                try:
                    write()
                except BlockingIOError:
                    pass  # Another replica is writing the same file.
                except OSError as error:
                    logger.warning("Each start makes its %s anew: %s.", what, error)
            self._pending = []

    def _write(
        self, path: Path, max_bytes: int, chunks: Iterable[bytes | memoryview], what: str
    ) -> None:
        size = format_bytes(max_bytes)
        with self._cache.reserve_artifact(path, max_bytes) as has_room:
            if not has_room:
                logger.warning(
                    "Each start makes its %s anew: the cache has no %s free.", what, size
                )
                return
            # A writer that is killed leaves this file behind, and the next one overwrites it.
            temporary = path.with_suffix(".draft")
            try:
                with temporary.open("wb") as file:
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
        logger.info("Kept %s of %s for the next start, in %s.", size, what, path)
