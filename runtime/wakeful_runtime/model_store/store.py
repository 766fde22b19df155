"""Finds a model: in a folder, in the cache, or on the Hub, in that order. Or where its URL says."""

import logging
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import pin_name
from wakeful_api.resource.running import REGISTRY_SCHEME, S3_SCHEME
from wakeful_api.resource.status import Download, FailureReason
from wakeful_runtime.model_store import files, gguf
from wakeful_runtime.model_store.cache import CacheEntry, ModelCache
from wakeful_runtime.model_store.download import (
    RETRY_DELAYS_S,
    Check,
    Downloader,
    StoredModel,
    check_folder,
    writing_to_cache,
)
from wakeful_runtime.model_store.files import ModelFormat

if TYPE_CHECKING:
    from wakeful_runtime.model_store.hub import HubClient
    from wakeful_runtime.model_store.remote_store import RemoteStore

__all__ = ["ModelStore", "StoredModel"]

logger = logging.getLogger(__name__)

_NAME = r"\w(?:[\w.-]{0,94}\w)?"
_REPOSITORY = re.compile(rf"(?!.*(?:--|\.\.|\.git$))(?:{_NAME}/)?{_NAME}", re.ASCII)
_COMMIT = re.compile(r"[0-9a-f]{40}")


class ModelStore:
    def __init__(
        self, cache: ModelCache, pins: Mapping[str, str], on_download: Callable[[Download], object]
    ) -> None:
        self._cache = cache
        self._given_pins = pins
        self._transfers = Downloader(cache, on_download)
        self.pins: dict[str, str] = {}
        """What each model fetched so far was resolved to."""

    def fetch(
        self, model: str, revision: str | None, check: Check, kind: ModelFormat = files.MODEL
    ) -> StoredModel:
        """Blocks until the model is on disk. `check` is called before any weights download."""
        if model.startswith((S3_SCHEME, REGISTRY_SCHEME)):
            return self._fetch_copy(model, revision, check, kind)
        if _is_path(model, kind):
            if not (path := Path(model).expanduser()).is_dir():
                gguf.refuse_file(model)
            return _open_folder(path, revision, kind, check)
        if not _REPOSITORY.fullmatch(model):
            gguf.refuse_file(model)
            raise FatalError(
                FailureReason.MODEL_NOT_FOUND,
                f"{model!r} is neither a folder nor a Hub id. Write it like owner/name.",
            )
        if revision and not revision.strip("./"):
            raise FatalError(
                FailureReason.MODEL_NOT_FOUND,
                f"{revision!r} is not a branch, tag or commit. Name one in spec.revision.",
            )
        pin = pin_name(model, revision)
        wanted = self.pins.get(pin) or self._given_pins.get(pin) or revision or "main"
        with writing_to_cache(model):
            entry = self._obtain(model, wanted, kind, check)
        self.pins[pin] = entry.commit
        return StoredModel(entry.folder, entry.commit, entry.commit)

    @cached_property
    def copies(self) -> "RemoteStore":
        from wakeful_runtime.model_store.remote_store import RemoteStore

        return RemoteStore(self._transfers, self._given_pins, self.pins)

    def _fetch_copy(
        self, model: str, revision: str | None, check: Check, kind: ModelFormat
    ) -> StoredModel:
        if revision:
            raise FatalError(FailureReason.INVALID_SPEC, f"{model} has no revisions. Remove it.")
        if model.startswith(S3_SCHEME):
            if not kind.choose:
                gguf.refuse_file(model)
            return self.copies.fetch(model, kind, check)
        from wakeful_runtime.model_store.mlflow_transformers import fetch_pipeline

        return fetch_pipeline(self.copies, model, kind, check, self.fetch)

    @cached_property
    def _hub(self) -> "HubClient":
        # A wake from a warm cache does not pay for this import.
        from wakeful_runtime.model_store.hub import HubClient

        return HubClient()

    def _obtain(
        self, repository: str, revision: str, kind: ModelFormat, check: Check
    ) -> CacheEntry:
        use = partial(self._cache.use, repository, purpose=kind.name)
        is_commit = bool(_COMMIT.fullmatch(revision))
        if is_commit and (pinned := use(revision)).is_complete:
            check_folder(pinned.folder, kind, check)
            return pinned
        known = revision if is_commit else self._cache.last_commit(repository, revision)
        try:
            commit = self._resolve(repository, revision, retry=is_commit or not known)
        except FatalError as error:
            if not known or error.failure.reason != FailureReason.HUB_UNREACHABLE:
                raise
            cached = use(known)
            if not (cached.is_complete or (cached.is_foreign and _has_weights(cached, kind))):
                raise
            logger.warning("The Hub is out of reach: using %s as cached, at %s.", repository, known)
            check_folder(cached.folder, kind, check)
            return cached
        entry = use(commit)
        if entry.is_complete:
            check_folder(entry.folder, kind, check)
        else:
            listed, fetch = self._hub.file_sizes(entry), partial(self._hub.download, entry)
            self._transfers.of_kind(entry, listed, fetch, kind, check)
        if not is_commit:
            self._cache.remember_commit(repository, revision, commit)
        return entry

    def _resolve(self, repository: str, revision: str, *, retry: bool) -> str:
        """A new pod's network is not always up at its first call."""
        for delay_s in RETRY_DELAYS_S if retry else ():
            try:
                return self._hub.resolve(repository, revision)
            except FatalError as error:
                if error.failure.reason != FailureReason.HUB_UNREACHABLE:
                    raise
                time.sleep(delay_s)
        return self._hub.resolve(repository, revision)


def _is_path(model: str, kind: ModelFormat) -> bool:
    """A relative path reads like a Hub id, and counts only if what is wanted is there."""
    if model.startswith(("/", "./", "../", "~/")):
        return True
    with suppress(OSError, ValueError):
        return (Path(model) / kind.config).is_file() or Path(model).is_file()
    return False


def _open_folder(
    folder: Path, revision: str | None, kind: ModelFormat, check: Check
) -> StoredModel:
    if revision:
        raise FatalError(
            FailureReason.INVALID_SPEC, f"{folder} is a folder, and has no revisions. Remove it."
        )
    try:
        identity = files.digest(folder, check_folder(folder, kind, check).names)
    except OSError as error:
        raise FatalError(
            FailureReason.MODEL_NOT_FOUND,
            f"The folder {folder} cannot be read ({error.strerror}). Name the folder that holds"
            f" the {kind.config}.",
        ) from error
    return StoredModel(folder, None, identity)


def _has_weights(entry: CacheEntry, kind: ModelFormat) -> bool:
    with suppress(OSError, FatalError):
        return bool(files.select_in(kind, entry.folder).weights)
    return False
