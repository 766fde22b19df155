"""One file of a cache entry: puts it in place, and finds out whether it is still intact.

A file's record has its digest, and its timestamps from when it last matched that. A wake compares
only the size and the mtime, which show any truncation or write. Damage below the file system shows
in neither, so a running replica also hashes each file from time to time.
"""

import hashlib
import json
import logging
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wakeful_runtime.model_store.cache import CacheEntry, write_atomically
from wakeful_runtime.model_store.digests import digest_of

logger = logging.getLogger(__name__)

VERIFY_EVERY_S = 24 * 3600
_SMALL_BYTES = 16 * 2**20
_HEAD_BYTES = 4096
_TEXT_SUFFIXES = (".json", ".jinja", ".txt", ".tiktoken", ".py")
_SHA256 = re.compile(r"[0-9a-f]{64}")


class _Record(NamedTuple):
    digest: str
    mtime_ns: int
    ctime_ns: int
    verified_at: float


class CachedFile:
    def __init__(self, entry: CacheEntry, name: str, size: int) -> None:
        self.entry, self.name, self.size, self.path = entry, name, size, entry.folder / name
        key = hashlib.sha256(os.fsencode(name)).hexdigest()[:32]
        self._record_path = entry.directory / "records" / key

    def __str__(self) -> str:
        return f"{self.name} of {self.entry.repository}"

    def is_intact(self) -> bool:
        """Reads the file only if it has been written to. A damaged one is removed."""
        try:
            status, record = self.path.stat(), self._read_record()
            if record and (status.st_size, status.st_mtime_ns) == (self.size, record.mtime_ns):
                return True
            with self.path.open("rb", buffering=0) as file:
                # Hashing a file that an older release or another program cached would delay a wake.
                return not self.remove_if_damaged(file.fileno(), hashes=record is not None)
        except FileNotFoundError:
            return False

    def is_due(self, status: os.stat_result, *, is_suspect: bool = False) -> bool:
        """Whether it should be hashed. Suspicion is enough for a small file."""
        record = self._read_record()
        return (
            record is None
            or (status.st_mtime_ns, status.st_ctime_ns) != (record.mtime_ns, record.ctime_ns)
            or time.time() - record.verified_at > VERIFY_EVERY_S
            or (is_suspect and self.size <= _SMALL_BYTES)
        )

    def remove_if_damaged(self, descriptor: int, *, hashes: bool = True) -> str | None:
        """Returns what is wrong with the open file, which another may have replaced by now."""
        try:
            damage = self._find_damage(descriptor, hashes)
        except OSError as error:
            damage = f"it cannot be read ({error.strerror})"
        if damage:
            logger.warning("The cached %s is damaged, and is fetched again: %s.", self, damage)
            if self._is_at_path(descriptor):
                try:
                    self._remove()
                except OSError as error:  # It must not be used all the same.
                    logger.warning("It cannot be removed: %s", error)
        return damage

    def move_into_place(self, source: Path, digest: str) -> None:
        if self.link_existing_blob(digest):  # A replica would take a replaced blob for damage.
            return
        now = time.time_ns()  # With the kernel's coarse clock, a write soon after could tie.
        os.utime(source, ns=(now, now))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.entry.is_remote:
            source.replace(self.path)
        else:
            self._link(source.replace(self._blob(digest)))
        self._write_record(digest, self.path.stat())

    def link_existing_blob(self, digest: str) -> bool:
        """In the user's Hub cache, another commit or program may have fetched the same content."""
        if digest and not self.entry.is_remote:
            with suppress(FileNotFoundError), self._blob(digest).open("rb", buffering=0) as blob:
                if digest_of(blob.fileno(), digest) == digest:
                    self.path.parent.mkdir(parents=True, exist_ok=True)
                    self._link(self._blob(digest))
                    self._write_record(digest, os.fstat(blob.fileno()))
                    return True
        return False

    def _blob(self, digest: str) -> Path:
        return self.entry.temp_dir / digest.partition(":")[2]

    def _link(self, blob: Path) -> None:
        self.path.unlink(missing_ok=True)
        try:
            self.path.symlink_to(os.path.relpath(blob, self.path.parent))
        except FileExistsError:
            pass  # Another program that shares the user's cache was faster.
        except OSError:  # An SMB share has no links, and the Hub's client does the same there.
            blob.replace(self.path)

    def _find_damage(self, descriptor: int, hashes: bool) -> str | None:
        status, record = os.fstat(descriptor), self._read_record()
        if status.st_size != self.size:
            return f"it has {status.st_size} bytes, and not {self.size}"
        if not record and self._looks_zeroed(descriptor, whole=hashes):
            return "it has been zeroed"
        if not hashes:
            return None
        expected = record.digest if record else self._digest_in_blob_name()
        if (digest := digest_of(descriptor, expected)) != expected and expected:
            if not record:  # Other replicas that have the file open need its digest too.
                write_atomically(self._record_path, json.dumps(_Record(expected, 0, 0, 0)))
            return f"its digest is {digest}, and not {expected}"
        if self._is_at_path(descriptor):
            with suppress(OSError):  # On a full disk, the file is only hashed again.
                self._write_record(digest, status)
        return None

    def _looks_zeroed(self, descriptor: int, *, whole: bool) -> bool:
        """No text has a zero byte, and no format of weights begins with a block of them."""
        if self.name.endswith(_TEXT_SUFFIXES):
            return b"\0\0\0\0" in os.pread(descriptor, _SMALL_BYTES if whole else _HEAD_BYTES, 0)
        is_weights = self.name.endswith((".safetensors", ".gguf", ".bin"))
        return is_weights and os.pread(descriptor, _HEAD_BYTES, 0) == bytes(_HEAD_BYTES)

    def _digest_in_blob_name(self) -> str:
        """The Hub names a large file by its SHA-256. Mirrors name small ones as they please."""
        with suppress(OSError):
            if _SHA256.fullmatch(name := self.path.readlink().name):
                return f"sha256:{name}"
        return ""

    def _is_at_path(self, descriptor: int) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(descriptor), self.path.stat())
        return False

    def _remove(self) -> None:
        entry = self.entry
        if (blob := self.path.resolve()).is_relative_to(entry.hub_cache.resolve()):
            if entry.is_in_users_cache:
                kept = entry.directory / "replaced" / self.name
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(blob, kept)
                logger.warning("In case you changed it on purpose, it is kept as %s.", kept)
            blob.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)

    def _read_record(self) -> _Record | None:
        with suppress(OSError, ValueError, TypeError):
            return _Record(*json.loads(self._record_path.read_bytes()))
        return None

    def _write_record(self, digest: str, status: os.stat_result) -> None:
        record = _Record(digest, status.st_mtime_ns, status.st_ctime_ns, time.time())
        write_atomically(self._record_path, json.dumps(record))
