"""Describes files in S3 or MLflow, and downloads one into the cache."""

import os
from functools import partial
from pathlib import Path
from uuid import uuid4

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.cache import CacheEntry
from wakeful_runtime.model_store.download import with_retries
from wakeful_runtime.model_store.source import Listing, RemoteFile

# Configs are fetched without the entry's write lock, whose holder deletes `*.incomplete` files.
_LARGEST_CONFIG_BYTES = 16 * 2**20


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
        for chunk in file.read(0, file.size) if file.size else ():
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
