"""Matches one endpoint's requests with its replicas.

Every change (a request comes or goes, a replica becomes usable, the catalog moves, a timer
fires) ends in `_dispatch`. Nothing there awaits, so picking a replica and counting the request
against it are one step, however many requests arrive together.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from wakeful_api.contract.backend import Info
from wakeful_api.contract.demand import REPORT_INTERVAL_S, EndpointDemand
from wakeful_api.contract.errors import ErrorCode, Problem, RequestError
from wakeful_api.dialects.catalog import Activity
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.replica import ReplicaPod
from wakeful_gateway.balancer import affinity, policy
from wakeful_gateway.balancer.queue import ORDINARY, Claim, HoldQueue, Needs, Ticket
from wakeful_gateway.balancer.replica import Prober, Replica
from wakeful_gateway.balancer.sharing import Sharing
from wakeful_gateway.metrics import EndpointMetrics
from wakeful_gateway.settings import GatewaySettings
from wakeful_gateway.transport.errors import ReplicaFault


@dataclass(frozen=True)
class Commons:
    """What all pools share."""

    settings: GatewaySettings
    prober: Prober
    tasks: asyncio.TaskGroup
    announce_demand: Callable[["Pool"], None]


class Pool:
    def __init__(
        self, endpoint: InferenceEndpoint, commons: Commons, metrics: EndpointMetrics
    ) -> None:
        self.endpoint = endpoint
        self.metrics = metrics
        self.jobs = 0
        """Unfinished in the store, and worth a replica."""
        self.on_room: Callable[[], None] = lambda: None
        """Called whenever a replica may have a place that no request wants."""
        self.woke_at_ns: int | None = None
        """When it got a usable replica, by the wall clock. None while it has none."""
        self._commons = commons
        self._loop = asyncio.get_running_loop()
        self._queue = HoldQueue(endpoint.key, commons.settings.max_held_requests)
        self._replicas: dict[str, Replica] = {}
        # By pod UID, and apart from the replicas: a pod that left may still be answering.
        self._in_flight: Counter[str] = Counter()
        self._suspects: dict[Ticket, str] = {}
        self._tallied: set[Ticket] = set()
        self._staying: set[str] = set()
        self._infos: dict[str | None, Info] = {}
        self._last_ended_at = -math.inf
        self._farewell: Problem | None = None
        self._sharing = Sharing(commons.settings.share_seconds, self._dispatch)

    @property
    def idle_s(self) -> float:
        is_busy = self._queue or self._in_flight or self.jobs
        return 0 if is_busy else self._loop.time() - self._last_ended_at

    @property
    def slots(self) -> int:
        return sum(replica.capacity for replica in self._replicas.values())

    @property
    def load(self) -> int:
        return len(self._queue) + self._in_flight.total()

    @property
    def workers(self) -> int:
        return sum(replica.info is not None for replica in self._replicas.values())

    @property
    def busy_workers(self) -> int:
        return len(self._in_flight)

    @property
    def info(self) -> Info | None:
        """What a replica of the serving revision said, if one did. It is kept through sleep."""
        return self._infos.get(self.endpoint.status.serving_revision)

    def activity(self) -> Activity:
        slots = self.slots
        return Activity(not self._replicas, slots, min(self._in_flight.total(), slots))

    def unresponsive(self) -> list[str]:
        return [uid for uid, replica in self._replicas.items() if replica.is_unresponsive]

    def was_dismissed(self, pod: ReplicaPod) -> bool:
        """The cluster has deleted or evicted it, so its end is no request's doing."""
        return pod.uid not in self._staying

    def refusal(self) -> Problem | None:
        has_usable = self._count_usable() > 0
        return self._farewell or policy.refusal(self.endpoint, has_usable_replica=has_usable)

    def demand(self) -> EndpointDemand:
        return EndpointDemand(
            **self.endpoint.key._asdict(),
            held=len(self._queue),
            held_s=self._queue.longest_wait_s(self._loop.time()),
            in_flight=self._in_flight,
            jobs=self.jobs,
            of_jobs=len(self._tallied),
            idle_s=self.idle_s,
            unresponsive=self.unresponsive(),
        )

    def count_jobs(self, jobs: int) -> None:
        if jobs != self.jobs:
            has_grown, self.jobs, self._last_ended_at = jobs > self.jobs, jobs, self._loop.time()
            if has_grown:
                self._commons.announce_demand(self)

    def refuse(self, problem: Problem) -> NoReturn:
        if problem.code is ErrorCode.ENDPOINT_FAILED and self.idle_s > REPORT_INTERVAL_S:
            # The operator tries a failed endpoint again sooner if it is still called.
            self._last_ended_at = self._loop.time()
            self._commons.announce_demand(self)
        raise RequestError.from_problem(problem)

    def update(self, endpoint: InferenceEndpoint, pods: Collection[ReplicaPod]) -> None:
        if endpoint.metadata.uid != self.endpoint.metadata.uid:
            self._infos.clear()
        self.endpoint = endpoint
        self._staying = {pod.uid for pod in pods if not pod.is_terminating}
        serving = {pod.uid: pod for pod in pods if policy.may_serve(endpoint, pod)}
        for uid, replica in list(self._replicas.items()):
            if uid not in serving or not replica.is_same_run(serving[uid]):
                self._replicas.pop(uid).close()
        for uid, pod in serving.items():
            if uid in self._replicas:
                self._replicas[uid].observe(pod)
            else:
                prober, tasks = self._commons.prober, self._commons.tasks
                is_needed, on_usable = self._queue.is_occupied, partial(self._welcome, pod.revision)
                self._replicas[uid] = Replica(pod, prober, tasks, is_needed, on_usable)
        self._dispatch()

    def close(self, farewell: Problem) -> None:
        """Fails the held requests, and any that come later. Those at a replica go on."""
        self._farewell = farewell
        self.update(self.endpoint, ())
        self._sharing.reset()

    async def acquire(self, ticket: Ticket) -> Replica:
        """A place on a replica, once there is one, to be released. Raises `RequestError`."""
        claim = Claim(ticket)
        self._admit(claim)
        if ticket.is_tallied:
            self._tallied.add(ticket)
        try:
            if claim.outcome is None:
                await self._hold(claim)
        except BaseException:
            if claim.outcome is None:
                self._queue.remove(claim)
            self.release(ticket, claim.outcome if isinstance(claim.outcome, Replica) else None)
            raise
        if isinstance(claim.outcome, Replica):
            return claim.outcome
        self.release(ticket, None)
        assert claim.outcome is not None
        raise RequestError.from_problem(claim.outcome)

    def release(self, ticket: Ticket, replica: Replica | None) -> None:
        if replica:
            self._in_flight -= Counter([replica.pod.uid])
        self._suspects.pop(ticket, None)
        self._tallied.discard(ticket)
        self._last_ended_at = self._loop.time()
        self._dispatch()

    def set_aside(self, replica: Replica, fault: ReplicaFault) -> None:
        """A whole node may have vanished, so its other replicas must answer a probe first."""
        if fault.is_silence and replica.capacity and replica.pod.node:
            for other in self._replicas.values():
                if other.capacity and other.pod.node == replica.pod.node and other is not replica:
                    other.withdraw("is on a node that fell silent")
        replica.set_aside(fault)

    def acquit(self, ticket: Ticket) -> None:
        ticket.is_suspect = False
        if self._suspects.pop(ticket, None):
            self._dispatch()

    def _welcome(self, revision: str, info: Info) -> None:
        if revision == self.endpoint.status.serving_revision:
            self._infos = {revision: info}
        self._dispatch()

    def _admit(self, claim: Claim) -> None:
        """A request that is refused here leaves no trace in the demand, so it wakes nothing."""
        ticket, was_idle = claim.ticket, self.idle_s > REPORT_INTERVAL_S
        if problem := self._verdict(ticket):
            self.refuse(problem)
        self._queue.add(claim)
        self._dispatch()
        if claim.outcome is None and not ticket.is_admitted:
            self._check_room(claim)
        ticket.is_admitted = True
        if was_idle or claim.outcome is None:
            self._commons.announce_demand(self)

    def _check_room(self, claim: Claim) -> None:
        self._queue.remove(claim)
        try:
            self._queue.check_room(claim.ticket, self.endpoint.spec.autoscaling.max_queue)
            self._queue.add(claim)
        finally:
            self._publish()

    async def _hold(self, claim: Claim) -> None:
        held_at, timings = self._loop.time(), self.metrics.timings
        deadline = claim.ticket.waits_since + self.endpoint.spec.autoscaling.hold_timeout
        timer = self._loop.call_at(deadline, self._expire, claim)
        claim.ticket.was_held = True
        try:
            await claim.is_settled.wait()
        finally:
            timer.cancel()
            timings.hold.observe(self._loop.time() - held_at)

    def _expire(self, claim: Claim) -> None:
        if claim.outcome is not None:
            return
        troubles = (each.trouble for each in self._replicas.values() if each.trouble)
        # Nobody times out for the sake of a replica that is still to come.
        replica = self._pick(claim.ticket, math.inf)
        self._settle(claim, replica or policy.hold_timeout(self.endpoint, next(troubles, None)))
        self._dispatch()

    def _dispatch(self) -> None:
        share, position = self._share(), 0
        stuck: set[Needs] = set()
        while position < len(self._queue) and ORDINARY not in stuck:
            claim = self._queue[position]
            ticket = claim.ticket
            if ticket.needs not in stuck and (
                outcome := self._verdict(ticket)
                or self._pick(ticket, math.inf if ticket.is_resumed else share)
            ):
                self._settle(claim, outcome)
            else:
                stuck.add(ticket.needs)
                position += 1
        if self._queue and self._with_room():
            self._sharing.begin()
        elif not self._queue:
            self.on_room()
        self._publish()

    def _settle(self, claim: Claim, outcome: Replica | Problem) -> None:
        self._queue.remove(claim)
        if isinstance(outcome, Replica):
            self._in_flight[outcome.pod.uid] += 1
            claim.ticket.kin.uid = outcome.pod.uid
            if claim.ticket.is_suspect:
                self._suspects[claim.ticket] = outcome.pod.uid
        claim.outcome = outcome
        claim.is_settled.set()

    def _verdict(self, ticket: Ticket) -> Problem | None:
        """Why there is no use in this request's waiting, if there is none."""
        problem = self.refusal()
        # A failure is retried, and an answer that has begun has more to lose than time.
        if problem and not (ticket.is_resumed and problem.code is ErrorCode.ENDPOINT_FAILED):
            return problem
        replicas = self._replicas.values()
        are_all_here = len(replicas) >= max(self.endpoint.status.desired_replicas, 1)
        if are_all_here and not any(ticket.suits(replica) for replica in replicas):
            return policy.model_changed(self.endpoint)
        return None

    def _pick(self, ticket: Ticket, share: float) -> Replica | None:
        free = [replica for replica in self._with_room() if ticket.suits(replica)]
        if ticket.is_suspect:
            # Apart from other suspects, so that the next loss tells them apart, and never on the
            # last replica of several.
            if self._count_usable() < min(len(self._replicas), 2):
                return None
            taken = {uid for other, uid in self._suspects.items() if other.kin is not ticket.kin}
            free = [each for each in free if each.pod.uid not in taken]
        loads = {replica.pod.uid: self._in_flight[replica.pod.uid] for replica in free}
        if ticket.kin.uid in loads:
            return self._replicas[ticket.kin.uid]
        loads = {uid: load for uid, load in loads.items() if load < share}
        return self._replicas[affinity.choose(loads, ticket.affinity)] if loads else None

    def _with_room(self) -> list[Replica]:
        load = self._in_flight
        return [r for uid, r in self._replicas.items() if load[uid] < r.capacity]

    def _share(self) -> float:
        """The most requests for one replica, so that those still to come get their part."""
        demand = self.load - len(self._tallied) + self.jobs if self.jobs else self.load
        if policy.expected_replicas(self.endpoint, demand) <= self._count_usable():
            self._sharing.reset()
            return math.inf
        target = self.endpoint.target_concurrency
        return math.inf if self._sharing.is_over else target

    def _count_usable(self) -> int:
        return sum(replica.capacity > 0 for replica in self._replicas.values())

    def _publish(self) -> None:
        self.metrics.held.set(len(self._queue))
        self.metrics.in_flight.set(self._in_flight.total())
        self.metrics.replicas.set(usable := self._count_usable())
        self.woke_at_ns = (self.woke_at_ns or time.time_ns()) if usable else None
