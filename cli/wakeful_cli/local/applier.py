"""Applies the manifests, and applies them again whenever they are edited."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import KIND, POOL_KIND, EndpointKey, PoolKey
from wakeful_cli.errors import UserError
from wakeful_cli.local.adaptation import adapt, caveats
from wakeful_cli.local.cluster import LocalCluster
from wakeful_cli.local.standby import PoolAssigner
from wakeful_cli.local.state import StateDir
from wakeful_cli.manifests.loader import LoadedManifests, load_manifests
from wakeful_cli.manifests.sources import ManifestFile, ManifestReader
from wakeful_operator.settings import Installation, ModelCache

LOCAL_INSTALLATION = Installation(model_cache=ModelCache(type="none"))
_POLL_S = 0.25


@dataclass(frozen=True)
class DesiredState:
    endpoints: dict[EndpointKey, Manifest]
    notes: dict[object, str]
    """Keyed by subject, so that a note is not repeated when only its line has moved."""
    files: set[str]
    """Those that the endpoints and pools came from."""
    pools: dict[PoolKey, Manifest]

    @classmethod
    def of(cls, loaded: LoadedManifests, standby_count: int = 1) -> "DesiredState":
        """Raises `UserError`."""
        notes: dict[object, str] = {note.rpartition(": skipped")[2]: note for note in loaded.notes}
        for key, entry in loaded.entries.items():
            for caveat in caveats(entry.endpoint.spec):
                notes[key, caveat] = entry.document.locate(caveat)
        standbys = PoolAssigner(loaded.pools, standby_count, LOCAL_INSTALLATION)
        notes |= standbys.caveats(loaded.entries.values())
        endpoints = {key: standbys.place(adapt(entry)) for key, entry in loaded.entries.items()}
        documents = [e.document for e in loaded.entries.values()]
        documents += (e.document for e in loaded.pools.values())
        return cls(endpoints, notes, {each.source.name for each in documents}, standbys.pools())


class Applier:
    def __init__(
        self, cluster: LocalCluster, state: StateDir, say: Callable[[str], None], standby_count: int
    ) -> None:
        self._standby_count = standby_count
        self._cluster = cluster
        self._state = state
        self._say = say
        self._applied = DesiredState({}, {}, set(), {})

    def apply(self, desired: DesiredState) -> None:
        for subject, note in desired.notes.items():
            if subject not in self._applied.notes:
                self._say(note)
        # Other endpoints are the management API's.
        removed, self._applied = self._applied.endpoints.keys() - desired.endpoints.keys(), desired
        for manifest in self._cluster.find(KIND):
            if EndpointKey.of_endpoint(manifest) in removed:
                self._cluster.delete(manifest)
        for key, manifest in desired.endpoints.items():
            is_new = self._cluster.get(KIND, *key) is None
            status = {"status": {"pins": self._state.pins(key)}} if is_new else {}
            self._cluster.save(manifest | status)
        for manifest in self._cluster.find(POOL_KIND):
            if PoolKey.of_pool(manifest) not in desired.pools:
                self._cluster.delete(manifest)
        for manifest in desired.pools.values():
            self._cluster.save(manifest)

    async def follow(self, sources: ManifestReader, applied: list[ManifestFile]) -> None:
        """Compares contents, so it does not matter how an editor saves.

        A change counts once two looks in a row agree: one alone may catch a file half written.
        """
        handled: list[ManifestFile] | str = applied
        previous = handled
        was_broken = False
        while True:
            await asyncio.sleep(_POLL_S)
            seen = await asyncio.to_thread(_look, sources)
            if seen == previous and seen != handled:
                handled = seen
                was_broken = not await self._try(seen, was_broken)
            previous = seen

    async def _try(self, seen: list[ManifestFile] | str, was_broken: bool) -> bool:
        try:
            loaded = await asyncio.to_thread(_understand, seen, self._applied.files)
            desired = await asyncio.to_thread(DesiredState.of, loaded, self._standby_count)
        except UserError as error:
            self._say(f"{error}\nThis edit was not applied. The endpoints run as they were.")
            return False
        if was_broken:
            self._say("The manifests are valid again.")
        self.apply(desired)
        return True


def _look(sources: ManifestReader) -> list[ManifestFile] | str:
    """The files, or why they cannot be read."""
    try:
        return sources.read()
    except UserError as error:
        return str(error)


def _understand(seen: list[ManifestFile] | str, files_in_use: set[str]) -> LoadedManifests:
    if isinstance(seen, str):
        raise UserError(seen)
    # A redirection empties its file long before the command writes to it.
    if emptied := files_in_use & {source.name for source in seen if not source.content}:
        raise UserError(f"{', '.join(emptied)}: empty. To remove its endpoints, leave a comment.")
    return load_manifests(seen)
