"""Fetches models from a bucket or a registry, and pins and caches them like the Hub's."""

import hashlib
import logging
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.sources import OCI_SCHEME, is_in_bucket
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
from wakeful_runtime.model_store.source import Listing, Source
from wakeful_runtime.utils.errors import model_not_found

if TYPE_CHECKING:
    from wakeful_runtime.model_store.mlmodel import RegisteredModel
    from wakeful_runtime.model_store.oci.image import OciModel

logger = logging.getLogger(__name__)

_LATEST = "latest"


class RemoteStore:
    def __init__(
        self, downloader: Downloader, given_pins: Mapping[str, str], pins: dict[str, str]
    ) -> None:
        """Records in `pins` what each model resolves to."""
        self._downloader, self._cache = downloader, downloader.cache
        self._given_pins, self._pins = given_pins, pins
        self._sources: dict[str, Source | OciModel] = {}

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
                    with self._open_listing(model) as listing:
                        download(entry, listing)
        self._pins[model] = entry.commit
        return entry

    def _open_listing(self, model: str) -> AbstractContextManager[Listing]:
        source = self._sources[model]
        if model.startswith(OCI_SCHEME):
            return cast("OciModel", source).open_listing(self._downloader, _label(model, "layers"))
        return nullcontext(with_retries(lambda: cast(Source, source).listing))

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


def _open_source(model: str, pinned: str | None) -> "Source | OciModel":
    if is_in_bucket(model):
        from wakeful_runtime.model_store.bucket import BucketSource

        return BucketSource(model)
    if model.startswith(OCI_SCHEME):
        from wakeful_runtime.model_store.oci.image import OciModel

        return OciModel(model, pinned)
    from wakeful_runtime.model_store.mlflow import ModelVersion

    return ModelVersion(model, pinned)


def _label(model: str, part: str) -> str:
    """Names a cache entry. Each part has its own, since transformers reads any file it finds."""
    digest = hashlib.sha256(model.encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', model)[:80]}-{digest}-{part}"
