"""Why a standby does not start. A volume that cannot be mounted shows only in its Events."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import PoolKey
from wakeful_operator.standby.pod import StandbyPod

_INTERVAL_S = 5


class _Finding(NamedTuple):
    uid: str
    at: float
    warning: str | None = None


class StandbyWarnings:
    """Asks about one standby of each pool, as the others are likely to fare alike."""

    def __init__(
        self,
        last_warning: Callable[[Manifest], Awaitable[str | None]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._last_warning = last_warning
        self._clock = clock
        self._findings: dict[PoolKey | None, _Finding] = {}

    async def refresh(self, key: PoolKey, standbys: list[StandbyPod]) -> None:
        stuck = (each for each in standbys if each.is_live and each.pod.node and not each.pod.url)
        first = min(stuck, key=lambda each: (each.created, each.pod.uid), default=None)
        known, now = self._findings.get(key), self._clock()
        if first is None:
            self._findings.pop(key, None)
        elif known is None or known.uid != first.pod.uid:
            self._findings[key] = _Finding(first.pod.uid, now)
        elif now - known.at >= _INTERVAL_S:
            self._findings[key] = _Finding(known.uid, now, await self._last_warning(first.manifest))

    def added_to(self, standby: StandbyPod) -> StandbyPod:
        known = self._findings.get(standby.pool)
        is_about_it = known and known.uid == standby.pod.uid
        return replace(standby, warning=known.warning) if known and is_about_it else standby
