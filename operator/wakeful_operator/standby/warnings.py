"""Reads the Events of a standby that does not start. A failed volume mount shows only there."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import PoolKey
from wakeful_operator.standby.pod import StandbyPod

_INTERVAL_S = 5


class _Lookup(NamedTuple):
    uid: str
    at: float
    warning: str | None = None


class StandbyWarnings:
    """Looks up only one standby of each pool, as the others are likely to have the same fault."""

    def __init__(
        self,
        last_warning: Callable[[Manifest], Awaitable[str | None]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._last_warning = last_warning
        self._clock = clock
        self._lookups: dict[PoolKey, _Lookup] = {}

    async def refresh(self, key: PoolKey, standbys: list[StandbyPod]) -> None:
        stuck = (each for each in standbys if each.is_live and each.pod.node and not each.pod.url)
        oldest = min(stuck, key=lambda each: (each.created, each.pod.uid), default=None)
        last, now = self._lookups.get(key), self._clock()
        if oldest is None:
            self._lookups.pop(key, None)
        elif last is None or last.uid != oldest.pod.uid:
            self._lookups[key] = _Lookup(oldest.pod.uid, now)
        elif now - last.at >= _INTERVAL_S:
            self._lookups[key] = _Lookup(last.uid, now, await self._last_warning(oldest.manifest))

    def with_warning(self, key: PoolKey, standby: StandbyPod) -> StandbyPod:
        last = self._lookups.get(key)
        return (
            replace(standby, warning=last.warning)
            if last and last.uid == standby.pod.uid
            else standby
        )
