"""Standbys that are spoken for: from the decision to claim one until its wake is over.

No other endpoint is offered one, and its pool neither removes nor replaces it. Losing this costs
an early refill and nothing more: it is the guard on the patch that makes a claim exclusive.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from wakeful_api.resource.names import EndpointKey, PoolKey
from wakeful_operator.controller.observed import Replica

_LONGEST_WAKE_S = 30  # a long download does not keep the pool short
_FIRST_ANSWER_S = 2
_SHUNNED_S = 5


@dataclass
class _Reservation:
    pool: PoolKey
    endpoint: EndpointKey | None
    """None for one that is shunned."""
    made_at: float
    ends_at: float


class Reservations:
    def __init__(self) -> None:
        self._by_uid: dict[str, _Reservation] = {}

    def apply(self, uid: str, pool: PoolKey, endpoint: EndpointKey, now: float) -> None:
        self._by_uid[uid] = _Reservation(pool, endpoint, now, now + _LONGEST_WAKE_S)

    def shun(self, uid: str, pool: PoolKey, now: float) -> None:
        """A claim of this one or of its neighbour failed, so the wake goes on without it."""
        self._by_uid[uid] = _Reservation(pool, None, now, now + _SHUNNED_S)

    def follow(self, endpoint: EndpointKey, replicas: Iterable[Replica], now: float) -> None:
        loading = {each.pod.uid for each in replicas if each.is_live and not each.is_ready}
        for uid, reservation in self._by_uid.items():
            if reservation.endpoint == endpoint and uid not in loading:
                reservation.ends_at = min(reservation.ends_at, now + _FIRST_ANSWER_S)

    def of(self, pool: PoolKey, now: float) -> dict[str, float]:
        """By UID, when each was made."""
        self._by_uid = {uid: each for uid, each in self._by_uid.items() if now < each.ends_at}
        return {uid: each.made_at for uid, each in self._by_uid.items() if each.pool == pool}
