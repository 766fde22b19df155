"""Reserves a standby from the decision to claim it until its wake is over.

Meanwhile no other endpoint is offered it, and its pool neither removes nor replaces it. Losing this
state costs only an early refill, since it is the guarded patch that makes a claim exclusive.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from wakeful_api.resource.names import EndpointKey, PoolKey
from wakeful_operator.workload.replica import Replica

_MAX_WAKE_S = 30  # A long download must not keep the pool short.
_FIRST_RESPONSE_S = 2
_EXCLUDED_S = 5


@dataclass
class _Reservation:
    pool: PoolKey
    endpoint: EndpointKey | None
    """None for a standby that is only excluded."""
    made_at: float
    ends_at: float


class Reservations:
    def __init__(self) -> None:
        self._by_uid: dict[str, _Reservation] = {}

    def reserve(self, uid: str, pool: PoolKey, endpoint: EndpointKey, now: float) -> None:
        self._by_uid[uid] = _Reservation(pool, endpoint, now, now + _MAX_WAKE_S)

    def exclude(self, uid: str, pool: PoolKey, now: float) -> None:
        """Briefly keeps a standby from being claimed, after a claim on it or its node failed."""
        self._by_uid[uid] = _Reservation(pool, None, now, now + _EXCLUDED_S)

    def release(self, endpoint: EndpointKey, replicas: Iterable[Replica], now: float) -> None:
        """Ends the reservations of pods that have loaded, once they have had time to respond."""
        loading = {each.pod.uid for each in replicas if each.is_live and not each.is_ready}
        for uid, reservation in self._by_uid.items():
            if reservation.endpoint == endpoint and uid not in loading:
                reservation.ends_at = min(reservation.ends_at, now + _FIRST_RESPONSE_S)

    def of(self, pool: PoolKey, now: float) -> dict[str, float]:
        """When each of the pool's reservations was made, by pod UID."""
        self._by_uid = {uid: each for uid, each in self._by_uid.items() if now < each.ends_at}
        return {uid: each.made_at for uid, each in self._by_uid.items() if each.pool == pool}
