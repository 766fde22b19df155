"""A model in a bucket: in S3, Google Cloud Storage or Azure Blob Storage."""

from collections.abc import Iterable
from functools import cached_property
from typing import Protocol

from wakeful_api.resource.sources import GCS_SCHEME, S3_SCHEME
from wakeful_runtime.model_store import files, gguf
from wakeful_runtime.model_store.source import Listing, RemoteFile, commit_of, is_safe_path
from wakeful_runtime.utils.errors import model_not_found, unsupported_model

_MAX_OBJECTS = 100_000


class Folder(Protocol):
    def list(self, *, recursive: bool) -> Listing: ...


def open_folder(url: str) -> Folder:
    """Imports only the client that this bucket needs."""
    if url.startswith(S3_SCHEME):
        from wakeful_runtime.model_store.s3 import S3Folder

        return S3Folder(url)
    if url.startswith(GCS_SCHEME):
        from wakeful_runtime.model_store.gcs import GcsFolder

        return GcsFolder(url)
    from wakeful_runtime.model_store.azure import AzureFolder

    return AzureFolder(url)


class BucketSource:
    def __init__(self, url: str) -> None:
        folder, _, self._file = url.rpartition("/") if gguf.is_named(url) else (url, "", "")
        self._url, self._folder = folder, open_folder(folder)

    @cached_property
    def listing(self) -> Listing:
        """Subfolders are left out, so a trainer's checkpoints do not change the model's commit."""
        listing = self._folder.list(recursive=False)
        if self._file:
            return {name: listing[name] for name in gguf.choose(self._file, self._url, listing)}
        return self._folder.list(recursive=True) if files.MODULES in listing else listing

    @property
    def commit(self) -> str:
        return commit_of(self.listing)


def collect_files(url: str, objects: Iterable[tuple[str, RemoteFile]]) -> Listing:
    """Takes each object with its name relative to the folder at `url`."""
    listing = {}
    for name, file in objects:
        if is_safe_path(name):
            listing[name] = file
        if len(listing) > _MAX_OBJECTS:
            message = f"{url} has over {_MAX_OBJECTS} files. Name one model's folder."
            raise unsupported_model(message)
    if not listing:
        message = f"There are no files in {url}. Name the folder that holds the model's."
        raise model_not_found(message)
    return listing
