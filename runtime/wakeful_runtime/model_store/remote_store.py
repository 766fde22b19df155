"""Fetches models from S3 or an MLflow registry, and pins and caches them like the Hub's."""

import hashlib
import logging
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.running import S3_SCHEME
from wakeful_runtime.model_store import files, gguf
from wakeful_runtime.model_store.cache import CacheEntry
from wakeful_runtime.model_store.download import (
    CheckModel,
    Downloader,
    StoredModel,
    check_folder,
    writing_to_cache,
)
from wakeful_runtime.model_store.files import ModelFormat
from wakeful_runtime.model_store.retries import is_unreachable, with_retries
from wakeful_runtime.model_store.source import Listing, Source, commit_of
from wakeful_runtime.utils.errors import model_not_found

if TYPE_CHECKING:
    from wakeful_runtime.model_store.mlmodel import RegisteredModel

logger = logging.getLogger(__name__)

_LATEST = "latest"


class _S3Source:
    def __init__(self, url: str) -> None:
        from wakeful_runtime.model_store.s3 import S3Folder

        folder, _, self._file = url.rpartition("/") if gguf.is_named(url) else (url, "", "")
        self._url, self._folder = folder, S3Folder(folder)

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


class RemoteStore:
    def __init__(
        self, downloader: Downloader, given_pins: Mapping[str, str], pins: dict[str, str]
    ) -> None:
        """Records in `pins` what each model resolves to."""
        self._downloader, self._cache = downloader, downloader.cache
        self._given_pins, self._pins = given_pins, pins
        self._sources: dict[str, Source] = {}

    def describe(self, model: str) -> "RegisteredModel":
        """Fetches only the files that tell a registered model's flavor."""
        from wakeful_runtime.model_store.mlmodel import MLMODEL, OPENAI_DATA, RegisteredModel

        def download(entry: CacheEntry, listing: Listing) -> None:
            if MLMODEL not in listing:
                raise model_not_found(
                    f"There is no {MLMODEL} file where {model} points. Register the folder of a"
                    " logged model.",
                )
            self._downloader.download_files(
                entry, {name: listing[name] for name in (MLMODEL, OPENAI_DATA) if name in listing}
            )

        entry = self._get_entry(model, "description", download)
        return RegisteredModel(model, entry.commit, entry.folder)

    def fetch_all(self, model: str) -> Path:
        return self._get_entry(model, "whole", self._downloader.download_files).folder

    def fetch(
        self,
        model: str,
        model_format: ModelFormat,
        check: CheckModel,
        arrange: Callable[[Listing], Listing] = dict,
    ) -> StoredModel:
        """`arrange` renames the files to the layout that transformers expects."""

        def download(entry: CacheEntry, listing: Listing) -> None:
            self._downloader.download_model(entry, arrange(listing), model_format, check)

        entry = self._get_entry(model, model_format.name, download)
        check_folder(entry.folder, model_format, check)
        return StoredModel(entry.folder, entry.commit, entry.commit)

    def _get_entry(
        self, model: str, part: str, download: Callable[[CacheEntry, Listing], None]
    ) -> CacheEntry:
        pinned = self._pins.get(model) or self._given_pins.get(model)
        acquire = partial(self._cache.acquire_remote, model, _label(model, part))
        with writing_to_cache(model):
            if pinned is None or not self._downloader.is_cached(entry := acquire(pinned)):
                entry = self._resolve(model, _label(model, part), pinned)
                if not self._downloader.is_cached(entry):
                    download(entry, with_retries(lambda: self._sources[model].listing))
        self._pins[model] = entry.commit
        return entry

    def _resolve(self, model: str, label: str, pinned: str | None) -> CacheEntry:
        if model not in self._sources:
            self._sources[model] = _open_source(model, pinned)
        source, cache = self._sources[model], self._cache
        try:
            commit = with_retries(lambda: source.commit)
        except FatalError as error:
            known = None if pinned else cache.last_commit(label, _LATEST, is_remote=True)
            if not (known and is_unreachable(error)):
                raise
            if not self._downloader.is_cached(cached := cache.acquire_remote(model, label, known)):
                raise
            logger.warning("%s is unreachable: using it as cached, at %s.", model, known)
            return cached
        if pinned not in (None, commit):
            raise model_not_found(
                f"{model} has changed since this endpoint first loaded it, and its replicas must"
                " agree. Put the old one back, or name the new one by another path or version.",
            )
        cache.remember_commit(label, _LATEST, commit, is_remote=True)
        return cache.acquire_remote(model, label, commit)


def _open_source(model: str, pinned: str | None) -> Source:
    if model.startswith(S3_SCHEME):
        return _S3Source(model)
    from wakeful_runtime.model_store.mlflow import ModelVersion

    return ModelVersion(model, pinned)


def _label(model: str, part: str) -> str:
    """Names a cache entry. Each part has its own, since transformers reads any file it finds."""
    digest = hashlib.sha256(model.encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', model)[:80]}-{digest}-{part}"
