"""The download engine of every source: parallel ranges, resumed, and checked against a digest.

Each chunk goes straight to the disk, so memory holds one chunk for each connection. A file is
hashed in order, close behind the ranges that arrive, while they are still in the page cache.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    FIRST_EXCEPTION,
    CancelledError,
    Future,
    InvalidStateError,
    wait,
)
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store import partial_file
from wakeful_runtime.model_store.cache import PARTIAL_SUFFIX, CacheEntry
from wakeful_runtime.model_store.cached_file import CachedFile
from wakeful_runtime.model_store.digests import Hasher
from wakeful_runtime.model_store.partial_file import PartialFile
from wakeful_runtime.model_store.retries import Backoff, with_retries
from wakeful_runtime.model_store.source import Listing, RangeIgnoredError, RemoteFile
from wakeful_runtime.utils.background import in_background

logger = logging.getLogger(__name__)

_CONNECTIONS = 8
_PARALLEL_FILES = 4
_MIN_PART_BYTES, _MAX_PART_BYTES = 8 * 2**20, 64 * 2**20
_WRITE_BYTES, _WRITE_AFTER_S = 2**18, 0.05
# Small files may come from another host than large ones, so they prove nothing about that host.
_PATIENT_AFTER_BYTES = 16 * 2**20


def partial_path(entry: CacheEntry, name: str, file: RemoteFile) -> Path:
    """Another version of the file has another path, so the bytes of two are never mixed."""
    key = repr((name, file.size, file.tag, file.digest, _part_bytes(file)))
    return entry.temp_dir / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}{PARTIAL_SUFFIX}"


def partial_paths(entry: CacheEntry, listing: Listing) -> set[Path]:
    """Returns every path at which one of these files may be unfinished."""
    return {
        partial_path(entry, name, variant)
        for name, file in listing.items()
        for variant in (file, replace(file, has_ranges=False))
    }


def _part_bytes(file: RemoteFile) -> int:
    if not (file.has_ranges and file.in_parallel):
        return max(file.size, 1)
    return min(max(file.size // (2 * _CONNECTIONS), _MIN_PART_BYTES), _MAX_PART_BYTES)


def _coalesced(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """TLS yields 16 KiB at a time, and writing each piece would cost more than receiving it."""
    pieces, size, written_at = [], 0, time.monotonic()
    try:
        for chunk in chunks:
            pieces.append(chunk)
            size += len(chunk)
            if size >= _WRITE_BYTES or time.monotonic() - written_at > _WRITE_AFTER_S:
                yield b"".join(pieces)
                pieces, size, written_at = [], 0, time.monotonic()
    except FatalError:
        yield b"".join(pieces)  # What came before a cut is kept.
        raise
    yield b"".join(pieces)


class Transfer:
    """Downloads files into one entry. The caller holds the entry's write lock."""

    def __init__(self, entry: CacheEntry, check_disk: Callable[[], None]) -> None:
        """`check_disk` is called as the bytes arrive, and raises if the disk may take no more."""
        self._entry, self._check_disk = entry, check_disk
        self._connections = threading.Semaphore(_CONNECTIONS)
        self._is_over = threading.Event()
        self._received = 0

    def run(self, listing: Listing) -> None:
        """Each file appears whole or not at all. After a failure, what has arrived is kept."""
        remaining = iter(list(listing.items()))

        def work() -> None:
            for name, file in remaining:
                self._fetch_file(name, file)

        workers = [in_background("download", work) for _ in range(_PARALLEL_FILES)]
        try:
            for finished in wait(workers, return_when=FIRST_EXCEPTION).done:
                finished.result()
        finally:
            self._is_over.set()

    def _fetch_file(self, name: str, file: RemoteFile) -> None:
        self._stop_if_over()
        cached = CachedFile(self._entry, name, file.size)
        if cached.is_intact() or cached.link_existing_blob(file.digest):
            return
        try:
            self._fetch_verified(cached, file)
        except RangeIgnoredError:
            logger.warning("The server ignores ranges, so %s is read from its start.", cached)
            partial_file.remove(partial_path(self._entry, name, file))
            self._fetch_verified(cached, replace(file, has_ranges=False))

    def _fetch_verified(self, cached: CachedFile, file: RemoteFile) -> None:
        path = partial_path(self._entry, cached.name, file)
        expected = file.digest or with_retries(file.likely_digest)
        digest = self._fill(path, cached, file, expected)
        if expected not in ("", digest):
            logger.warning(
                "%s has the digest %s, not %s. Reading it again.", cached, digest, expected
            )
            partial_file.remove(path)
            first, digest = digest, self._fill(path, cached, file, expected)
            if digest == first and not file.digest:
                logger.warning("%s came alike twice, so its tag is taken to be no digest.", cached)
            elif digest != expected:
                partial_file.remove(path)
                raise self._bad_content(cached, f"the digest {digest}, and not {expected}")
        self._stop_if_over()
        cached.move_into_place(path, digest)
        partial_file.remove(path)

    def _fill(self, path: Path, cached: CachedFile, file: RemoteFile, expected: str) -> str:
        """Fetches what is missing at `path`, and returns the digest of the whole."""
        hasher = Hasher(expected, file.size)
        with closing(PartialFile(path, file.size, _part_bytes(file))) as partial:
            indices = range(len(partial.parts))
            arrivals: dict[int, Future[None]] = {i: Future() for i in indices if partial.missing(i)}
            remaining, failure = iter(arrivals), Future[None]()

            def work() -> None:
                try:
                    for index in remaining:
                        self._fetch_part(partial, index, cached, file)
                        arrivals[index].set_result(None)
                except Exception as error:
                    with suppress(InvalidStateError):  # Only the first failure is the cause.
                        failure.set_exception(error)

            for _ in range(min(len(arrivals), _CONNECTIONS)):
                in_background("download", work)
            for index, part in enumerate(partial.parts):
                if index in arrivals:
                    wait([arrivals[index], failure], return_when=FIRST_COMPLETED)
                else:  # An earlier process fetched it, so this normally only checks it.
                    self._fetch_part(partial, index, cached, file)
                if failure.done():
                    failure.result()
                for chunk in partial.read(part):
                    hasher.update(chunk)
            partial.sync()
        return hasher.digest()

    def _fetch_part(
        self, partial: PartialFile, index: int, cached: CachedFile, file: RemoteFile
    ) -> None:
        partial.check(index)
        if not (least_missing := len(partial.missing(index))):
            return
        backoff = None
        # The connection stays taken during a pause, so a source that throttles gets no others.
        with self._connections:
            while partial.missing(index):
                self._stop_if_over()
                if not file.has_ranges:
                    partial.forget(index)
                try:
                    self._receive(partial, index, cached, file)
                except FatalError as error:
                    has_advanced = (missing := len(partial.missing(index))) < least_missing
                    if has_advanced or not backoff:
                        is_patient = has_advanced or self._received > _PATIENT_AFTER_BYTES
                        backoff = Backoff(is_patient=is_patient)
                    least_missing = min(least_missing, missing)
                    self._is_over.wait(backoff.delay_after(error))

    def _receive(
        self, partial: PartialFile, index: int, cached: CachedFile, file: RemoteFile
    ) -> None:
        span = partial.missing(index)
        left, until_disk_check = len(span), 0
        for chunk in _coalesced(file.read(span.start, span.stop)):
            self._stop_if_over()
            if len(chunk) > left and span.stop == file.size:
                partial.forget(index)
                raise self._bad_content(cached, f"more than its {file.size} bytes")
            if until_disk_check <= 0:
                self._check_disk()
                until_disk_check = _MIN_PART_BYTES
            partial.append(index, chunk[:left])
            self._received += len(chunk)
            left, until_disk_check = left - len(chunk), until_disk_check - len(chunk)
            if left < 0:  # The server ignores ranges, which the next part will find out.
                return
        if left:
            raise self._bad_content(cached, f"{span.stop - left} bytes, and not {file.size}")

    def _stop_if_over(self) -> None:
        if self._is_over.is_set():
            raise CancelledError

    def _bad_content(self, cached: CachedFile, what: str) -> FatalError:
        is_remote = self._entry.is_remote
        return FatalError(
            FailureReason.STORAGE_UNREACHABLE if is_remote else FailureReason.HUB_UNREACHABLE,
            f"{cached} came with {what}. Check any proxy or mirror on the way, and that nothing"
            " writes to the file.",
        )
