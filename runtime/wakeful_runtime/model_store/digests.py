"""Hashes files as their sources do. A digest is an algorithm, a colon and the hash in hex."""

import hashlib
import os
from collections.abc import Iterator

DEFAULT_ALGORITHM = "sha256"
GIT_BLOB = "git-sha1"
_MULTIPART = "md5-of-parts-"
_READ_BYTES = 2**20


def multipart_digest(etag: str, part_bytes: int) -> str:
    """S3's ETag of a multipart upload is the MD5 of its parts' MD5s, and then their number."""
    return f"{_MULTIPART}{part_bytes}:{etag.partition('-')[0]}"


class Hasher:
    def __init__(self, like: str, size: int) -> None:
        """Uses the algorithm of the digest `like`, or the default one if that is empty."""
        self._algorithm = name = like.partition(":")[0] or DEFAULT_ALGORITHM
        self._part_bytes, self._in_part, self._part_hashes = 0, 0, bytearray()
        if name.startswith(_MULTIPART):
            name, self._part_bytes = "md5", int(name.removeprefix(_MULTIPART))
        self._hash = hashlib.new(name.removeprefix("git-"), usedforsecurity=False)
        if name == GIT_BLOB:
            self._hash.update(b"blob %d\0" % size)

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while self._part_bytes and self._in_part + len(rest) > self._part_bytes:
            cut = self._part_bytes - self._in_part
            self._hash.update(rest[:cut])
            self._part_hashes += self._hash.digest()
            self._hash, self._in_part, rest = hashlib.md5(usedforsecurity=False), 0, rest[cut:]
        self._hash.update(rest)
        self._in_part += len(rest)

    def digest(self) -> str:
        whole = self._hash
        if self._part_bytes:
            whole = hashlib.md5(self._part_hashes + whole.digest(), usedforsecurity=False)
        return f"{self._algorithm}:{whole.hexdigest()}"


def read_chunks(descriptor: int, start: int, end: int) -> Iterator[bytes]:
    """Ends early if the file does."""
    while start < end and (chunk := os.pread(descriptor, min(_READ_BYTES, end - start), start)):
        start += len(chunk)
        yield chunk


def digest_of(descriptor: int, like: str) -> str:
    hasher = Hasher(like, size := os.fstat(descriptor).st_size)
    for chunk in read_chunks(descriptor, 0, size):
        hasher.update(chunk)
    return hasher.digest()
