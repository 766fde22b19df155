"""Models on disk, shared by replicas that know nothing of each other.

An entry is one commit of one repository, or the like. Each file is moved into place only when it
is whole, so an entry is complete when all the files of its manifest exist. The manifest is
written first, and so also reserves the room. Replicas that want different files of one commit have
a manifest each. They agree through `flock`, which the kernel undoes however a process ends.
"""

import fcntl
import hashlib
import json
import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self
from urllib.parse import quote
from uuid import uuid4

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.utils.units import format_bytes

logger = logging.getLogger(__name__)

# With less of its disk free a kubelet evicts pods, and it cannot reclaim a folder of the node's.
_SHARE_KEPT_FREE = 0.15
_SOLE_USE_IF_UNUSED = fcntl.LOCK_EX | fcntl.LOCK_NB


@dataclass(frozen=True, slots=True)
class CacheEntry:
    home: Path
    """Holds the manifests. Removing it evicts the entry."""
    hub_cache: Path
    """What the Hub client is given as its cache: `home`, or the user's own."""
    repository: str
    commit: str
    manifest: Path
    is_copy: bool = False
    """Of something that is not on the Hub, and so need not be laid out for its client."""

    @property
    def folder(self) -> Path:
        if self.is_copy:
            return self.home / "files"
        return self.hub_cache / _folder_name(self.repository) / "snapshots" / self.commit

    @property
    def drafts(self) -> Path:
        """Where files are while they are written."""
        base = self.home if self.is_copy else self.hub_cache / _folder_name(self.repository)
        return base / "blobs"

    @property
    def is_complete(self) -> bool:
        names = _read_manifest(self.manifest)
        return bool(names) and all((self.folder / name).exists() for name in names)

    @property
    def is_foreign(self) -> bool:
        """Whatever files it has were put in the user's cache by another program."""
        return not _read_manifest(self.manifest)

    def stored_bytes(self, sizes: dict[str, int]) -> int:
        return sum(size for name, size in sizes.items() if (self.folder / name).exists())

    def partial_bytes(self, *, since: float = 0) -> int:
        """In the files that are not whole, and were written to after `since`."""
        total = 0
        for path in self.partial_files():
            with suppress(FileNotFoundError):
                status = path.stat()
                total += status.st_size if status.st_mtime >= since else 0
        return total

    def partial_files(self) -> list[Path]:
        return list(self.drafts.glob("*.incomplete"))


class ModelCache:
    def __init__(
        self, root: Path, *, max_bytes: int | None = None, user_hub_cache: Path | None = None
    ) -> None:
        """With `user_hub_cache` the models go there, and since they are the user's, they stay."""
        self.root = root
        self._max_bytes = max_bytes
        self._user_hub_cache = user_hub_cache
        self._in_use = ExitStack()
        self._homes: dict[Path, Path] = {}
        """Of the models in use, by their folders."""

    @classmethod
    def of_user(cls) -> Self:
        """Finds the Hugging Face cache as its client does, without the cost of importing it."""
        caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        hub = (
            os.environ.get("HF_HUB_CACHE")
            or os.environ.get("HUGGINGFACE_HUB_CACHE")
            or Path(os.environ.get("HF_HOME") or caches / "huggingface") / "hub"
        )
        return cls(caches.expanduser() / "wakeful", user_hub_cache=Path(hub).expanduser())

    def use(self, repository: str, commit: str, purpose: str) -> CacheEntry:
        """The entry, perhaps empty, which nobody evicts until `close` or the process's end."""
        home = self._enter(f"{_folder_name(repository)}@{commit}")
        manifest = home / f"{purpose}.json"
        entry = CacheEntry(home, self._user_hub_cache or home, repository, commit, manifest)
        self._homes[entry.folder] = home
        return entry

    def use_copy(self, model: str, label: str, commit: str) -> CacheEntry:
        """Likewise for a model from elsewhere, which stays out of the user's Hub cache."""
        home = self._enter(f"{label}@{quote(commit, safe='')}")
        entry = CacheEntry(home, home, model, commit, home / "manifest.json", is_copy=True)
        self._homes[entry.folder] = home
        return entry

    def home_of(self, folder: Path) -> Path:
        """Where what is made from a model goes. One that is not in the cache gets an entry too."""
        for known, home in self._homes.items():
            if folder.is_relative_to(known):
                return home
        digest = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()
        return self._enter(f"folder@{digest[:32]}")

    def recent_folders(self) -> list[Path]:
        """Of the cached models, from the one used last. They may be evicted at any time."""
        folders = []
        for home in sorted(self.root.glob("models/*"), key=_last_used, reverse=True):
            name, _, commit = home.name.rpartition("@")
            snapshot = (self._user_hub_cache or home) / name / "snapshots" / commit
            folders.append(snapshot if snapshot.is_dir() else home / "files")
        return folders

    def _enter(self, name: str) -> Path:
        home = self.root / "models" / name
        self._in_use.enter_context(self._lock(f"{home.name}.use", fcntl.LOCK_SH))
        home.mkdir(parents=True, exist_ok=True)
        _mark_used(home)
        self._in_use.callback(_mark_used, home)
        return home

    def close(self) -> None:
        self._in_use.close()

    @contextmanager
    def sole_writer(self, entry: CacheEntry) -> Iterator[None]:
        """Waits for any other replica that is downloading the entry."""
        with self._lock(f"{entry.home.name}.write", fcntl.LOCK_EX):
            if entry.hub_cache == entry.home:
                for abandoned in entry.partial_files():
                    abandoned.unlink()
            yield

    def reserve(self, entry: CacheEntry, sizes: dict[str, int]) -> None:
        """Makes room for these files by evicting what was used longest ago, but never in vain."""
        with self._lock("room", fcntl.LOCK_EX), ExitStack() as locks:
            needed = sum(sizes.values())
            others = [home for home in entry.home.parent.iterdir() if home != entry.home]
            over_cap = self._bytes_over_cap(entry.manifest, sizes)
            entry.hub_cache.mkdir(parents=True, exist_ok=True)
            disk = shutil.disk_usage(entry.hub_cache)
            over_disk = needed - entry.stored_bytes(sizes) - entry.partial_bytes() - disk.free
            victims = []
            for home in [] if self._user_hub_cache else sorted(others, key=os.path.getmtime):
                if over_cap <= 0 and -over_disk >= disk.total * _SHARE_KEPT_FREE:
                    break
                with suppress(BlockingIOError):
                    locks.enter_context(self._lock(f"{home.name}.use", _SOLE_USE_IF_UNUSED))
                    victims.append(home)
                    over_cap -= _reserved_bytes(home)
                    over_disk -= _written_bytes(home)
            if over_cap > 0 or over_disk > 0:
                cause = (
                    f"the model cache is capped at {format_bytes(self._max_bytes or 0)} and has"
                    " too little that is unused. Raise the cap"
                    if over_cap > 0
                    else f"the disk under {entry.hub_cache} has {format_bytes(disk.free)} free."
                    " Make room"
                )
                raise FatalError(
                    FailureReason.CACHE_FULL,
                    f"{entry.repository} needs {format_bytes(needed)}, but {cause},"
                    " or choose a smaller model.",
                )
            for home in victims:
                logger.info("Evicting %s from the model cache.", home.name)
                shutil.rmtree(home)
            _write_atomically(entry.manifest, json.dumps(sizes))

    @contextmanager
    def spare_room(self, path: Path, size: int) -> Iterator[bool]:
        """Reserves room for a file in a `home_of`, if there is some without evicting a model.

        Raises `BlockingIOError` while another replica is writing that file.
        """
        manifest, sizes = path.with_suffix(".json"), {path.name: size}
        with self._lock(f"{path.parent.name}.{path.stem}", _SOLE_USE_IF_UNUSED):
            with self._lock("room", fcntl.LOCK_EX):
                disk = shutil.disk_usage(path.parent)
                is_free = disk.free - size >= disk.total * _SHARE_KEPT_FREE
                if has_room := is_free and self._bytes_over_cap(manifest, sizes) <= 0:
                    _write_atomically(manifest, json.dumps(sizes))
            try:
                yield has_room
            finally:
                if not path.exists():
                    manifest.unlink(missing_ok=True)

    def _bytes_over_cap(self, manifest: Path, sizes: dict[str, int]) -> int:
        """If that manifest were to list these files."""
        if self._max_bytes is None:
            return 0
        home = manifest.parent
        others = sum(_reserved_bytes(each) for each in home.parent.iterdir() if each != home)
        return others + sum((_reserved(home, but=manifest) | sizes).values()) - self._max_bytes

    def last_commit(self, repository: str, revision: str, *, is_copy: bool = False) -> str | None:
        with suppress(FileNotFoundError):
            return self._ref(repository, revision, is_copy).read_text().strip()
        return None

    def remember_commit(
        self, repository: str, revision: str, commit: str, *, is_copy: bool = False
    ) -> None:
        if self.last_commit(repository, revision, is_copy=is_copy) != commit:
            _write_atomically(self._ref(repository, revision, is_copy), commit)

    def _ref(self, repository: str, revision: str, is_copy: bool) -> Path:
        base = (None if is_copy else self._user_hub_cache) or self.root / "revisions"
        return base / _folder_name(repository) / "refs" / quote(revision, safe="")

    def _lock(self, name: str, operation: int) -> IO[bytes]:
        """Closing the file unlocks it. Lock files are never removed, which would be a race."""
        path = self.root / "locks" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
        try:
            fcntl.flock(file, operation)
        except OSError:
            file.close()
            raise
        return file


def _folder_name(repository: str) -> str:
    return f"models--{repository.replace('/', '--')}"


def _read_manifest(path: Path) -> dict[str, int]:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _reserved(home: Path, but: Path | None = None) -> dict[str, int]:
    manifests = (_read_manifest(path) for path in home.glob("*.json") if path != but)
    return {name: size for each in manifests for name, size in each.items()}


def _reserved_bytes(home: Path) -> int:
    return sum(_reserved(home).values())


def _written_bytes(home: Path) -> int:
    """Less than it reserved, if its download was given up."""
    return sum(path.lstat().st_size for path in home.rglob("*") if not path.is_dir())


def _last_used(home: Path) -> float:
    with suppress(FileNotFoundError):
        return home.stat().st_mtime
    return 0


def _mark_used(home: Path) -> None:
    now = time.time()  # The kernel's own stamps move in ticks, and would tie.
    with suppress(OSError):
        os.utime(home, (now, now))


def _write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}")
    draft.write_text(text)
    draft.replace(path)
