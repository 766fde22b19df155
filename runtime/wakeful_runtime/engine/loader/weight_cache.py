"""Saves quantized and converted matrices in a file, which the next start maps.

The file holds each matrix as the kernels read it, then an index in JSON, then that index's length
and CRC. Its name is a digest of the settings, and its index has one of the checkpoint and the code.
So a changed checkpoint or a new release overwrites the file, and leaves no stale one behind.
"""

import hashlib
import json
import logging
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.cpu.kernels.kernel import round_up
from wakeful_runtime.engine.ops.cpu.kernels.vector import CACHE_LINE
from wakeful_runtime.model_store.artifact_cache import ArtifactCache

logger = logging.getLogger(__name__)

# A smaller checkpoint is quantized in a few milliseconds.
_MIN_CHECKPOINT_BYTES = 16 << 20
_SPARE_BYTES = 384
"""More than a part needs for its padding and its entry in the index."""
_SOURCE_FOLDERS = ("layers", "loader", "models", "ops", "runners/transformers")
_CHECKPOINT_SUFFIXES = (".safetensors", ".bin", ".json")
_MAX_TASKS = 512
_TRAILER = struct.Struct("<QI")

Bytes = NDArray[np.uint8]


@dataclass(frozen=True, slots=True)
class CachedWeight:
    """One matrix."""

    metadata: dict[str, Any]
    """What the factory needs to restore the matrix from its parts. It must suit JSON."""
    parts: Sequence[Any]
    """Arrays of bytes when it is read. When it is added, anything that has `nbytes`."""


class WeightCache:
    """A matrix is identified by its position, since the same code loads them in the same order."""

    def __init__(
        self, artifact_cache: ArtifactCache, folder: Path, key: object, threads: int
    ) -> None:
        """`key` is all that decides the matrices, other than the checkpoint and the code."""
        self._artifact_cache, self._threads = artifact_cache, threads
        stamps = checkpoint_stamps(folder)
        is_worth_it = sum(size for _, size, *_ in stamps) >= _MIN_CHECKPOINT_BYTES
        self._path = (
            artifact_cache.path(folder, f"weights-{_digest(key)}.bin") if is_worth_it else None
        )
        self._origin = _digest((stamps, code_digest()))
        self._found = self._read(self._path) if self._path else []
        self._added: list[tuple[list[int], CachedWeight]] = []
        self._has_misses = False

    def find(self, shape: Sequence[int]) -> CachedWeight | None:
        """Returns the next matrix, if it is cached. `add` must follow in either case."""
        index = len(self._added)
        if index < len(self._found) and self._found[index][0] == list(shape):
            return self._found[index][1]
        self._has_misses = True
        return None

    def add(self, shape: Sequence[int], weight: CachedWeight) -> None:
        self._added.append((list(shape), weight))

    def finish(self, as_bytes: Callable[[Any], Bytes]) -> None:
        """`as_bytes` is given one part at a time, later and on another thread."""
        if self._path and self._has_misses:
            sizes = (x.nbytes + _SPARE_BYTES for _, weight in self._added for x in weight.parts)
            chunks = _chunks(self._added, as_bytes, self._origin)
            self._artifact_cache.write_later(self._path, sum(sizes) + _SPARE_BYTES, chunks)
        self._found, self._added = [], []

    def _read(self, path: Path) -> list[tuple[list[int], CachedWeight]]:
        try:
            with path.open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self._artifact_cache.note_mapped(path, os.fstat(file.fileno()))
            length, crc = _TRAILER.unpack(mapped[-_TRAILER.size :])
            if zlib.crc32(text := mapped[-_TRAILER.size - length : -_TRAILER.size]) != crc:
                raise ValueError("its index is damaged")
            index = json.loads(text)
            if index["origin"] != self._origin:
                return []

            def checked(entry: dict[str, Any]) -> tuple[list[int], CachedWeight]:
                extents = entry["parts"]
                parts = [np.frombuffer(mapped, np.uint8, x["size"], x["offset"]) for x in extents]
                if list(map(_checksum, parts)) != [extent["sum"] for extent in extents]:
                    raise ValueError("its weights are damaged")
                return entry["shape"], CachedWeight(entry["metadata"], parts)

            # This is also what brings the pages in, which the first step would have to wait for.
            with ThreadPoolExecutor(self._threads) as threads:
                batches = threads.map(
                    lambda batch: [*map(checked, batch)], _batches(index["matrices"])
                )
                return [each for batch in batches for each in batch]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, struct.error) as error:
            logger.warning(
                "Converting the weights again, since %s cannot be used: %s.", path, error
            )
            if not isinstance(error, OSError):
                self._artifact_cache.discard_damaged(path)
            return []


@cache
def code_digest() -> str:
    """Covers the code that decides the matrices' order and layout."""
    engine = Path(__file__).parent.parent
    sources = (path for name in _SOURCE_FOLDERS for path in sorted((engine / name).rglob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _chunks(
    weights: list[tuple[list[int], CachedWeight]], as_bytes: Callable[[Any], Bytes], origin: str
) -> Iterator[bytes | memoryview]:
    entries, offset = [], 0
    for shape, weight in weights:
        extents = []
        for part in map(as_bytes, weight.parts):
            size = round_up(part.nbytes, CACHE_LINE)
            yield part.data
            yield bytes(size - part.nbytes)
            extents.append({"offset": offset, "size": part.nbytes, "sum": _checksum(part)})
            offset += size
        entries.append({"shape": shape, "metadata": weight.metadata, "parts": extents})
    yield (text := json.dumps({"origin": origin, "matrices": entries}).encode())
    yield _TRAILER.pack(len(text), zlib.crc32(text))


def _batches(entries: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """A task for each of a model's thousands of experts would take longer than its checksum."""
    size = len(entries) // _MAX_TASKS + 1
    return [entries[first : first + size] for first in range(0, len(entries), size)]


def _checksum(part: Bytes) -> int:
    """A plain sum finds lost blocks and flipped bits, and is as fast as memory."""
    words = len(part) // 8 * 8
    return int(part[:words].view(np.uint64).sum()) + sum(part[words:].data)


def checkpoint_stamps(folder: Path) -> list[tuple[str, int, int, int]]:
    """Includes each file's ctime, because `cp -p` preserves the mtime but nothing can set that."""
    paths = (path for path in sorted(folder.iterdir()) if path.suffix in _CHECKPOINT_SUFFIXES)
    found = ((path.name, path.stat()) for path in paths if path.is_file())
    return [(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in found]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
