"""Applies the manifests, and applies them again whenever they are edited."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import KIND, POOL_KIND, EndpointKey, PoolKey
from wakeful_cli.errors import UserError
from wakeful_cli.local.adaptation import adapt, spec_warnings
from wakeful_cli.local.cluster import LocalCluster
from wakeful_cli.local.standby import PoolAssigner
from wakeful_cli.local.state import StateDir
from wakeful_cli.manifests.loader import LoadedManifests, load_manifests
from wakeful_cli.manifests.sources import ManifestFile, ManifestReader
from wakeful_operator.settings import Installation, ModelCache

LOCAL_INSTALLATION = Installation(model_cache=ModelCache(type="none", is_users_own=True))
_POLL_S = 0.25
_NOT_APPLIED = "This edit was not applied. The endpoints run as they were."


@dataclass(frozen=True)
class DesiredState:
    endpoints: dict[EndpointKey, Manifest]
    notes: dict[object, str]
    """Warnings, keyed by their subject so that one is not repeated when only its line moves."""
    files: set[str]
    """The names of the files that define the endpoints and pools."""
    pools: dict[PoolKey, Manifest]

    @classmethod
    def of(cls, loaded: LoadedManifests, standby_count: int = 1) -> "DesiredState":
        """Raises `UserError`."""
        notes: dict[object, str] = {note.rpartition(": skipped")[2]: note for note in loaded.notes}
        for key, entry in loaded.endpoints.items():
            for warning in spec_warnings(entry.resource.spec):
                notes[key, warning] = entry.document.locate(warning)
        assigner = PoolAssigner(loaded.pools, standby_count, LOCAL_INSTALLATION)
        notes |= assigner.warnings(loaded.endpoints.values())
        endpoints = {key: assigner.assign(adapt(entry)) for key, entry in loaded.endpoints.items()}
        files = {entry.document.source.name for entry in loaded.endpoints.values()}
        files |= {entry.document.source.name for entry in loaded.pools.values()}
        return cls(endpoints, notes, files, assigner.pools())


class Applier:
    def __init__(
        self, cluster: LocalCluster, state: StateDir, say: Callable[[str], None], standby_count: int
    ) -> None:
        self._standby_count = standby_count
        self._cluster = cluster
        self._state = state
        self._say = say
        self._applied = DesiredState({}, {}, set(), {})
        self._mistake: str | None = None

    def notice(self, *, is_for_owner: bool) -> str | None:
        """Tells of a rejected edit. Its cause may quote any manifest, so not everyone gets it."""
        if self._mistake is None:
            return None
        cause = self._mistake if is_for_owner else "The manifests have a mistake: see the terminal."
        return f"{cause}\n{_NOT_APPLIED}"

    def apply(self, desired: DesiredState) -> None:
        for subject, note in desired.notes.items():
            if subject not in self._applied.notes:
                self._say(note)
        # Endpoints that never came from a manifest belong to the management API, and stay.
        removed, self._applied = self._applied.endpoints.keys() - desired.endpoints.keys(), desired
        for manifest in self._cluster.find(KIND):
            if EndpointKey.of_endpoint(manifest) in removed:
                self._cluster.delete(manifest)
        for key, manifest in desired.endpoints.items():
            is_new = self._cluster.get(KIND, *key) is None
            status = {"status": self._state.status(key)} if is_new else {}
            self._cluster.save(manifest | status)
        for manifest in self._cluster.find(POOL_KIND):
            if PoolKey.of_pool(manifest) not in desired.pools:
                self._cluster.delete(manifest)
        for manifest in desired.pools.values():
            self._cluster.save(manifest)

    async def watch(self, reader: ManifestReader, applied: list[ManifestFile]) -> None:
        """Polls the files' contents, so it does not matter how an editor saves.

        A change counts once two polls in a row agree: one alone may catch a file half written.
        """
        handled: list[ManifestFile] | str = applied
        previous = handled
        while True:
            await asyncio.sleep(_POLL_S)
            try:
                current: list[ManifestFile] | str = await asyncio.to_thread(reader.read)
            except UserError as error:
                current = str(error)
            if current == previous and current != handled:
                handled = current
                await self._apply_edit(current)
            previous = current

    async def _apply_edit(self, files: list[ManifestFile] | str) -> None:
        """`files` is an error message if they could not be read."""
        try:
            if isinstance(files, str):
                raise UserError(files)
            # A shell's redirection empties a file long before the command writes to it.
            if emptied := self._applied.files & {file.name for file in files if not file.content}:
                names = ", ".join(emptied)
                raise UserError(f"{names}: empty. To remove its endpoints, leave a comment.")
            loaded = await asyncio.to_thread(load_manifests, files)
            desired = await asyncio.to_thread(DesiredState.of, loaded, self._standby_count)
        except UserError as error:
            self._mistake = str(error)
            self._say(f"{error}\n{_NOT_APPLIED}")
            return
        if self._mistake is not None:
            self._mistake = None
            self._say("The manifests are valid again.")
        self.apply(desired)
