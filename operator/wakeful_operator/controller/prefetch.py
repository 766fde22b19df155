"""Observes and writes the DaemonSets that prefetch. One that is refused fails no endpoint."""

import time
from typing import NamedTuple

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import PREFETCH_LABEL, EndpointKey, Key
from wakeful_operator.controller.cache import ObjectCache
from wakeful_operator.controller.workqueue import WorkQueue
from wakeful_operator.controller.writer import ChangeWriter
from wakeful_operator.kube.changes import Change
from wakeful_operator.kube.cluster import DAEMON_SETS, WriteRejected
from wakeful_operator.prefetch.plan import ObservedPrefetch

_RETRY_S = 60


class _Rejection(NamedTuple):
    changes: list[Change]
    message: str
    retry_at: float


def is_prefetching(pod: Manifest) -> bool:
    return PREFETCH_LABEL in pod["metadata"]["labels"]


class PrefetchReconciler:
    def __init__(self, cache: ObjectCache, writer: ChangeWriter, queue: WorkQueue) -> None:
        self._cache, self._writer, self._queue = cache, writer, queue
        self._rejections: dict[Key, _Rejection] = {}

    def observe(self, key: EndpointKey) -> ObservedPrefetch:
        rejection = self._rejections.get(key)
        return ObservedPrefetch(
            daemon_sets=self._cache.find(key, DAEMON_SETS.name),
            pods=list(filter(is_prefetching, self._cache.find(key, "Pod"))),
            rejection=rejection.message if rejection else None,
        )

    async def apply(self, key: EndpointKey, changes: list[Change]) -> None:
        last, now = self._rejections.get(key), time.time()
        if last and last.changes == changes and now < last.retry_at:
            return
        try:
            await self._writer.apply(key, changes)
            self.forget(key)
        except WriteRejected as error:
            self._rejections[key] = _Rejection(changes, str(error), now + _RETRY_S)
        if self._rejections.get(key) != last:
            self._queue.add(key)

    def retry_at(self, key: Key) -> float | None:
        return self._rejections[key].retry_at if key in self._rejections else None

    def forget(self, key: Key) -> None:
        self._rejections.pop(key, None)
