"""Makes a plan's writes, and puts each response in the cache so that it is never older than those.

An admission webhook may rewrite what it is given, and a backup tool may come to own fields of a
workload. Such an object always looks drifted, so a write that would change nothing is not repeated.
"""

import logging

from wakeful_api.resource.base import KubeModel, Manifest
from wakeful_api.resource.names import Key
from wakeful_operator.controller.cache import ObjectCache
from wakeful_operator.kube.changes import Apply, Change, Overwrite
from wakeful_operator.kube.cluster import Cluster
from wakeful_operator.kube.events import KubeEvent

logger = logging.getLogger(__name__)


class ChangeWriter:
    def __init__(self, cluster: Cluster, cache: ObjectCache) -> None:
        self._cluster = cluster
        self._cache = cache
        # For each owner and kind: the last write of a whole object, and the content that it gave.
        self._last_writes: dict[Key, dict[str, tuple[Change, Manifest]]] = {}

    async def apply(self, key: Key, changes: list[Change]) -> None:
        for change in changes:
            if self._is_repeat(key, change):
                continue
            changed = await self._cluster.apply(change)
            if changed is None:
                self._cache.drop(change.manifest)
                continue
            if isinstance(change, Apply | Overwrite):
                self._last_writes.setdefault(key, {})[changed["kind"]] = change, _content(changed)
            self._cache.put(changed)

    async def write_status(self, resource: Manifest, before: KubeModel, after: KubeModel) -> None:
        if after == before:
            return
        if written := await self._cluster.write_status(resource, after.to_manifest()):
            self._cache.put(written)

    async def record_events(self, key: Key, resource: Manifest, events: list[KubeEvent]) -> None:
        for event in events:
            logger.info("%s: %s: %s", key, event.reason, event.message)
            await self._cluster.record_event(resource, event)

    def forget(self, key: Key) -> None:
        self._last_writes.pop(key, None)

    def _is_repeat(self, key: Key, change: Change) -> bool:
        kind = change.manifest["kind"]
        last = self._last_writes.get(key, {}).get(kind)
        return any(last == (change, _content(each)) for each in self._cache.find(key, kind))


def _content(manifest: Manifest) -> Manifest:
    """The parts of an object that Kubernetes' own controllers do not change."""
    metadata = {n: manifest["metadata"].get(n) for n in ("uid", "labels", "ownerReferences")}
    return {**metadata, "spec": manifest.get("spec"), "data": manifest.get("data")}
