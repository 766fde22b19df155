"""Downloads files into a cache entry from any source, and reports the progress."""

import errno
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import Download, FailureReason
from wakeful_runtime.model_store import files
from wakeful_runtime.model_store.cache import CacheEntry, ModelCache
from wakeful_runtime.model_store.files import FetchFile, ModelFormat
from wakeful_runtime.utils.background import in_background

_RETRY_DELAYS_S = (0.5, 1.0)
_UNREACHABLE = (
    FailureReason.HUB_UNREACHABLE,
    FailureReason.REGISTRY_UNREACHABLE,
    FailureReason.STORAGE_UNREACHABLE,
)
_PARALLEL_FILES = 4
_PROGRESS_INTERVAL_S = 0.2

T = TypeVar("T")
CheckModel = Callable[[Path, int], None]
"""Takes a folder with the configs and the weights' size. Raises `FatalError` if it cannot run."""


@dataclass(frozen=True, slots=True)
class StoredModel:
    folder: Path
    commit: str | None
    identity: str
    """The commit or, for a local folder, a digest of its files."""


@dataclass(frozen=True, slots=True)
class Downloader:
    cache: ModelCache
    on_download: Callable[[Download], object]

    def download_model(
        self,
        entry: CacheEntry,
        listed: dict[str, int],
        fetch: FetchFile,
        model_format: ModelFormat,
        check: CheckModel,
    ) -> None:
        """Downloads the configs among the `listed` files and, if `check` passes, the rest."""
        selection = files.select(model_format, entry.repository, listed, fetch)
        for name in selection.configs:
            fetch(name)
        check(entry.folder, sum(listed[name] for name in selection.weights))
        self.download_files(entry, {name: listed[name] for name in selection.names}, fetch)

    def download_files(self, entry: CacheEntry, sizes: dict[str, int], fetch: FetchFile) -> None:
        self.cache.reserve(entry, sizes)
        if entry.is_complete:
            return
        started_at, total = time.time(), sum(sizes.values())
        download = in_background("download", partial(self._download, entry, list(sizes), fetch))
        # Progress is read from the disk, so a replica that waits for another reports it too.
        done = 0
        while not download.done():
            done = max(done, entry.stored_bytes(sizes) + entry.partial_bytes(since=started_at))
            self.on_download(Download(done_bytes=min(done, total), total_bytes=total))
            wait([download], timeout=_PROGRESS_INTERVAL_S)
        download.result()
        self.on_download(Download(done_bytes=total, total_bytes=total))

    def _download(self, entry: CacheEntry, names: list[str], fetch: FetchFile) -> None:
        remaining = iter(names)

        def work() -> None:
            for name in remaining:
                fetch(name)

        with self.cache.write_lock(entry):
            workers = [in_background("download", work) for _ in range(_PARALLEL_FILES)]
            for finished in wait(workers, return_when=FIRST_EXCEPTION).done:
                finished.result()


def is_unreachable(error: FatalError) -> bool:
    return error.failure.reason in _UNREACHABLE


def with_retries(call: Callable[[], T]) -> T:
    """Retries while the source is unreachable, since a new pod's network is not always up yet."""
    for delay_s in _RETRY_DELAYS_S:
        try:
            return call()
        except FatalError as error:
            if not is_unreachable(error):
                raise
            time.sleep(delay_s)
    return call()


def check_folder(folder: Path, model_format: ModelFormat, check: CheckModel) -> files.FileSelection:
    selection = files.select_in(model_format, folder)
    check(folder, sum((folder / name).stat().st_size for name in selection.weights))
    return selection


@contextmanager
def writing_to_cache(model: str) -> Iterator[None]:
    """Turns an `OSError` in the block into a `FatalError` that says what to do."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise FatalError(
            FailureReason.CACHE_FULL if is_full else FailureReason.RUNTIME_CRASHED,
            f"{model} cannot be written to the model cache ({error}). "
            + ("Make room on its disk." if is_full else "Let the runtime's user write there."),
        ) from error
