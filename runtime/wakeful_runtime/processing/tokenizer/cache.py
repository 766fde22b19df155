"""Tokenizers that a standby has read before it knows its model.

Parsing a tokenizer.json is the longest step in loading a small model, and holds the interpreter's
lock throughout. The models of a family and all their fine-tunes share that file, so those of the
models last used on a node are a good guess. A guess is taken only if its bytes are the same.
"""

import ctypes
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from tokenizers import Tokenizer

_read: dict[bytes, Tokenizer | None] = {}
"""By the digest of the file. None for one that cannot be parsed, which is not tried again."""


def preload(folders: Iterable[Path], max_bytes: int) -> None:
    """Holds the tokenizers of the first of these models, as many as have `max_bytes` of files."""
    wanted: dict[bytes, Path] = {}
    for path in (folder / "tokenizer.json" for folder in folders):
        with suppress(OSError):
            status = path.stat()
            if status.st_size <= max_bytes:
                digest = _digest_of(path, status.st_size, status.st_mtime_ns)
                max_bytes -= 0 if digest in wanted else status.st_size
                wanted.setdefault(digest, path)
    if wanted.keys() == _read.keys():
        return
    for digest in _read.keys() - wanted.keys():
        del _read[digest]
    for digest in wanted.keys() - _read.keys():
        _read[digest] = None
        with suppress(Exception):  # The tokenizers library raises nothing narrower.
            if _digest(content := wanted[digest].read_bytes()) == digest:
                _read[digest] = Tokenizer.from_buffer(content)
    with suppress(AttributeError):  # glibc would keep what parsing needed; others lack the call
        ctypes.CDLL(None).malloc_trim(0)


def load(path: Path) -> Tokenizer:
    """The tokenizer in this file, for the caller alone."""
    found = _read.pop(_digest(path.read_bytes()), None) if _read else None
    return found or Tokenizer.from_file(str(path))


def clear() -> None:
    _read.clear()


@lru_cache(maxsize=256)
def _digest_of(path: Path, _size: int, _modified_ns: int) -> bytes:
    return _digest(path.read_bytes())


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
