"""One call's way from replica to replica, and the rules for when it stops trying."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.telemetry.calls import CallTrace
from wakeful_gateway.balancer.affinity import Affinity, Kin
from wakeful_gateway.balancer.queue import Ticket
from wakeful_gateway.balancer.replica import Replica
from wakeful_gateway.budget import Account, ByteBudget
from wakeful_gateway.routing.destination import Destination
from wakeful_gateway.settings import GatewaySettings
from wakeful_gateway.transport.client import Call, ReplicaClient
from wakeful_gateway.transport.errors import Cause, ReplicaFault

logger = logging.getLogger(__name__)

MAX_FAILURES = 3
"""In a row. A request that kills replicas must not get to kill them all."""


@dataclass(slots=True)
class Commission:
    """What a job tells the calls that it makes, and learns from them."""

    is_tallied: bool
    fingerprint: str | None = None
    """Of the replicas that can go on from an earlier attempt's tokens."""
    source: tuple[str, str] | None = None
    """The endpoint and the fingerprint that answer. The latter is empty if none can go on."""


@dataclass(frozen=True, slots=True)
class Means:
    settings: GatewaySettings
    client: ReplicaClient
    budget: ByteBudget
    key_name: str | None
    job: Commission | None = None


class Errand:
    """Close it when the call has ended."""

    def __init__(
        self,
        means: Means,
        destination: Destination,
        size: int,
        affinity: Affinity | None,
        kin: Kin | None = None,
        trace: CallTrace | None = None,
    ) -> None:
        self.pool = destination.choose()
        self.has_begun = False
        """The caller has seen part of the answer."""
        self.has_tokens = False
        """That part depends on the replica's weights."""
        self._means = means
        self._destination = destination
        self._size = size
        self.trace = trace
        self._clock = asyncio.get_running_loop().time
        self._ticket = Ticket(self._new_account(), affinity, self._clock(), kin or Kin())
        if job := means.job:
            self._ticket.is_tallied, self._ticket.fingerprint = job.is_tallied, job.fingerprint
        self._failures = 0
        self._losses = 0

    @asynccontextmanager
    async def attempt(self) -> AsyncIterator[Replica]:
        """Swallows a `ReplicaFault` if another attempt is to follow. Raises `RequestError`."""
        trace = self.trace
        replica = await (self._acquire_traced(trace) if trace else self._acquire())
        try:
            yield replica
        except ReplicaFault as fault:
            self.pool.set_aside(replica, fault)
            self._weigh(replica, fault)
            self.pool.metrics.count_retry(fault.cause)
            if self.has_begun:
                logger.info("Resuming an answer: replica %s %s", replica.pod.name, fault)
            if trace:
                trace.lose(fault.cause, is_resumed=self.has_begun)
        finally:
            self.pool.release(self._ticket, replica)

    def call(
        self, replica: Replica, path: str, payload: bytes
    ) -> AbstractAsyncContextManager[Call]:
        return self._means.client.call(replica.pod, path, payload, self._ticket.account)

    def bind_to(self, replica: Replica) -> None:
        """The work has begun there, and no other replica can go on with it."""
        replica.note_success()
        self.has_begun, self._ticket.fingerprint = True, ""

    def note_source(self, replica: Replica) -> None:
        if job := self._means.job:
            resumes = self._means.settings.resume
            fingerprint = replica.info.fingerprint if replica.info and resumes else ""
            source = self.pool.endpoint.key.name, fingerprint
            job.source = source if job.source in (None, source) else (source[0], "")

    def acquit(self) -> None:
        """The answer has come well past its last failure, which was thus not its doing."""
        self._failures = 0
        self.pool.acquit(self._ticket)

    def close(self) -> None:
        self._ticket.account.close()

    async def _acquire_traced(self, trace: CallTrace) -> Replica:
        asked_at, was_asleep = time.time_ns(), self.pool.woke_at_ns is None
        self._ticket.was_held = False
        try:
            replica = await self._acquire()
        finally:
            if self._ticket.was_held:
                woke_at = max(self.pool.woke_at_ns or time.time_ns(), asked_at)
                trace.hold(asked_at, slept_until_ns=woke_at if was_asleep else None)
        pod = replica.pod
        trace.work(model=self.pool.endpoint.spec.model, pod=pod.name, node=pod.node)
        return replica

    async def _acquire(self) -> Replica:
        ticket = self._ticket
        while True:
            try:
                if not ticket.is_admitted:
                    ticket.account.take(self._size)
                return await self.pool.acquire(ticket)
            except RequestError as error:
                problem = self._destination.discreet(self.pool, error.problem)
            # A job can wait longer than a request, and needs the cause to decide that.
            is_plain = self._means.job or problem.code is ErrorCode.GATEWAY_STOPPING
            if self.has_begun and not is_plain:
                raise self._lost(f"Its replica was lost. {problem.message}")
            if self.has_begun or (pool := self._destination.choose()) is self.pool:
                raise RequestError.from_problem(problem)
            self.pool, ticket.is_admitted = pool, False
            ticket.account.close()
            ticket.account = self._new_account()

    def _weigh(self, replica: Replica, fault: ReplicaFault) -> None:
        """Raises if the errand ends here. A replica that did no work costs it only time."""
        ticket, settings = self._ticket, self._means.settings
        if self.has_tokens and ticket.fingerprint is None:
            ticket.fingerprint = replica.info.fingerprint if replica.info else ""
        is_first_loss = self.has_begun and not ticket.is_resumed
        if fault.cause in (Cause.BUSY, Cause.UNREACHABLE) and not is_first_loss:
            return
        self._losses += 1
        self._failures += fault.cause is Cause.FAILED and not self.pool.was_dismissed(replica.pod)
        if self.has_begun and (not settings.resume or ticket.fingerprint == ""):
            raise self._lost(f"Its replica {fault}.") from fault
        if self._failures == MAX_FAILURES:
            why = f"{MAX_FAILURES} replicas in a row failed while they had the request"
            raise self._lost(f"{why}. The last {fault}.") from fault
        if self._losses > settings.max_resumes:
            why = f"The request lost {self._losses} replicas (WAKEFUL_MAX_RESUMES)"
            raise self._lost(f"{why}. The last {fault}.") from fault
        ticket.is_resumed = self.has_begun
        ticket.is_suspect = self._failures == MAX_FAILURES - 1
        ticket.waits_since = self._clock()

    def _lost(self, why: str) -> RequestError:
        message = f"The answer is incomplete. {why}" if self.has_begun else why
        return RequestError(ErrorCode.REPLICA_LOST, message, retry_after_s=1)

    def _new_account(self) -> Account:
        return Account(self._means.budget, self.pool.endpoint.key, self._means.key_name)
