"""The folder in which an endpoint's prefix cache outlives its replicas, for every engine.

It is an entry of the model cache, so it counts toward that cache's cap, and a download may evict
it, or shrink it while it is in use. An engine keeps whatever files it likes under `files`, and
marks one as used by touching it. This module bounds them, and removes those that have expired.

Writers take turns under a lock, and keep the total size in the entry's manifest. So the folder is
listed only when something has to go, and never at a start.
"""

import fcntl
import json
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from wakeful_api.contract.replica import PrefixCacheSettings
    from wakeful_runtime.model_store.cache import ModelCache

logger = logging.getLogger(__name__)

ENTRY_PREFIX = "prefix-cache@"
_MANIFEST = "usage.json"
_TTL_FILE = "ttl"
# An eviction lists every file, so it frees this much more than is needed.
_EVICTION_SLACK = 0.1
# The first sweep waits until a wake is well over.
_FIRST_SWEEP_S = 5.0
SWEEP_INTERVAL_S = 60.0


class _File(NamedTuple):
    used_at: float
    size: int
    path: Path


class PrefixCacheFolder:
    def __init__(
        self,
        directory: Path,
        *,
        ttl_s: float,
        max_bytes: float = math.inf,
        spare_bytes: Callable[[], float] = lambda: math.inf,
    ) -> None:
        """`spare_bytes` tells how much more the model cache's cap and the disk's margin allow."""
        self.directory, self.files = directory, directory / "files"
        self.ttl_s, self.max_bytes = ttl_s, max_bytes
        self.last_size: int | None = None
        """`used_bytes` as of this process's last write or sweep. Reading it touches no disk."""
        self._spare_bytes = spare_bytes
        self._manifest = directory / _MANIFEST

    @classmethod
    def found_at(cls, directory: Path) -> "PrefixCacheFolder":
        """Opens another endpoint's folder, to expire it. If its TTL is lost, all has expired."""
        ttl_s = 0.0
        with suppress(OSError, ValueError):
            ttl_s = float((directory / _TTL_FILE).read_text())
        return cls(directory, ttl_s=ttl_s)

    def create(self) -> None:
        """Makes the folder, which only this user may enter, and records its TTL for the sweeper."""
        self.files.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.files.chmod(0o700)  # The kubelet's fsGroup opens all that is on a claim to the group.
        if self.found_at(self.directory).ttl_s != self.ttl_s:
            with self._locked():
                self._replace(_TTL_FILE, f"{self.ttl_s}")

    @property
    def created_at(self) -> float:
        """When its present settings were first used. A folder that has none counts as old."""
        with suppress(FileNotFoundError):
            return (self.directory / _TTL_FILE).stat().st_mtime
        return 0

    @property
    def used_bytes(self) -> int:
        """The size of all files, from every replica. It is too high after a writer was killed."""
        try:
            return int(json.loads(self._manifest.read_bytes())["files"])
        except (OSError, ValueError, KeyError, TypeError):
            return sum(each.size for each in self._list())

    def has_expired(self, used_at: float) -> bool:
        """`used_at` is a file's modification time. An expired file must not be used."""
        return time.time() - used_at > self.ttl_s

    @contextmanager
    def reserve(self, size: int) -> Iterator[bool]:
        """Evicts the least recently used files to fit `size` more bytes, and yields if they fit.

        The caller writes inside the block, while other writers wait. It blocks, so it belongs on
        a thread of its own.
        """
        with self._locked():
            used = self.used_bytes
            limit = min(self.max_bytes, used + self._spare_bytes())
            if used + size > limit:
                target = limit * (1 - _EVICTION_SLACK) - size if size <= limit else limit
                used = self._trim(target)
            fits = used + size <= limit
            self._record(used + size if fits else used)
            yield fits

    def sweep(self) -> int:
        """Removes what has expired or is over a bound, and returns the bytes that are left."""
        with self._locked():
            used = self._trim(min(self.max_bytes, self.used_bytes + self._spare_bytes()))
            self._record(used)
        return used

    def shrink_by(self, size: float) -> int:
        """Makes room for weights, and returns the bytes freed. It waits for no writer."""
        before = sum(each.size for each in self._list())
        freed = before - self._trim(before - size)
        # Failing this, the total is too high until the next eviction or sweep.
        with suppress(OSError), self._locked(fcntl.LOCK_NB):
            self._record(sum(each.size for each in self._list()))
        return freed

    def _trim(self, target: float) -> int:
        files = sorted(self._list())
        used = sum(each.size for each in files)
        for file in files:
            if used <= target and not self.has_expired(file.used_at):
                break
            with suppress(FileNotFoundError):
                file.path.unlink()
            used -= file.size
        return used

    def _list(self) -> Iterator[_File]:
        for parent, _, names in os.walk(self.files):
            for name in names:
                with suppress(FileNotFoundError):
                    status = (path := Path(parent, name)).lstat()
                    yield _File(status.st_mtime, status.st_size, path)

    def _record(self, used: int) -> None:
        self._replace(_MANIFEST, json.dumps({"files": used}))
        self.last_size = used

    def _replace(self, name: str, text: str) -> None:
        temporary = self.directory / f"{name}.new"
        temporary.unlink(missing_ok=True)  # The node's sweeper must not write through a link.
        temporary.write_text(text)
        temporary.replace(self.directory / name)

    @contextmanager
    def _locked(self, flags: int = 0) -> Iterator[None]:
        with (self.directory / "lock").open("a+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | flags)
            yield


def prefix_caches_in(root: Path) -> Iterator[PrefixCacheFolder]:
    """Links are left out, since one that a pod has made could lead to another namespace's files."""
    for directory in root.glob(f"models/{ENTRY_PREFIX}*"):
        if not any(map(Path.is_symlink, (directory.parent, directory, directory / "files"))):
            yield PrefixCacheFolder.found_at(directory)


def shrink_largest(folders: Iterable[PrefixCacheFolder], size: float) -> None:
    """A prefix cache only saves time, so even one that is in use gives way to weights."""
    for folder in sorted(folders, key=lambda each: -each.used_bytes):
        if size > 0:
            size -= folder.shrink_by(size)


def open_prefix_cache(cache: "ModelCache", settings: "PrefixCacheSettings") -> PrefixCacheFolder:
    """Opens a replica's own folder, and sweeps it from then on. Raises `FatalError`."""
    from wakeful_runtime.model_store.download import writing_to_cache

    with writing_to_cache("The prefix cache"):
        folder = PrefixCacheFolder(
            cache.acquire_directory(ENTRY_PREFIX + settings.owner),
            ttl_s=settings.ttl_s,
            max_bytes=settings.max_bytes,
            spare_bytes=cache.spare_bytes,
        )
        folder.create()

    def sweep_all() -> None:
        """It sweeps the other endpoints' too, since outside a cluster nothing else may."""
        from wakeful_runtime.model_store.prefix_sweeper import sweep

        with suppress(FileNotFoundError):
            folder.sweep()
        sweep(cache.root)

    keep_sweeping(sweep_all, delay_s=_FIRST_SWEEP_S)
    return folder


def keep_sweeping(work: Callable[[], object], *, delay_s: float = 0) -> None:
    """Sweeps on a thread of its own, since a sweep waits for any replica that is writing."""

    def run() -> None:
        time.sleep(delay_s)
        while True:
            try:
                work()
            except OSError as error:
                logger.warning("Cannot sweep the prefix caches: %s", error)
            time.sleep(SWEEP_INTERVAL_S)

    threading.Thread(target=run, name="prefix cache sweeper", daemon=True).start()
