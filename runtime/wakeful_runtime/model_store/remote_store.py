"""Models from a bucket or a registry. They are pinned and cached as the Hub's are."""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.running import S3_SCHEME
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store import files, gguf, remote
from wakeful_runtime.model_store.cache import CacheEntry
from wakeful_runtime.model_store.download import (
    Check,
    Downloader,
    StoredModel,
    check_folder,
    writing_to_cache,
)
from wakeful_runtime.model_store.files import ModelFormat
from wakeful_runtime.model_store.remote import Listing

if TYPE_CHECKING:
    from wakeful_runtime.model_store.mlmodel import RegisteredModel

logger = logging.getLogger(__name__)

_LATEST = "latest"


class _Source(Protocol):
    """Each property asks the network once."""

    @property
    def commit(self) -> str: ...

    @property
    def listing(self) -> Listing: ...


class _Bucket:
    def __init__(self, url: str) -> None:
        from wakeful_runtime.model_store.s3 import S3Folder

        folder, _, self._file = url.rpartition("/") if gguf.is_named(url) else (url, "", "")
        self._url, self._folder = folder, S3Folder(folder)

    @cached_property
    def listing(self) -> Listing:
        """Checkpoints that a trainer adds beside the model are no change to it."""
        listing = self._folder.list(is_deep=False)
        if self._file:
            return {name: listing[name] for name in gguf.choose(self._file, self._url, listing)}
        return self._folder.list(is_deep=True) if files.MODULES in listing else listing

    @property
    def commit(self) -> str:
        contents = sorted((name, file.size, file.tag) for name, file in self.listing.items())
        return hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:16]


class RemoteStore:
    def __init__(
        self, transfers: Downloader, given_pins: Mapping[str, str], pins: dict[str, str]
    ) -> None:
        """It adds to `pins`."""
        self._transfers, self._cache = transfers, transfers.cache
        self._given_pins, self._pins = given_pins, pins
        self._sources: dict[str, _Source] = {}

    def describe(self, model: str) -> "RegisteredModel":
        """Fetches only what tells a registered model's flavour."""
        from wakeful_runtime.model_store.mlmodel import MLMODEL, OPENAI_DATA, RegisteredModel

        def fill(entry: CacheEntry, listing: Listing) -> None:
            if MLMODEL not in listing:
                raise FatalError(
                    FailureReason.MODEL_NOT_FOUND,
                    f"There is no {MLMODEL} file where {model} points. Register the folder of a"
                    " logged model.",
                )
            self._fill(entry, {at: listing[at] for at in (MLMODEL, OPENAI_DATA) if at in listing})

        entry = self._obtain(model, "description", fill)
        return RegisteredModel(model, entry.commit, entry.folder)

    def fetch_whole(self, model: str) -> Path:
        return self._obtain(model, "whole", self._fill).folder

    def fetch(
        self,
        model: str,
        kind: ModelFormat,
        check: Check,
        arrange: Callable[[Listing], Listing] = dict,
    ) -> StoredModel:
        """`arrange` puts the files where transformers would have them."""

        def fill(entry: CacheEntry, listing: Listing) -> None:
            listing = arrange(listing)
            fetch = partial(remote.copy, listing, entry)
            self._transfers.of_kind(entry, _sizes(listing), fetch, kind, check)

        entry = self._obtain(model, kind.name, fill)
        check_folder(entry.folder, kind, check)
        return StoredModel(entry.folder, entry.commit, entry.commit)

    def _fill(self, entry: CacheEntry, listing: Listing) -> None:
        self._transfers.of_all(entry, _sizes(listing), partial(remote.copy, listing, entry))

    def _obtain(
        self, model: str, part: str, fill: Callable[[CacheEntry, Listing], None]
    ) -> CacheEntry:
        pinned = self._pins.get(model) or self._given_pins.get(model)
        use = partial(self._cache.use_copy, model, _label(model, part))
        with writing_to_cache(model):
            if pinned is None or not (entry := use(pinned)).is_complete:
                entry = self._resolve(model, _label(model, part), pinned)
            if not entry.is_complete:
                fill(entry, remote.retried(lambda: self._sources[model].listing))
        self._pins[model] = entry.commit
        return entry

    def _resolve(self, model: str, label: str, pinned: str | None) -> CacheEntry:
        if model not in self._sources:
            self._sources[model] = _source(model, pinned)
        source, cache = self._sources[model], self._cache
        try:
            commit = remote.retried(lambda: source.commit)
        except FatalError as error:
            known = None if pinned else cache.last_commit(label, _LATEST, is_copy=True)
            if not (known and remote.is_out_of_reach(error)):
                raise
            if not (cached := cache.use_copy(model, label, known)).is_complete:
                raise
            logger.warning("%s is out of reach: using it as cached, at %s.", model, known)
            return cached
        if pinned not in (None, commit):
            raise FatalError(
                FailureReason.MODEL_NOT_FOUND,
                f"{model} has changed since this endpoint first loaded it, and its replicas must"
                " agree. Put the old one back, or name the new one by another path or version.",
            )
        cache.remember_commit(label, _LATEST, commit, is_copy=True)
        return cache.use_copy(model, label, commit)


def _source(model: str, pinned: str | None) -> _Source:
    if model.startswith(S3_SCHEME):
        return _Bucket(model)
    from wakeful_runtime.model_store.mlflow import ModelVersion

    return ModelVersion(model, pinned)


def _label(model: str, part: str) -> str:
    """A name for a folder. Each part has its own, since transformers acts on what it finds."""
    digest = hashlib.sha256(model.encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', model)[:80]}-{digest}-{part}"


def _sizes(listing: Listing) -> dict[str, int]:
    return {name: file.size for name, file in listing.items()}
