"""The on-disk model cache, shared by replicas that do not otherwise know of each other.

An entry holds one commit of one model. A file is moved into place only once it is whole, so an
entry is complete when all the files in its manifest exist. The manifest is written first, and so
also reserves the space. Replicas that need different files of one commit have a manifest each.
They coordinate through `flock`, which the kernel releases however a process ends.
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

# Below this the kubelet evicts pods, and it cannot reclaim the space from a hostPath itself.
_MIN_FREE_FRACTION = 0.15
_EXCLUSIVE_NO_WAIT = fcntl.LOCK_EX | fcntl.LOCK_NB


@dataclass(frozen=True, slots=True)
class CacheEntry:
    directory: Path
    """Holds the manifests. Removing it evicts the entry."""
    hub_cache: Path
    """The `cache_dir` for the Hub client: `directory`, or the user's own Hugging Face cache."""
    repository: str
    commit: str
    manifest: Path
    is_remote: bool = False
    """Whether it is from S3 or MLflow, and so does not follow the Hub client's layout."""

    @property
    def folder(self) -> Path:
        if self.is_remote:
            return self.directory / "files"
        return self.hub_cache / _folder_name(self.repository) / "snapshots" / self.commit

    @property
    def temp_dir(self) -> Path:
        """Holds files while they are being downloaded."""
        base = self.directory if self.is_remote else self.hub_cache / _folder_name(self.repository)
        return base / "blobs"

    @property
    def is_complete(self) -> bool:
        names = _read_manifest(self.manifest)
        return bool(names) and all((self.folder / name).exists() for name in names)

    @property
    def is_foreign(self) -> bool:
        """Whether any files that it has were put in the user's cache by another program."""
        return not _read_manifest(self.manifest)

    def stored_bytes(self, sizes: dict[str, int]) -> int:
        return sum(size for name, size in sizes.items() if (self.folder / name).exists())

    def partial_bytes(self, *, since: float = 0) -> int:
        """Returns the size of the unfinished files that were modified after `since`."""
        total = 0
        for path in self.partial_files():
            with suppress(FileNotFoundError):
                status = path.stat()
                total += status.st_size if status.st_mtime >= since else 0
        return total

    def partial_files(self) -> list[Path]:
        return list(self.temp_dir.glob("*.incomplete"))


class ModelCache:
    def __init__(
        self, root: Path, *, max_bytes: int | None = None, user_hub_cache: Path | None = None
    ) -> None:
        """Hub models go to `user_hub_cache` if it is given, and are then never evicted."""
        self.root = root
        self._max_bytes = max_bytes
        self._user_hub_cache = user_hub_cache
        self._held_locks = ExitStack()
        self._entry_dirs: dict[Path, Path] = {}
        """The entry directory of each model in use, by the model's folder."""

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

    def acquire(self, repository: str, commit: str, format_name: str) -> CacheEntry:
        """Returns the entry, which may be empty, and protects it from eviction until `close`."""
        directory = self._pin_directory(f"{_folder_name(repository)}@{commit}")
        hub_cache, manifest = self._user_hub_cache or directory, directory / f"{format_name}.json"
        entry = CacheEntry(directory, hub_cache, repository, commit, manifest)
        self._entry_dirs[entry.folder] = directory
        return entry

    def acquire_remote(self, model: str, label: str, commit: str) -> CacheEntry:
        """Like `acquire`, for a model from S3 or MLflow. It stays out of the user's Hub cache."""
        directory = self._pin_directory(f"{label}@{quote(commit, safe='')}")
        manifest = directory / "manifest.json"
        entry = CacheEntry(directory, directory, model, commit, manifest, is_remote=True)
        self._entry_dirs[entry.folder] = directory
        return entry

    def entry_dir_of(self, folder: Path) -> Path:
        """Returns where a model's artifacts go. A local folder gets an entry just for them."""
        for known, directory in self._entry_dirs.items():
            if folder.is_relative_to(known):
                return directory
        digest = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()
        return self._pin_directory(f"folder@{digest[:32]}")

    def recent_folders(self) -> list[Path]:
        """Returns the cached models, most recently used first. They may be evicted at any time."""
        folders = []
        for directory in sorted(self.root.glob("models/*"), key=_last_used, reverse=True):
            name, _, commit = directory.name.rpartition("@")
            snapshot = (self._user_hub_cache or directory) / name / "snapshots" / commit
            folders.append(snapshot if snapshot.is_dir() else directory / "files")
        return folders

    def _pin_directory(self, name: str) -> Path:
        directory = self.root / "models" / name
        self._held_locks.enter_context(self._lock(f"{directory.name}.use", fcntl.LOCK_SH))
        directory.mkdir(parents=True, exist_ok=True)
        _mark_used(directory)
        self._held_locks.callback(_mark_used, directory)
        return directory

    def close(self) -> None:
        self._held_locks.close()

    @contextmanager
    def write_lock(self, entry: CacheEntry) -> Iterator[None]:
        """Waits for any other replica that is downloading the entry."""
        with self._lock(f"{entry.directory.name}.write", fcntl.LOCK_EX):
            if entry.hub_cache == entry.directory:
                for abandoned in entry.partial_files():
                    abandoned.unlink()
            yield

    def reserve(self, entry: CacheEntry, sizes: dict[str, int]) -> None:
        """Evicts the least recently used entries to fit these files, or none if that would fail."""
        with self._lock("room", fcntl.LOCK_EX), ExitStack() as locks:
            needed = sum(sizes.values())
            others = [each for each in entry.directory.parent.iterdir() if each != entry.directory]
            over_cap = self._bytes_over_cap(entry.manifest, sizes)
            entry.hub_cache.mkdir(parents=True, exist_ok=True)
            disk = shutil.disk_usage(entry.hub_cache)
            over_disk = needed - entry.stored_bytes(sizes) - entry.partial_bytes() - disk.free
            victims = []
            for directory in [] if self._user_hub_cache else sorted(others, key=os.path.getmtime):
                if over_cap <= 0 and -over_disk >= disk.total * _MIN_FREE_FRACTION:
                    break
                with suppress(BlockingIOError):
                    locks.enter_context(self._lock(f"{directory.name}.use", _EXCLUSIVE_NO_WAIT))
                    victims.append(directory)
                    over_cap -= _reserved_bytes(directory)
                    over_disk -= _written_bytes(directory)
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
            for directory in victims:
                logger.info("Evicting %s from the model cache.", directory.name)
                shutil.rmtree(directory)
            _write_atomically(entry.manifest, json.dumps(sizes))

    @contextmanager
    def reserve_artifact(self, path: Path, size: int) -> Iterator[bool]:
        """Reserves space for an artifact, and yields False if that would need an eviction.

        Raises `BlockingIOError` while another replica is writing that file.
        """
        manifest, sizes = path.with_suffix(".json"), {path.name: size}
        with self._lock(f"{path.parent.name}.{path.stem}", _EXCLUSIVE_NO_WAIT):
            with self._lock("room", fcntl.LOCK_EX):
                disk = shutil.disk_usage(path.parent)
                is_free = disk.free - size >= disk.total * _MIN_FREE_FRACTION
                if has_room := is_free and self._bytes_over_cap(manifest, sizes) <= 0:
                    _write_atomically(manifest, json.dumps(sizes))
            try:
                yield has_room
            finally:
                if not path.exists():
                    manifest.unlink(missing_ok=True)

    def _bytes_over_cap(self, manifest: Path, sizes: dict[str, int]) -> int:
        """Returns how far the cache would exceed its cap if `manifest` listed these files."""
        if self._max_bytes is None:
            return 0
        own = manifest.parent
        others = sum(_reserved_bytes(each) for each in own.parent.iterdir() if each != own)
        files = _reserved_files(own, excluding=manifest) | sizes
        return others + sum(files.values()) - self._max_bytes

    def last_commit(self, repository: str, revision: str, *, is_remote: bool = False) -> str | None:
        with suppress(FileNotFoundError):
            return self._ref_path(repository, revision, is_remote).read_text().strip()
        return None

    def remember_commit(
        self, repository: str, revision: str, commit: str, *, is_remote: bool = False
    ) -> None:
        if self.last_commit(repository, revision, is_remote=is_remote) != commit:
            _write_atomically(self._ref_path(repository, revision, is_remote), commit)

    def _ref_path(self, repository: str, revision: str, is_remote: bool) -> Path:
        base = (None if is_remote else self._user_hub_cache) or self.root / "revisions"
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


def _reserved_files(directory: Path, excluding: Path | None = None) -> dict[str, int]:
    manifests = (_read_manifest(path) for path in directory.glob("*.json") if path != excluding)
    return {name: size for each in manifests for name, size in each.items()}


def _reserved_bytes(directory: Path) -> int:
    return sum(_reserved_files(directory).values())


def _written_bytes(directory: Path) -> int:
    """This is less than the entry reserved if its download was abandoned."""
    return sum(path.lstat().st_size for path in directory.rglob("*") if not path.is_dir())


def _last_used(directory: Path) -> float:
    with suppress(FileNotFoundError):
        return directory.stat().st_mtime
    return 0


def _mark_used(directory: Path) -> None:
    now = time.time()  # The kernel's own timestamps are coarse, and would tie.
    with suppress(OSError):
        os.utime(directory, (now, now))


def _write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid4().hex}")
    temporary.write_text(text)
    temporary.replace(path)
