"""Describes files in S3 or MLflow, and downloads one into the cache."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from uuid import uuid4

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.cache import CacheEntry
from wakeful_runtime.model_store.download import with_retries

CHUNK_BYTES = 2**20
# Configs are fetched without the entry's write lock, whose holder deletes `*.incomplete` files.
_LARGEST_CONFIG_BYTES = 16 * 2**20


@dataclass(frozen=True, slots=True)
class RemoteFile:
    size: int
    read: Callable[[], Iterator[bytes]]
    """Yields the content in chunks. Raises `FatalError`."""
    tag: str = ""
    """Changes with the content, like an ETag."""


Listing = dict[str, RemoteFile]
"""The files in a folder, by relative path."""


def is_safe_path(name: str) -> bool:
    """An object's key can be any text, so check that it cannot escape the cache entry."""
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def subfolder(listing: Listing, folder: str) -> Listing:
    prefix = f"{folder.strip('/')}/"
    return {
        name.removeprefix(prefix): file for name, file in listing.items() if name.startswith(prefix)
    }


def list_folder(folder: Path) -> Listing:
    def read(path: Path) -> Iterator[bytes]:
        try:
            with path.open("rb") as file:
                yield from iter(partial(file.read, CHUNK_BYTES), b"")
        except OSError as error:
            message = f"{path} cannot be read ({error.strerror}). Let the runtime's user read it."
            raise FatalError(FailureReason.ACCESS_DENIED, message) from error

    return {
        str(path.relative_to(folder)): RemoteFile(path.stat().st_size, partial(read, path))
        for path in folder.rglob("*")
        if path.is_file()
    }


def download_file(listing: Listing, entry: CacheEntry, name: str) -> Path:
    """The file appears whole or not at all."""
    target, file = entry.folder / name, listing[name]
    if target.exists():
        return target
    suffix = "incomplete" if file.size > _LARGEST_CONFIG_BYTES else "small"
    temporary = entry.temp_dir / f"{uuid4().hex}.{suffix}"
    for folder in (temporary.parent, target.parent):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        with_retries(partial(_write, file, temporary, f"{name} of {entry.repository}"))
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    return target


def _write(file: RemoteFile, path: Path, description: str) -> None:
    with path.open("wb") as output:
        for chunk in file.read():
            if output.write(chunk) and output.tell() > file.size:
                break
        if output.tell() != file.size:
            raise FatalError(
                FailureReason.STORAGE_UNREACHABLE,
                f"{description} came with {output.tell()} bytes, and not {file.size}. Check the"
                " network, and that nothing writes to it.",
            )
        output.flush()
        os.fsync(output.fileno())
