"""Makes a plan's changes, and keeps the store as fresh as the last write.

An admission webhook may rewrite what it is given, and a backup tool may come to own fields of a
Deployment. Such an object never looks right, so a write that would change nothing is not repeated.
"""

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import Key
from wakeful_operator.controller.cache import ObjectCache
from wakeful_operator.kube.changes import Apply, Change, Overwrite
from wakeful_operator.kube.cluster import Cluster


class ChangeWriter:
    def __init__(self, cluster: Cluster, cache: ObjectCache) -> None:
        self._cluster = cluster
        self._store = cache
        # For each endpoint and kind: the last whole object written, and what became of it.
        self._outcomes: dict[Key, dict[str, tuple[Change, Manifest]]] = {}

    async def apply(self, key: Key, changes: list[Change]) -> None:
        for change in changes:
            if self._is_repeat(key, change):
                continue
            changed = await self._cluster.apply(change)
            if changed is None:
                self._store.drop(change.manifest)
                continue
            if isinstance(change, Apply | Overwrite):
                self._outcomes.setdefault(key, {})[changed["kind"]] = change, _substance(changed)
            self._store.put(changed)

    def forget(self, key: Key) -> None:
        self._outcomes.pop(key, None)

    def _is_repeat(self, key: Key, change: Change) -> bool:
        kind = change.manifest["kind"]
        last = self._outcomes.get(key, {}).get(kind)
        return any(last == (change, _substance(each)) for each in self._store.find(key, kind))


def _substance(manifest: Manifest) -> Manifest:
    """What Kubernetes' own controllers leave alone."""
    metadata = {
        name: manifest["metadata"].get(name) for name in ("uid", "labels", "ownerReferences")
    }
    return {**metadata, "spec": manifest.get("spec"), "data": manifest.get("data")}
