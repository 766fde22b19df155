"""The requests that wait for one endpoint: first come, first served, and bounded."""

import asyncio
import bisect
import itertools
from dataclasses import dataclass, field

from wakeful_api.contract.errors import ErrorCode, Problem, RequestError
from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.balancer.affinity import Affinity, Kin
from wakeful_gateway.balancer.replica import Replica
from wakeful_gateway.budget import RETRY_AFTER_S, Account

Needs = tuple[bool, bool, str | None]
"""Requests that are equal in this can go to the same replicas."""
ORDINARY: Needs = (False, False, None)

_numbers = itertools.count()


@dataclass(eq=False, slots=True)
class Ticket:
    """A request's place in line, which it keeps if a replica hands it back."""

    account: Account
    affinity: Affinity | None
    waits_since: float
    kin: Kin = field(default_factory=Kin)
    number: int = field(default_factory=_numbers.__next__)
    is_tallied: bool = False
    """It works for a job, and the operator hears of jobs from the store."""
    is_admitted: bool = False
    is_resumed: bool = False
    is_suspect: bool = False
    """Replicas keep failing while they have it."""
    fingerprint: str | None = None
    """Of the replicas that can go on with its answer."""
    was_held: bool = False

    @property
    def needs(self) -> Needs:
        return self.is_resumed, self.is_suspect, self.fingerprint

    def suits(self, replica: Replica) -> bool:
        """One that has not yet said what it runs may."""
        return replica.info is None or self.fingerprint in (None, replica.info.fingerprint)


@dataclass(eq=False, slots=True)
class Claim:
    """One wait for a replica. It is settled by whoever changes the pool, not by who waits."""

    ticket: Ticket
    outcome: Replica | Problem | None = None
    is_settled: asyncio.Event = field(default_factory=asyncio.Event)


class HoldQueue:
    """Requests that have lost a replica come before all ordinary ones."""

    def __init__(self, endpoint: EndpointKey, max_requests: int) -> None:
        self.is_occupied = asyncio.Event()
        self._endpoint = endpoint
        self._max_requests = max_requests
        self._claims: list[Claim] = []

    def __len__(self) -> int:
        return len(self._claims)

    def __getitem__(self, position: int) -> Claim:
        return self._claims[position]

    def longest_wait_s(self, now: float) -> float:
        return now - min((claim.ticket.waits_since for claim in self._claims), default=now)

    def check_room(self, ticket: Ticket, max_queue: int | None) -> None:
        limit, setting = self._max_requests, "WAKEFUL_MAX_HELD_REQUESTS"
        if max_queue is not None and max_queue <= limit:
            limit, setting = max_queue, "autoscaling.maxQueue"
        if len(self) >= limit:
            message = f"The queue of {self._endpoint} is at its limit of {limit} ({setting})."
            raise RequestError(ErrorCode.QUEUE_FULL, message, retry_after_s=RETRY_AFTER_S)
        ticket.account.check()

    def add(self, claim: Claim) -> None:
        bisect.insort(self._claims, claim, key=_rank)
        self.is_occupied.set()

    def remove(self, claim: Claim) -> None:
        self._claims.remove(claim)
        if not self._claims:
            self.is_occupied.clear()


def _rank(claim: Claim) -> tuple[bool, int]:
    return claim.ticket.needs == ORDINARY, claim.ticket.number
