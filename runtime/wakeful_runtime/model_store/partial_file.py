"""A file whose parts arrive in any order, and which a later process can finish.

Beside the sparse file is a journal with each part's length so far, and the CRC of those bytes. So
nothing is synced before the end: a part that a crash of the node has lost fails its CRC.
"""

import os
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path

from wakeful_runtime.model_store.digests import read_chunks

_RECORD = struct.Struct("<QI")


class PartialFile:
    """Each part has one writer at a time. After `close`, every call raises `ValueError`."""

    def __init__(self, path: Path, size: int, part_bytes: int) -> None:
        self.path = path
        self.parts = [
            range(start, min(start + part_bytes, size)) for start in range(0, size, part_bytes)
        ]
        path.parent.mkdir(parents=True, exist_ok=True)
        # The lock keeps a late writer from a descriptor that was closed and given out again.
        self._lock = threading.Lock()
        self._data, self._journal = _open(path), _open(journal_of(path))
        self._data.truncate(size)
        recorded = _read_journal(path)
        self._records = (recorded + [(0, 0)] * len(self.parts))[: len(self.parts)]

    def missing(self, index: int) -> range:
        return self.parts[index][self._records[index][0] :]

    def check(self, index: int) -> None:
        """Forgets what the part holds unless it is what was written there."""
        (length, expected), start, crc = self._records[index], self.parts[index].start, 0
        for chunk in self.read(range(start, start + length)):
            crc = zlib.crc32(chunk, crc)
        if crc != expected:
            self.forget(index)

    def forget(self, index: int) -> None:
        with self._lock:
            self._record(index, 0, 0)

    def append(self, index: int, chunk: bytes) -> None:
        length, crc = self._records[index]
        crc = zlib.crc32(chunk, crc)
        with self._lock:
            self._data.seek(self.parts[index].start + length)
            rest = memoryview(chunk)
            while rest:
                rest = rest[self._data.write(rest) :]
            self._record(index, length + len(chunk), crc)

    def read(self, span: range) -> Iterator[bytes]:
        with self._lock:
            descriptor = os.dup(self._data.fileno())
        try:
            yield from read_chunks(descriptor, span.start, span.stop)
        finally:
            os.close(descriptor)

    def sync(self) -> None:
        os.fsync(self._data.fileno())

    def close(self) -> None:
        with self._lock:
            self._data.close()
            self._journal.close()

    def _record(self, index: int, length: int, crc: int) -> None:
        os.pwrite(self._journal.fileno(), _RECORD.pack(length, crc), index * _RECORD.size)
        self._records[index] = (length, crc)


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


def received_bytes(path: Path) -> int:
    """Works in any process, so a replica that waits for another's download can report it."""
    return sum(length for length, _ in _read_journal(path))


def remove(path: Path) -> None:
    journal_of(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def _open(path: Path) -> FileIO:
    return FileIO(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+")


def _read_journal(path: Path) -> list[tuple[int, int]]:
    with suppress(FileNotFoundError, struct.error):
        return list(_RECORD.iter_unpack(journal_of(path).read_bytes()))
    return []
