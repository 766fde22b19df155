"""Removes prefix caches that have expired, or whose endpoint is gone or no longer wants one."""

import logging
from contextlib import suppress
from pathlib import Path

from wakeful_api.contract.prefix_caches import PrefixCacheOwners
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.prefix_cache import (
    ENTRY_PREFIX,
    PrefixCacheFolder,
    prefix_caches_in,
)

logger = logging.getLogger(__name__)


def sweep(root: Path, owners: PrefixCacheOwners | None = None, namespace: str = "") -> bool:
    """Sweeps one namespace's model cache. Without `owners` it only removes what has expired.

    Returns False if a prefix cache that should go is still held by a replica.
    """
    is_done = True
    for folder in prefix_caches_in(root):
        try:
            with suppress(FileNotFoundError):  # Another process has just removed it.
                is_done &= _sweep_entry(folder, owners, namespace)
        except OSError as error:
            logger.warning("Cannot sweep the prefix cache in %s: %s", folder.directory, error)
    return is_done


def sweep_node(root: Path, owners_file: Path) -> None:
    """`root` has a model cache for each namespace."""
    owners = None
    with suppress(FileNotFoundError):  # The operator has not written it yet.
        try:
            owners = PrefixCacheOwners.model_validate_json(owners_file.read_bytes())
        except ValueError as error:
            logger.warning("Ignoring %s: %s", owners_file, error)
    for cache in root.iterdir():
        if not cache.is_symlink():
            sweep(cache, owners, cache.name)


def remove(root: Path, owner: str) -> bool:
    """Returns False if a replica still holds that prefix cache."""
    directory = root / "models" / f"{ENTRY_PREFIX}{owner}"
    if directory.exists():
        ModelCache(root).evict(directory)
    return not directory.exists()


def _sweep_entry(
    folder: PrefixCacheFolder, owners: PrefixCacheOwners | None, namespace: str
) -> bool:
    root, owner = folder.directory.parent.parent, folder.directory.name.removeprefix(ENTRY_PREFIX)
    if owners and (not owners.namespaces or namespace in owners.namespaces):
        if (ttl_s := owners.ttl_s.get(namespace, {}).get(owner)) is not None:
            folder.ttl_s = ttl_s
        elif folder.created_at < owners.listed_at:
            return remove(root, owner)
    if not folder.sweep():
        remove(root, owner)
    return True
