"""Checks the cached files that a replica has loaded, for as long as it runs.

Weights are mapped, so damage to their file changes the answers at once. The files are kept open,
because what counts is the file that is mapped, and not one that has replaced it since.
"""

import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.cache import LoadedFile, ModelCache
from wakeful_runtime.model_store.cached_file import VERIFY_EVERY_S

_NICENESS = 19


@dataclass(slots=True)
class _OpenFile:
    file: FileIO
    checked: tuple[int, int] | None = None
    """Its mtime and ctime when its record was last looked at."""
    checked_at: float = 0


class Verifier:
    def __init__(self, cache: ModelCache) -> None:
        self._cache = cache
        self._open: dict[tuple[str, int], _OpenFile] = {}

    def verify(self, *, is_suspect: bool = False) -> None:
        """Raises `FatalError` once a damaged file has been removed. Give it a thread of its own.

        It costs a `stat` for each file, unless one is due to be hashed.
        """
        if sys.platform == "linux":  # Elsewhere this would be the whole process's priority.
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICENESS)
        for path, loaded in list(self._cache.loaded_files.items()):
            with suppress(OSError):  # A file that has only been deleted is still mapped, and whole.
                if (key := (str(path), loaded.status.st_mtime_ns)) not in self._open:
                    self._open[key] = _OpenFile(FileIO(path))
                if damage := _find_damage(self._open[key], loaded, is_suspect):
                    raise FatalError(
                        FailureReason.CACHE_DAMAGED,
                        f"The cached {loaded.cached or path.name} is damaged: {damage}. The next"
                        " start replaces it. If this recurs, check the disk of the model cache, and"
                        " that nothing else writes there.",
                    )

    def close(self) -> None:
        for each in list(self._open.values()):
            each.file.close()


def _find_damage(opened: _OpenFile, loaded: LoadedFile, is_suspect: bool) -> str | None:
    status = os.fstat(opened.file.fileno())
    is_same = os.path.samestat(status, loaded.status)
    is_newer = status.st_mtime_ns != loaded.status.st_mtime_ns
    if loaded.cached is None:  # An artifact has checksums, which the next start compares.
        return "it has been written to" if is_same and is_newer else None
    if is_newer and not is_same:
        return "another replica has had to replace it"
    stamp, now = (status.st_mtime_ns, status.st_ctime_ns), time.time()
    if stamp == opened.checked and now - opened.checked_at < VERIFY_EVERY_S and not is_suspect:
        return None
    opened.checked, opened.checked_at = stamp, now
    if not loaded.cached.is_due(status, is_suspect=is_suspect):
        return None
    return loaded.cached.remove_if_damaged(opened.file.fileno())
