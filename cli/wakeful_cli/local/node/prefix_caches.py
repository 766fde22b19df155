"""Lets a prefix cache outlive `wakeful up`, and removes it with its endpoint or its setting.

A prefix cache belongs to an endpoint's UID. So the state folder keeps the UID of each endpoint that
has one, and the next run gives the endpoint that UID again.
"""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import KIND, EndpointKey
from wakeful_cli.local.state import replace_file
from wakeful_runtime.model_store import prefix_sweeper
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.prefix_cache import SWEEP_INTERVAL_S

_UID_FILE = "uid"
_POLL_S = 1.0


class LocalPrefixCaches:
    """Watches endpoints."""

    def __init__(self, state_root: Path, warn: Callable[[str], None]) -> None:
        self._state_root, self._warn = state_root, warn
        own = os.environ.get("WAKEFUL_CACHE_DIR")
        self._cache_root = Path(own) if own else ModelCache.of_user().root
        self._kept: dict[EndpointKey, str] = {}
        self._retired: set[str] = set()
        for path in state_root.glob(f"*/*/{_UID_FILE}"):
            with suppress(OSError, ValueError):
                self._kept[EndpointKey(*path.parts[-3:-1])] = str(UUID(path.read_text().strip()))

    def uid_of(self, manifest: Manifest) -> str | None:
        is_endpoint = manifest["kind"] == KIND
        return self._kept.get(EndpointKey.of_endpoint(manifest)) if is_endpoint else None

    def put(self, manifest: Manifest) -> None:
        key, uid = EndpointKey.of_endpoint(manifest), manifest["metadata"]["uid"]
        if not (manifest["spec"].get("prefixCache") or {}).get("persist"):
            self._retire(key)
        elif self._kept.get(key) != uid:
            self._kept[key] = uid
            self._retired.discard(uid)
            try:
                replace_file(self._uid_file(key), uid)
            except OSError as error:
                self._warn(f"The next run will not find the prefix cache of {key}: {error}.")

    def drop(self, manifest: Manifest) -> None:
        self._retire(EndpointKey.of_endpoint(manifest))

    async def run(self, endpoints: list[Manifest]) -> None:
        """`endpoints` are those of the start. Any other was removed while nothing ran."""
        for key in self._kept.keys() - set(map(EndpointKey.of_endpoint, endpoints)):
            self._retire(key)
        swept_at = -SWEEP_INTERVAL_S
        while True:
            await asyncio.sleep(_POLL_S)
            if self._retired:
                await asyncio.to_thread(self.remove_retired)
            if time.monotonic() - swept_at >= SWEEP_INTERVAL_S:
                await asyncio.to_thread(prefix_sweeper.sweep, self._cache_root)
                swept_at = time.monotonic()

    def remove_retired(self) -> None:
        """One that a draining replica still holds is left for the next call."""
        for uid in list(self._retired):
            try:
                if not prefix_sweeper.remove(self._cache_root, uid):
                    continue
            except OSError as error:
                self._warn(f"Cannot remove a prefix cache from {self._cache_root}: {error}.")
            self._retired.discard(uid)

    def _retire(self, key: EndpointKey) -> None:
        if uid := self._kept.pop(key, None):
            self._retired.add(uid)
            with suppress(OSError):
                self._uid_file(key).unlink()

    def _uid_file(self, key: EndpointKey) -> Path:
        return self._state_root.joinpath(*key, _UID_FILE)
