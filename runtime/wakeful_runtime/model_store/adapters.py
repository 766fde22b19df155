"""Fetches LoRA adapters, holds each to its pinned content, and counts the users of each version.

An engine knows a version only by its digest. So whatever it caches is keyed by content, and two
versions of one name can be loaded at once.
"""

import hashlib
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from wakeful_api.contract.adapters import AdapterReport, AdapterSet, AdapterSource, WantedAdapter
from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.running import Adapter
from wakeful_runtime.model_store import files
from wakeful_runtime.model_store.download import CheckModel
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.errors import as_fatal, model_not_found

logger = logging.getLogger(__name__)

_DIGEST_CHARS = 32


class StoredAdapter(NamedTuple):
    path: Path
    """What an engine is given: a folder, or a GGUF file."""
    files: list[Path]
    """All that decides its effect."""
    is_local: bool
    """It is not in the cache, so its files may change."""


FetchAdapter = Callable[[ModelStore, AdapterSource], StoredAdapter]


class AdapterLoader(Protocol):
    """An engine's part. Its calls block, and come one at a time from any thread."""

    def load(self, digest: str, name: str, path: Path) -> None:
        """Raises `FatalError`, and leaves the engine as it was. `name` is for messages."""

    def unload(self, digest: str) -> None: ...


def fetch_peft(
    store: ModelStore, source: AdapterSource, check: CheckModel = lambda *_: None
) -> StoredAdapter:
    stored = store.fetch(source.model, source.revision, check, files.ADAPTER)
    selection = files.select_in(files.ADAPTER, stored.folder)
    paths = [stored.folder / name for name in (files.ADAPTER.config, *selection.weights)]
    return StoredAdapter(stored.folder, paths, is_local=stored.commit is None)


class _Fetched(NamedTuple):
    stored: StoredAdapter
    pins: dict[str, str]
    held: ExitStack
    """Keeps the files in the cache."""


@dataclass(slots=True)
class _Version:
    held: ExitStack
    users: int = 1


class AdapterStore:
    """An engine's start calls `fetch_initial` and then `load_initial`. Any thread may do the rest.

    An adapter of `wanted` that is broken fails alone. One that only the settings name has no
    status in which to say so, and fails the replica.
    """

    def __init__(
        self, store: ModelStore, settings: Sequence[Adapter], wanted: AdapterSet | None = None
    ) -> None:
        self.wanted = wanted or AdapterSet()
        listed = {each.name for each in self.wanted.adapters}
        self.required = [WantedAdapter(**dict(it)) for it in settings if it.name not in listed]
        self.reports: list[AdapterReport] = []
        """Of the adapters that the replica started with. Each is one user of its version."""
        self._store = store
        self._fetched: dict[str, _Fetched | FatalError] = {}
        self._versions: dict[str, _Version] = {}
        self._counting, self._loading = threading.Lock(), threading.Lock()
        self._loader: AdapterLoader | None = None

    @property
    def can_load(self) -> bool:
        """False for a model that takes no adapters."""
        return self._loader is not None

    def fetch_initial(self, fetch: FetchAdapter = fetch_peft) -> list[Path]:
        """Comes before the model's download, so that a mistake that is fatal wastes none."""
        self._fetch_files = fetch
        for each in self.required:
            self._fetched[each.name] = _Fetched(fetch(self._store, each), {}, ExitStack())
        for each in self.wanted.adapters:
            try:
                self._fetched[each.name] = self._fetch(each, is_initial=True)
            except Exception as error:
                self._fetched[each.name] = as_fatal(error)
        return [each.stored.path for each in self._fetched.values() if isinstance(each, _Fetched)]

    def load_initial(self, loader: AdapterLoader) -> None:
        self._loader = loader
        self.reports = [self.resolve(each) for each in (*self.required, *self.wanted.adapters)]

    def resolve(self, wanted: WantedAdapter) -> AdapterReport:
        """Acquires the wanted version, or else its fallback."""
        report = partial(
            AdapterReport, name=wanted.name, model=wanted.model, revision=wanted.revision
        )
        try:
            version = self.acquire(wanted)
            return report(digest=version.digest, pins=version.pins)
        except FatalError as error:
            if wanted in self.required:
                raise
            failure = error.failure
        logger.warning("The adapter %s is not loaded. %s", wanted.name, failure.message)
        try:
            return report(
                digest=wanted.fallback and self.acquire(wanted.fallback).digest, failure=failure
            )
        except FatalError as error:
            logger.warning("Nor is its last version. %s", error.failure.message)
            return report(failure=failure)

    def acquire(self, source: AdapterSource) -> AdapterSource:
        """Loads a version if need be, and counts a user. Returns it pinned. Raises `FatalError`."""
        early = self._fetched.pop(source.name, None)
        if source.digest and self.retain(source.digest):
            return source
        assert self._loader is not None
        try:
            fetched = early or self._fetch(source)
            if isinstance(fetched, FatalError):
                raise fetched
            with fetched.held as held, self._loading:
                digest = _check_digest(source, fetched)
                if not self.retain(digest):
                    self._loader.load(digest, source.name, fetched.stored.path)
                    self._versions[digest] = _Version(held.pop_all())
                    logger.info("Loaded the adapter %s, at %s.", source.name, digest)
        except Exception as error:
            raise as_fatal(error) from None
        return source.model_copy(update={"digest": digest, "pins": fetched.pins})

    def retain(self, digest: str) -> bool:
        """Counts a user of a version, if that is loaded. It never blocks for long."""
        with self._counting:
            if version := self._versions.get(digest):
                version.users += 1
        return version is not None

    def release(self, digest: str, on_unloaded: Callable[[], object] = lambda: None) -> None:
        """A version that has lost its last user is unloaded in the background."""
        with self._counting:
            version = self._versions[digest]
            version.users -= 1
            if not version.users:
                in_background("adapter", partial(self._unload, digest, on_unloaded))

    def _unload(self, digest: str, on_unloaded: Callable[[], object]) -> None:
        assert self._loader is not None
        with self._loading:
            with self._counting:
                if (version := self._versions.get(digest)) is None or version.users:
                    return
                del self._versions[digest]
            try:
                with version.held:
                    self._loader.unload(digest)
            except Exception:
                logger.exception("The adapter at %s could not be unloaded.", digest)
                return
        logger.info("Unloaded the adapter at %s.", digest)
        on_unloaded()

    def _fetch(self, source: AdapterSource, *, is_initial: bool = False) -> _Fetched:
        with ExitStack() as held:
            store = held.enter_context(self._store.separate(source.pins, is_initial=is_initial))
            return _Fetched(self._fetch_files(store, source), store.pins, held.pop_all())


def content_digest(paths: Sequence[Path]) -> str:
    hashed = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashed.update(hashlib.file_digest(file, "sha256").digest())
    return hashed.hexdigest()[:_DIGEST_CHARS]


def _check_digest(source: AdapterSource, fetched: _Fetched) -> str:
    # What the cache has at a commit never changes, so a wake need not read it twice.
    if source.digest and not fetched.stored.is_local and fetched.pins == source.pins:
        return source.digest
    if source.digest not in (None, digest := content_digest(fetched.stored.files)):
        raise model_not_found(
            f"{source.model} has changed since this endpoint first loaded it as the adapter"
            f" {source.name}, and its replicas must agree. Put the old files back, or name the new"
            " ones by another path, or remove the adapter and add it again."
        )
    return digest
