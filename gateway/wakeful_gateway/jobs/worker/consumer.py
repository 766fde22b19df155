"""One endpoint's jobs at one gateway.

A job is claimed only when a replica has a place for it. Until then it stays in the store, where
it takes no memory, keeps its turn, and can go to whichever gateway has room first.
"""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import replace

from wakeful_gateway.jobs.store import leases
from wakeful_gateway.jobs.store.database import StoreDown
from wakeful_gateway.jobs.store.leases import Claim, Room
from wakeful_gateway.jobs.store.maintenance import Backlog
from wakeful_gateway.jobs.worker.attempt import Attempt, Workshop
from wakeful_gateway.routing.destination import Destination

# Of the bytes that a gateway holds for requests, of which one endpoint may have a quarter.
_SHARES = 16


class Queue:
    def __init__(
        self,
        name: str,
        destination: Destination,
        shop: Workshop,
        holder: str,
        spawn: Callable[[Coroutine[None, None, None]], object],
    ) -> None:
        self.name = name
        self.pool = destination.origin
        self.backlog = Backlog()
        """As last counted, with what this gateway has added since."""
        self._destination = destination
        self._shop = shop
        self._holder = holder
        self._spawn = spawn
        self._working: set[Attempt] = set()
        self._may_have_jobs = self.is_claiming = self._has_news = self._is_closed = False
        key = self.pool.endpoint.key
        self._queued = shop.metrics.queued.labels(*key)
        self._running = shop.metrics.running.labels(*key)
        self._delay = shop.metrics.delay.labels(*key)
        self.pool.on_room = self.look

    def observe(self, backlog: Backlog) -> None:
        self.backlog = backlog
        self._queued.set(backlog.queued)
        self._want(backlog.urgent)
        if backlog.queued:
            self.expect()

    def observe_nothing(self) -> None:
        """Without the store, no replica is kept for jobs that cannot be had."""
        self._want(sum(not each.claim.is_low_priority for each in self._working))

    def expect(self, *, is_urgent: bool = False) -> None:
        """A job has been queued. The next count tells the operator how many."""
        if is_urgent:
            self._want(max(self.pool.jobs, 1))
        self._may_have_jobs = True
        self.look()

    def look(self) -> None:
        self._has_news = True
        if self._may_have_jobs and not self.is_claiming and self._room():
            self.is_claiming = True
            self._spawn(self._claim())

    def close(self) -> None:
        self._is_closed = True
        for attempt in self._working:
            attempt.hand_back()

    def _want(self, jobs: int) -> None:
        self.pool.count_jobs(0 if self.pool.endpoint.spec.routes else jobs)

    async def _claim(self) -> None:
        database, lease_ms = self._shop.database, self._shop.means.settings.job_lease_ms
        try:
            while self._has_news and (room := self._room()):
                self._has_news = self._may_have_jobs = False
                with suppress(StoreDown):
                    claims, is_rest = await database.write(
                        leases.claim, self.name, self._holder, room, lease_ms
                    )
                    self._may_have_jobs |= is_rest
                    for claim in claims:
                        self._begin(claim)
                self._has_news &= self._may_have_jobs
        finally:
            self.is_claiming = False

    def _room(self) -> Room | None:
        places = spare = load = 0
        for pool in self._destination.models():
            if not pool.refusal():
                endpoint, slots = pool.endpoint, pool.slots
                # Behind routes, jobs make their demand by waiting at the endpoint that they drew.
                most = endpoint.target_concurrency * endpoint.spec.autoscaling.max_replicas
                places += max(slots, most) if self.pool.endpoint.spec.routes else slots
                spare += slots
                load += pool.load
        taken = max(load, len(self._working))
        held_bytes = sum(len(each.claim.document) for each in self._working)
        bytes_left = self._shop.means.settings.max_held_bytes // _SHARES - held_bytes
        if places <= taken or bytes_left <= 0 or self._is_closed or self.pool.refusal():
            return None
        return Room(places - taken, spare - taken, bytes_left)

    def _begin(self, claim: Claim) -> None:
        attempts = self._shop.attempts
        if earlier := attempts.get(claim.id):
            earlier.drop()
        attempt = Attempt(self._shop, self.name, claim, replace(self._destination))
        attempts[claim.id] = attempt
        self._working.add(attempt)
        self._running.inc()
        self._delay.observe(claim.waited_ms / 1000)
        attempt.work.add_done_callback(lambda _: self._leave(attempt))
        if self._is_closed:
            attempt.hand_back()
        self._spawn(self._record(attempt))

    def _leave(self, attempt: Attempt) -> None:
        self._working.remove(attempt)
        self.look()

    async def _record(self, attempt: Attempt) -> None:
        attempts, job = self._shop.attempts, attempt.claim.id
        try:
            if await attempt.record():
                self.expect()
        finally:
            self._running.dec()
            if attempts.get(job) is attempt:
                del attempts[job]
