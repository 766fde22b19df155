"""A cache of tokenizers that a standby parses before it knows its model.

Parsing a tokenizer.json is the longest step in loading a small model, and holds the interpreter's
lock throughout. The models of a family and all their fine-tunes share that file, so those of the
models last used on a node are likely to be needed. An entry is used only for identical bytes.
"""

import ctypes
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from tokenizers import Tokenizer

_cache: dict[bytes, Tokenizer | None] = {}
"""Keyed by the file's digest. None marks a file that cannot be parsed, so it is not retried."""


def preload(folders: Iterable[Path], max_bytes: int) -> None:
    """Caches these models' tokenizers, in order, until their files total `max_bytes`."""
    wanted: dict[bytes, Path] = {}
    for path in (folder / "tokenizer.json" for folder in folders):
        with suppress(OSError):
            status = path.stat()
            if status.st_size <= max_bytes:
                digest = _digest_of(path, status.st_size, status.st_mtime_ns)
                max_bytes -= 0 if digest in wanted else status.st_size
                wanted.setdefault(digest, path)
    if wanted.keys() == _cache.keys():
        return
    for digest in _cache.keys() - wanted.keys():
        del _cache[digest]
    for digest in wanted.keys() - _cache.keys():
        _cache[digest] = None
        with suppress(Exception):  # The tokenizers library raises nothing narrower.
            if _digest(content := wanted[digest].read_bytes()) == digest:
                _cache[digest] = Tokenizer.from_buffer(content)
    with suppress(AttributeError):  # Only glibc keeps the parser's freed memory, or has this call.
        ctypes.CDLL(None).malloc_trim(0)


def load(path: Path) -> Tokenizer:
    """A cached tokenizer is removed from the cache, since the caller may modify it."""
    cached = _cache.pop(_digest(path.read_bytes()), None) if _cache else None
    return cached or Tokenizer.from_file(str(path))


def clear() -> None:
    _cache.clear()


@lru_cache(maxsize=256)
def _digest_of(path: Path, _size: int, _modified_ns: int) -> bytes:
    return _digest(path.read_bytes())


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
