"""Frees a node's disk of unused models, whichever namespace they belong to.

A pod mounts only its namespace's folder, so it can evict nothing else, and no pod ever mounts that
of a deleted namespace. The evictor sees them all, and needs no access to the API server.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from wakeful_runtime.model_store.cache import WANTED, ModelCache, last_used, written_bytes
from wakeful_runtime.model_store.prefix_cache import prefix_caches_in, shrink_largest


def evict_for_room(root: Path, min_free_fraction: float) -> None:
    """Restores the disk's margin, and answers the pods that have asked for more than that."""
    caches = [each for each in root.iterdir() if _is_folder(each) and _is_folder(each / "models")]
    requests = [path for cache in caches for path in _requests(cache)]
    disk = shutil.disk_usage(root)
    wanted = disk.total * min_free_fraction
    if requests or disk.free < wanted:
        entries = (entry for cache in caches for entry in (cache / "models").iterdir())
        unused = sorted(filter(_is_unused, entries), key=last_used)
        found = (folder for cache in caches for folder in prefix_caches_in(cache))
        prefixes = [each for each in found if each.directory not in unused]
        if requests:
            # Nothing is evicted for a model that would not fit even then.
            possible = disk.free + sum(map(written_bytes, unused))
            possible += sum(written_bytes(each.files) for each in prefixes)
            wanted = max([wanted, *(n for each in requests if (n := int(each.name)) <= possible)])
        for entry in unused:
            if shutil.disk_usage(root).free >= wanted:
                break
            _cache_of(entry).evict(entry)
        shrink_largest(prefixes, wanted - shutil.disk_usage(root).free)
    for request in requests:
        request.unlink(missing_ok=True)


def _requests(cache: Path) -> list[Path]:
    if not _is_folder(cache / WANTED):
        return []
    return [each for each in (cache / WANTED).iterdir() if each.name.isdecimal()]


def _is_unused(entry: Path) -> bool:
    with suppress(OSError):
        return _is_folder(entry) and not _cache_of(entry).is_in_use(entry)
    return False


def _cache_of(entry: Path) -> ModelCache:
    return ModelCache(entry.parent.parent)


def _is_folder(path: Path) -> bool:
    """A link could lead into another namespace's folder, whose locks are not the ones checked."""
    return path.is_dir() and not path.is_symlink()
