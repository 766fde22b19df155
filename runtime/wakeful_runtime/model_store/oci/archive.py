"""Lists and reads the files in tar layers that are on disk, without ever extracting one.

A member's name or link only chooses which bytes are read, so it cannot make anything be written.
"""

import io
import posixpath
import sys
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from wakeful_runtime.model_store.source import CHUNK_BYTES, Listing, RemoteFile, is_safe_path
from wakeful_runtime.utils.errors import unsupported_model

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_MAX_MEMBERS = 500_000
_MAX_LINKS = 40
_INPUT_BYTES = 2**16
_CHECKPOINT_BYTES = 32 * 2**20

_Checkpoints = dict[int, tuple[int, Any]]
"""For a position in a gzip file's content: the offset in the file, and the decompressor there."""


class _GzipReader(io.RawIOBase):
    """Seeks from the nearest checkpoint, so one layer's shards are not each read from its start."""

    def __init__(self, file: IO[bytes], checkpoints: _Checkpoints) -> None:
        self._file, self._checkpoints = file, checkpoints
        self._position, self._decompressor = 0, self._new_decompressor()

    @staticmethod
    def _new_decompressor() -> Any:
        return zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        parts = []
        while size > 0:
            data = self._decompressor.unconsumed_tail
            if self._decompressor.eof:  # eStargz, for one, is many gzip streams in a row.
                data, self._decompressor = self._decompressor.unused_data, self._new_decompressor()
            data = data or self._file.read(_INPUT_BYTES)
            parts.append(part := self._decompressor.decompress(data, size))
            if not (data or part):
                break
            self._position, size = self._position + len(part), size - len(part)
        return b"".join(parts)

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        if position - self._position not in range(_CHECKPOINT_BYTES):
            nearest = max((each for each in list(self._checkpoints) if each <= position), default=0)
            if not nearest <= self._position <= position:
                offset, saved = self._checkpoints.get(nearest) or (0, self._new_decompressor())
                self._position, self._decompressor = nearest, saved.copy()
                self._file.seek(offset)
        while self.read(min(position - self._position, CHUNK_BYTES)):
            pass
        if self._position >= max(list(self._checkpoints), default=0) + _CHECKPOINT_BYTES:
            self._checkpoints[self._position] = self._file.tell(), self._decompressor.copy()
        return self._position


class _Archive:
    def __init__(self, path: Path, url: str) -> None:
        self._path, self._url = path, url
        self._checkpoints: _Checkpoints = {}

    def members(self) -> Iterator[tarfile.TarInfo]:
        with self._open() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            yield from archive

    def file(self, member: tarfile.TarInfo) -> RemoteFile:
        read = partial(self._read, member.offset_data)
        return RemoteFile(
            member.size, read, f"{self._path.name}:{member.offset}", in_parallel=False
        )

    def _read(self, offset: int, start: int, end: int) -> Iterator[bytes]:
        with self._open() as stream:
            stream.seek(offset + start)
            while chunk := stream.read(min(CHUNK_BYTES, offset + end - stream.tell())):
                yield chunk

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        """Media types are often wrong about the compression, and the first bytes never are."""
        try:
            with self._path.open("rb") as file:
                magic = file.peek(4)
                if magic.startswith(_GZIP):
                    yield cast(IO[bytes], _GzipReader(file, self._checkpoints))
                else:
                    yield cast(IO[bytes], zstd.open(file)) if magic.startswith(_ZSTD) else file
        except (tarfile.TarError, zlib.error, zstd.ZstdError, EOFError) as error:
            raise unsupported_model(
                f"A layer of {self._url} is no tar archive ({error}). Build and push it again."
            ) from error


class Filesystem:
    """The files that a manifest's layers add up to."""

    def __init__(self, url: str) -> None:
        self._url, self._num_members = url, 0
        self._entries: dict[str, RemoteFile | str] = {}
        """By path: a file, or the path that a symbolic link points to."""

    def add_file(self, name: str, file: RemoteFile) -> None:
        self._entries[self._path_of(name)] = file

    def add_archive(self, path: Path) -> None:
        archive, added = _Archive(path, self._url), dict[str, RemoteFile | str]()
        for member in archive.members():
            self._num_members += 1
            if self._num_members > _MAX_MEMBERS:
                raise unsupported_model(f"{self._url} has over {_MAX_MEMBERS:,} files.")
            name = self._path_of(member.name)
            folder, base = posixpath.split(name)
            if base == _OPAQUE:
                self._remove(folder)
            elif base.startswith(_WHITEOUT):
                self._remove(posixpath.join(folder, base.removeprefix(_WHITEOUT)))
            elif member.issym():
                added[name] = _in_root(posixpath.join(folder, member.linkname))
            elif member.islnk():
                target = _in_root(member.linkname)
                added[name] = added.get(target) or self._entries.get(target) or target
            elif member.issparse():
                raise unsupported_model(f"{name} in {self._url} is a sparse file. Pack it whole.")
            elif member.isfile():
                added[name] = archive.file(member)
            elif member.isdir():
                self._entries.pop(name, None)
        self._entries |= added  # A whiteout hides only what the layers below it have.

    def files_in(self, folder: str) -> Listing:
        """Follows links within the layers. One that leads to no file there is left out."""
        prefix = f"{self._resolve(folder)}/".lstrip("/")
        found = {
            name.removeprefix(prefix): self._entries.get(self._resolve(name))
            for name in self._entries
            if name.startswith(prefix)
        }
        return {k: v for k, v in found.items() if isinstance(v, RemoteFile) and is_safe_path(k)}

    def _resolve(self, path: str) -> str:
        for _ in range(_MAX_LINKS):
            parts = path.split("/")
            for count in range(1, len(parts) + 1):
                if isinstance(target := self._entries.get("/".join(parts[:count])), str):
                    path = _in_root("/".join([target, *parts[count:]]))
                    break
            else:
                break
        return path

    def _remove(self, path: str) -> None:
        prefix = f"{path}/".lstrip("/")
        for name in [each for each in self._entries if f"{each}/".startswith(prefix)]:
            del self._entries[name]

    def _path_of(self, name: str) -> str:
        if ".." in name.split("/"):
            raise unsupported_model(
                f"{self._url} has the path {name!r}, which leaves its root. Build it again."
            )
        return _in_root(name)


def _in_root(path: str) -> str:
    return posixpath.normpath(f"/{path}").lstrip("/")
