"""Keeps llama-server's saved slots in the endpoint's prefix cache folder.

The server cannot reach that folder, so files are copied through one that both containers mount.
A stored file is the slot's tokens followed by the server's own file. Its name holds a hash of its
scope and first tokens, the number of its tokens, and a checksum. Every method blocks.
"""

import hashlib
import logging
import os
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.model_store.prefix_cache import PrefixCacheFolder

logger = logging.getLogger(__name__)

Tokens = NDArray[np.int32]

MIN_TOKENS = 32
"""Fewer tokens than these are computed again, rather than saved or restored."""
_CHUNK_BYTES = 2**20


class SavedSlot(NamedTuple):
    path: Path
    tokens: Tokens
    matched: int
    """How many of its tokens the prompt starts with."""


class SlotStore:
    def __init__(self, folder: PrefixCacheFolder, key: str) -> None:
        """`key` covers all that decides a slot's content, apart from its scope and tokens."""
        self.folder, self._key = folder, key
        self.counts: Counter[str] = Counter()
        self._tokens: dict[str, Tokens] = {}

    def longest(self, scope: str, tokens: Tokens) -> SavedSlot | None:
        """Of equal matches the shortest wins, since it is the fastest to restore."""
        found = self._find(scope, tokens)
        return max(found, key=lambda each: (each.matched, -len(each.tokens)), default=None)

    def fetch(self, saved: SavedSlot, target: Path) -> bool:
        """Copies the server's file to `target`. A damaged one is removed, and gives False."""
        with saved.path.open("rb") as source, target.open("xb") as output:
            checksum = _copy(source, output, zlib.crc32(source.read(saved.tokens.nbytes)))
            self.counts["read_bytes"] += source.tell()
        if not saved.path.stem.endswith(f"-{checksum:08x}"):
            self._discard_damaged(saved.path)
            return False
        self.touch(saved)
        return True

    def touch(self, saved: SavedSlot) -> None:
        with suppress(FileNotFoundError):
            os.utime(saved.path)

    def add(self, scope: str, tokens: Tokens, written: Path) -> None:
        """Stores the file that the server has `written`, in place of its chat's earlier turns."""
        # The server must not make us copy one of our own files by a link, or wait on a pipe.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with os.fdopen(os.open(written, flags), "rb") as source:
            size = tokens.nbytes + os.fstat(source.fileno()).st_size
            stem = f"{self._head(scope, tokens)}-{len(tokens)}"
            draft = self.folder.files / f".{stem}"
            with self.folder.reserve(size) as fits:
                if not fits:
                    self.counts["dropped_saves"] += 1
                    return
                try:
                    with draft.open("wb") as output:
                        output.write(tokens.tobytes())
                        checksum = _copy(source, output, zlib.crc32(tokens.tobytes()))
                    path = draft.replace(draft.with_name(f"{stem}-{checksum:08x}.slot"))
                finally:
                    draft.unlink(missing_ok=True)
        self.counts["written_bytes"] += size
        for each in self._find(scope, tokens):
            if each.path != path and len(each.tokens) - each.matched < MIN_TOKENS:
                each.path.unlink(missing_ok=True)
        self.folder.sweep()

    def _find(self, scope: str, tokens: Tokens) -> list[SavedSlot]:
        names = [path.name for path in self.folder.files.iterdir()]
        head, found = self._head(scope, tokens), []
        self._tokens = known = {n: each for n in names if (each := self._tokens.get(n)) is not None}
        for name in (each for each in names if each.startswith(head)):
            path = self.folder.files / name
            try:
                if self.folder.has_expired(path.stat().st_mtime):
                    continue
                if name not in known:
                    known[name] = np.fromfile(path, np.int32, int(name.split("-")[1]))
            except FileNotFoundError:  # Another replica has just removed it.
                continue
            except (ValueError, IndexError):
                self._discard_damaged(path)
                continue
            found.append(SavedSlot(path, known[name], common_length(known[name], tokens)))
        return found

    def _head(self, scope: str, tokens: Tokens) -> str:
        start = tokens[:MIN_TOKENS].tobytes()
        return hashlib.sha256(f"{self._key}{scope}".encode() + start).hexdigest()[:32]

    def _discard_damaged(self, path: Path) -> None:
        logger.warning("Removing %s from the prefix cache, since it is damaged.", path.name)
        self.counts["damaged_files"] += 1
        path.unlink(missing_ok=True)


def common_length(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    differing = np.flatnonzero(first[:length] != second[:length])
    return int(differing[0]) if len(differing) else length


def _copy(source: IO[bytes], output: IO[bytes], checksum: int) -> int:
    while chunk := source.read(_CHUNK_BYTES):
        checksum = zlib.crc32(chunk, checksum)
        output.write(chunk)
    return checksum
