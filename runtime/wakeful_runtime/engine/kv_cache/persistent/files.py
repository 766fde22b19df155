"""One rank's blocks on disk. There is no index, so a start reads nothing and replicas share all.

A file holds a *run*: consecutive blocks of one group, or one checkpoint. It is named after the hash
of its first block, and its header lists them all, so a prompt that leaves a run halfway still finds
the first half, and what it goes on with becomes a run of its own. The files thus form a radix tree.

    count | checksum of the blocks | `count` hashes | checksum of the header | the blocks

A file gets its name once it is whole. It is not synced, since after a crash its checksums tell.
"""

import hashlib
import logging
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wakeful_runtime.engine.kv_cache.memory import Bytes
from wakeful_runtime.engine.kv_cache.persistent.jobs import RUN_BLOCKS, STATES, Result
from wakeful_runtime.model_store.prefix_cache import PrefixCacheFolder

logger = logging.getLogger(__name__)

VERSION = 1
_HASH_BYTES = 32
_FIELDS = struct.Struct("<II")
_CHECKSUM = struct.Struct("<I")
_MAX_HEADER_BYTES = _FIELDS.size + RUN_BLOCKS * _HASH_BYTES + _CHECKSUM.size


class Run(NamedTuple):
    path: Path
    start: int
    end: int
    """The indices in the sequence at hand of the blocks that match. The file may hold more."""
    size: int
    """Of all its blocks, in bytes."""


class _Header(NamedTuple):
    hashes: list[bytes]
    checksum: int
    length: int


class RunFiles:
    """A method that meets a damaged file removes it, counts it in `result`, and reports a miss."""

    def __init__(
        self, folder: PrefixCacheFolder, key: bytes, *, block_bytes: int, state_bytes: int
    ) -> None:
        """`key` covers all but the blocks' hashes that their bytes depend on."""
        self._folder, self._key = folder, key
        self._block_bytes, self._state_bytes = block_bytes, state_bytes

    def find(
        self, group: int, hashes: Sequence[bytes], start: int, end: int, result: Result
    ) -> Iterator[Run]:
        """Yields, in order, the runs that hold any of the blocks from `start` to `end`."""
        index = start if group == STATES else start - start % RUN_BLOCKS
        while index < end:
            run = self._open_run(group, hashes, index, result)
            if run and run.end > start:
                yield run
            index = run.end if run else index + 1

    def read(self, run: Run, buffer: Bytes, result: Result) -> bool:
        """Fills `buffer`, which has `run.size` bytes."""
        try:
            with run.path.open("rb", buffering=0) as file:
                header = _parse(run.path, file.read(_MAX_HEADER_BYTES))
                if header and os.fstat(file.fileno()).st_size != header.length + run.size:
                    return False  # Another replica has replaced it with a run of another length.
                size = os.preadv(file.fileno(), [buffer.data], header.length) if header else 0
        except FileNotFoundError:
            return False
        result.read_bytes += size
        if header is None or size != run.size or zlib.crc32(buffer.data) != header.checksum:
            _remove_damaged(run.path, "its checksum is wrong", result)
            return False
        return True

    def write(self, group: int, hashes: Sequence[bytes], data: Bytes, used_at: float) -> bool:
        """Returns False if there is no room."""
        path = self._path(group, hashes[0])
        fields = _FIELDS.pack(len(hashes), zlib.crc32(data.data)) + b"".join(hashes)
        header = fields + _header_checksum(path, fields)
        with self._folder.reserve(len(header) + len(data)) as fits:
            if not fits:
                return False
            # Writers take turns, so the next one overwrites what a killed one has left.
            draft = path.with_name("draft")
            try:
                with open(draft, "wb", opener=_private) as file:
                    file.writelines([header, data.data])
                os.utime(draft, (used_at, used_at))
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        return True

    def touch(self, run: Run, used_at: float) -> None:
        with suppress(FileNotFoundError):
            os.utime(run.path, (used_at, used_at))

    def _open_run(
        self, group: int, hashes: Sequence[bytes], index: int, result: Result
    ) -> Run | None:
        path = self._path(group, hashes[index])
        try:
            with path.open("rb", buffering=0) as file:
                status, start = os.fstat(file.fileno()), file.read(_MAX_HEADER_BYTES)
        except FileNotFoundError:
            return None
        if self._folder.has_expired(status.st_mtime):
            return None
        if not (header := _parse(path, start)):
            _remove_damaged(path, "its header is unreadable", result)
            return None
        size = len(header.hashes) * (self._state_bytes if group == STATES else self._block_bytes)
        if status.st_size != header.length + size:
            _remove_damaged(path, "its size is wrong", result)
            return None
        # A hash covers those before it, so the ones that match are the first ones.
        pairs = zip(header.hashes, hashes[index : index + RUN_BLOCKS], strict=False)
        return Run(path, index, index + sum(a == b for a, b in pairs), size)

    def _path(self, group: int, block_hash: bytes) -> Path:
        name = hashlib.blake2s(b"%d %b" % (group, block_hash), key=self._key).hexdigest()
        return self._folder.files / name


def _header_checksum(path: Path, fields: bytes) -> bytes:
    """It covers the name too, so a file that is found under another's name is damaged."""
    return _CHECKSUM.pack(zlib.crc32(path.name.encode() + fields))


def _parse(path: Path, start: bytes) -> _Header | None:
    if len(start) < _FIELDS.size:
        return None
    count, checksum = _FIELDS.unpack_from(start)
    end = _FIELDS.size + count * _HASH_BYTES
    if not count or start[end : end + _CHECKSUM.size] != _header_checksum(path, start[:end]):
        return None
    hashes = [start[at : at + _HASH_BYTES] for at in range(_FIELDS.size, end, _HASH_BYTES)]
    return _Header(hashes, checksum, end + _CHECKSUM.size)


def _remove_damaged(path: Path, cause: str, result: Result) -> None:
    logger.warning("Removing %s from the prefix cache: %s.", path, cause)
    result.damaged_files += 1
    path.unlink(missing_ok=True)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
