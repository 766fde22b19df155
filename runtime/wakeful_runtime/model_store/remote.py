"""Files that are not on the Hub, and how one gets into the cache."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.cache import CacheEntry
from wakeful_runtime.model_store.download import RETRY_DELAYS_S

CHUNK_BYTES = 2**20
# Configs are fetched without the entry's lock, whose holder clears away what looks abandoned.
_LARGEST_CONFIG_BYTES = 16 * 2**20
_OUT_OF_REACH = (FailureReason.REGISTRY_UNREACHABLE, FailureReason.STORAGE_UNREACHABLE)

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class RemoteFile:
    size: int
    read: Callable[[], Iterator[bytes]]
    """Raises `FatalError`."""
    tag: str = ""
    """Changes with the content."""


Listing = dict[str, RemoteFile]
"""By path within a folder."""


def is_safe(name: str) -> bool:
    """An object's key may be any text, and must not lead out of the entry."""
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))


def under(listing: Listing, folder: str) -> Listing:
    prefix = f"{folder.strip('/')}/"
    return {at.removeprefix(prefix): file for at, file in listing.items() if at.startswith(prefix)}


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


def is_out_of_reach(error: FatalError) -> bool:
    return error.failure.reason in _OUT_OF_REACH


def retried(call: Callable[[], T]) -> T:
    for delay_s in RETRY_DELAYS_S:
        try:
            return call()
        except FatalError as error:
            if not is_out_of_reach(error):
                raise
            time.sleep(delay_s)
    return call()


def copy(listing: Listing, entry: CacheEntry, name: str) -> Path:
    """The file appears whole or not at all."""
    target, file = entry.folder / name, listing[name]
    if target.exists():
        return target
    ending = "incomplete" if file.size > _LARGEST_CONFIG_BYTES else "small"
    draft = entry.drafts / f"{uuid4().hex}.{ending}"
    for folder in (draft.parent, target.parent):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        retried(partial(_write, file, draft, f"{name} of {entry.repository}"))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return target


def _write(file: RemoteFile, path: Path, what: str) -> None:
    with path.open("wb") as output:
        for chunk in file.read():
            if output.write(chunk) and output.tell() > file.size:
                break
        if output.tell() != file.size:
            raise FatalError(
                FailureReason.STORAGE_UNREACHABLE,
                f"{what} came with {output.tell()} bytes, and not {file.size}. Check the network,"
                " and that nothing writes to it.",
            )
        output.flush()
        os.fsync(output.fileno())
