"""Fills an entry of the cache from anywhere, and shows how far it has come."""

import errno
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import Download, FailureReason
from wakeful_runtime.model_store import files
from wakeful_runtime.model_store.cache import CacheEntry, ModelCache
from wakeful_runtime.model_store.files import Fetch, ModelFormat
from wakeful_runtime.utils.background import in_background

RETRY_DELAYS_S = (0.5, 1.0)
"""A new pod's network is not always up at its first call."""
_PARALLEL_FILES = 4
_PROGRESS_INTERVAL_S = 0.2

Check = Callable[[Path, int], None]
"""Given a folder with its configs, and the weights' size, raises `FatalError` if it cannot run."""


@dataclass(frozen=True, slots=True)
class StoredModel:
    folder: Path
    commit: str | None
    identity: str
    """The commit, or for a folder a digest of its files."""


@dataclass(frozen=True, slots=True)
class Downloader:
    cache: ModelCache
    on_download: Callable[[Download], object]

    def of_kind(
        self,
        entry: CacheEntry,
        listed: dict[str, int],
        fetch: Fetch,
        kind: ModelFormat,
        check: Check,
    ) -> None:
        """Of the listed files, those that the engine reads, once `check` has passed."""
        selection = files.select(kind, entry.repository, listed, fetch)
        for name in selection.descriptions:
            fetch(name)
        check(entry.folder, sum(listed[name] for name in selection.weights))
        self.of_all(entry, {name: listed[name] for name in selection.names}, fetch)

    def of_all(self, entry: CacheEntry, sizes: dict[str, int], fetch: Fetch) -> None:
        self.cache.reserve(entry, sizes)
        if entry.is_complete:
            return
        began, total = time.time(), sum(sizes.values())
        transfer = in_background("download", partial(self._transfer, entry, list(sizes), fetch))
        # Progress is read from the disk, so a replica that waits for another shows it too.
        done = 0
        while not transfer.done():
            done = max(done, entry.stored_bytes(sizes) + entry.partial_bytes(since=began))
            self.on_download(Download(done_bytes=min(done, total), total_bytes=total))
            wait([transfer], timeout=_PROGRESS_INTERVAL_S)
        transfer.result()
        self.on_download(Download(done_bytes=total, total_bytes=total))

    def _transfer(self, entry: CacheEntry, names: list[str], fetch: Fetch) -> None:
        left = iter(names)

        def work() -> None:
            for name in left:
                fetch(name)

        with self.cache.sole_writer(entry):
            workers = [in_background("download", work) for _ in range(_PARALLEL_FILES)]
            for finished in wait(workers, return_when=FIRST_EXCEPTION).done:
                finished.result()


def check_folder(folder: Path, kind: ModelFormat, check: Check) -> files.Selection:
    selection = files.select_in(kind, folder)
    check(folder, sum((folder / name).stat().st_size for name in selection.weights))
    return selection


@contextmanager
def writing_to_cache(model: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise FatalError(
            FailureReason.CACHE_FULL if is_full else FailureReason.RUNTIME_CRASHED,
            f"{model} cannot be written to the model cache ({error}). "
            + ("Make room on its disk." if is_full else "Let the runtime's user write there."),
        ) from error
