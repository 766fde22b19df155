"""The requests that are held for one endpoint, first come first served."""

import asyncio
import bisect
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import Problem
from wakeful_gateway.balancer.affinity import AffinityGroup, PrefixAffinity
from wakeful_gateway.balancer.replica import TrackedReplica
from wakeful_gateway.budget import MemoryAccount


class Constraints(NamedTuple):
    """Requests with equal constraints can go to the same replicas."""

    is_resume: bool = False
    """The client already has part of the response."""
    is_suspect: bool = False
    """Replicas keep failing while they have this request, so it may be what crashes them."""
    fingerprint: str | None = None
    """Only a replica with these weights and settings can continue the response."""
    adapter: str | None = None
    adapter_version: str | None = None
    """The version of the adapter that the response began with."""

    @property
    def is_plain(self) -> bool:
        """It has lost no replica. Choosing an adapter gives a request no priority."""
        return not (self.is_resume or self.is_suspect) and self.fingerprint is None

    def allow(self, replica: TrackedReplica) -> bool:
        """A replica that has not yet answered a probe may still turn out to match."""
        return replica.info is None or (
            self.has_weights(replica) and self._has_adapter(replica.info)
        )

    def has_weights(self, replica: TrackedReplica) -> bool:
        """Whether it can continue the response, now or once its adapters have changed."""
        if (info := replica.info) is None:
            return True
        has_version = self.adapter_version is None or self._has_adapter(info)
        return has_version and self.fingerprint in (None, info.fingerprint)

    def _has_adapter(self, info: Info) -> bool:
        if self.adapter_version is None:
            return self.adapter is None or self.adapter in info.adapters
        # A replica that takes new adapters also loads an earlier version on demand.
        digests = (each.digest for each in info.adapter_reports)
        return info.adapter_set is not None or self.adapter_version in digests


UNCONSTRAINED = Constraints()


@dataclass(frozen=True, eq=False, slots=True)
class PendingRequest:
    """All that a load balancer knows of a request. Each attempt describes itself afresh."""

    arrival_number: int
    """The same for every attempt, so a request that is retried keeps its place in the queue."""
    waiting_since: float
    """When the hold timeout began to run, on the event loop's clock."""
    is_retry: bool
    """An earlier attempt was admitted, so the queue's limits do not apply."""
    is_counted_as_job: bool
    """The operator already has this request's demand from the job store's count."""
    constraints: Constraints
    prefix: PrefixAffinity | None
    group: AffinityGroup
    account: MemoryAccount


@dataclass(eq=False, slots=True)
class Waiter:
    """An entry of the queue. The load balancer resolves it, with a replica or an error."""

    request: PendingRequest
    outcome: TrackedReplica | Problem | None = None
    is_resolved: asyncio.Event = field(default_factory=asyncio.Event)


class HoldQueue:
    """Requests that have lost a replica before go ahead of all others."""

    def __init__(self) -> None:
        self.is_occupied = asyncio.Event()
        self._waiters: list[Waiter] = []

    def __len__(self) -> int:
        return len(self._waiters)

    def __getitem__(self, position: int) -> Waiter:
        return self._waiters[position]

    def longest_wait_s(self, now: float) -> float:
        return now - min((waiter.request.waiting_since for waiter in self._waiters), default=now)

    def add(self, waiter: Waiter) -> None:
        bisect.insort(self._waiters, waiter, key=_rank)
        self.is_occupied.set()

    def remove(self, waiter: Waiter) -> None:
        self._waiters.remove(waiter)
        if not self._waiters:
            self.is_occupied.clear()


def _rank(waiter: Waiter) -> tuple[bool, int]:
    return waiter.request.constraints.is_plain, waiter.request.arrival_number
