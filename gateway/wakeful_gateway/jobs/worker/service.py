"""The jobs of one gateway: a queue for each endpoint that has any, and the rounds of upkeep."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self

from wakeful_api.contract.limits import Limits
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.balancer.manager import Fleet
from wakeful_gateway.jobs.metrics import JobMetrics
from wakeful_gateway.jobs.store import leases
from wakeful_gateway.jobs.store import maintenance as upkeep
from wakeful_gateway.jobs.store import queries as store
from wakeful_gateway.jobs.store.completion import Rows
from wakeful_gateway.jobs.store.database import Database, StoreDown
from wakeful_gateway.jobs.store.states import UNFINISHED
from wakeful_gateway.jobs.worker.attempt import Attempt, Workshop
from wakeful_gateway.jobs.worker.consumer import Queue
from wakeful_gateway.jobs.worker.notifier import Watch
from wakeful_gateway.jobs.worker.webhooks import Courier
from wakeful_gateway.metrics import GatewayMetrics
from wakeful_gateway.proxy.request import Means
from wakeful_gateway.routing.destination import Destination
from wakeful_gateway.settings import SQLITE

logger = logging.getLogger(__name__)

_ROUND_S = 0.5
_RENEWALS = 4
"""Within one lease."""
_GLANCE_S = 0.025
_LAST_WRITES_S = 2.0


class Jobs:
    def __init__(self, fleet: Fleet, means: Means, metrics: GatewayMetrics) -> None:
        self.settings = settings = means.settings
        self.is_stopping = False
        assert settings.jobs_database
        self.database = open_database(url := settings.jobs_database.get_secret_value())
        # Beside a gateway on SQLite there should be no other, whose writes it could miss.
        glance_s = _ROUND_S if url.startswith(SQLITE) else _GLANCE_S
        self.limits = Limits()
        self.metrics = JobMetrics(metrics)
        self.metrics.is_store_up.set_function(lambda: self.database.is_well)
        self.attempts: dict[str, Attempt] = {}
        self.watch = Watch(self.database, self.attempts, glance_s)
        self.courier = Courier(self.database, settings, self.metrics, self._spawn)
        self._shop = Workshop(
            self.database,
            means,
            self.limits,
            self.metrics,
            self.watch,
            self.attempts,
            self.announce,
        )
        self._fleet = fleet
        self._holder = f"{settings.pod_uid}/{secrets.token_hex(4)}"
        self._names: dict[EndpointKey, str] = {}
        self._queues: dict[EndpointKey, Queue] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._round_s = min(_ROUND_S, settings.job_lease_seconds / _RENEWALS)
        self._renewed_at = self._failed_at = time.monotonic()

    @classmethod
    @asynccontextmanager
    async def running(
        cls, fleet: Fleet, means: Means, metrics: GatewayMetrics
    ) -> AsyncIterator[Self]:
        jobs = cls(fleet, means, metrics)
        for round_ in (jobs._keep_leases, jobs._survey):
            jobs._spawn(jobs._repeat(round_))
        jobs._spawn(jobs.watch.run())
        jobs._spawn(jobs.courier.run())
        try:
            yield jobs
        finally:
            jobs.stop()
            while jobs._tasks:
                for task in jobs._tasks:
                    task.cancel()
                await asyncio.wait(jobs._tasks)
            await jobs.database.close()

    def stop(self) -> None:
        """Takes no more jobs, and hands back those that another gateway can go on with."""
        self.is_stopping = True
        for queue in self._queues.values():
            queue.close()
        self.watch.ring_all()

    async def drain(self, until: float) -> None:
        """Waits for the rest, which the caller cuts short at that time of the loop."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(until + _LAST_WRITES_S):
                while self.attempts or any(each.is_claiming for each in self._queues.values()):  # noqa: ASYNC110
                    await asyncio.sleep(_GLANCE_S)

    def queue_of(self, key: EndpointKey) -> Queue:
        if key not in self._queues:
            pools = self._fleet.pools
            name = self._names[key]
            # A job's error is read later by any key that covers its endpoint, and perhaps no more.
            destination = Destination(pools[key], pools, key.__eq__, None)
            self._queues[key] = Queue(name, destination, self._shop, self._holder, self._spawn)
            if self.is_stopping:
                self._queues[key].close()
        return self._queues[key]

    def refresh(self, key: EndpointKey) -> None:
        """An endpoint's jobs end with it. Another of the same name has another queue."""
        former = self._names.pop(key, None)
        if pool := self._fleet.pools.get(key):
            self._names[key] = self._name_of(pool.endpoint)
            self.metrics.endpoints[self._names[key]] = key
        if former and former != self._names.get(key):
            del self.metrics.endpoints[former]
            if queue := self._queues.pop(key, None):
                queue.observe(upkeep.Backlog())
                queue.close()
            self._spawn(self._abandon(former, f"The endpoint {key} was deleted."))

    def announce(self, ended: Rows) -> None:
        for job in ended:
            self.metrics.count(self.metrics.ended, job.queue, job.state)
            self.watch.ring(job.id, has_ended=True)
            if (attempt := self.attempts.get(job.id)) and attempt.claim.attempt <= job.attempt:
                attempt.drop()
            if job.webhook:
                self.courier.has_news.set()

    def _name_of(self, endpoint: InferenceEndpoint) -> str:
        return f"{endpoint.key}/{'' if self.settings.jobs_follow_names else endpoint.metadata.uid}"

    async def _abandon(self, queue: str, why: str) -> None:
        with suppress(StoreDown):  # then they stay, out of sight, until they expire
            self.announce(await self.database.write(store.abandon, queue, why))

    async def _repeat(self, round_: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await round_()
            except StoreDown:
                self._failed_at = time.monotonic()
            except Exception:
                logger.exception("The upkeep of jobs failed")
            await asyncio.sleep(self._round_s)

    async def _keep_leases(self) -> None:
        """It also learns which jobs were cancelled through another gateway, or have expired."""
        if not (attempts := dict(self.attempts)):
            return
        ids, lease_s = list(attempts), self.settings.job_lease_seconds
        mine = await self.database.read(leases.still_mine, self._holder, ids)
        for job, attempt in attempts.items():
            if (job, attempt.claim.attempt) not in mine:
                attempt.drop()
        if (now := time.monotonic()) > self._renewed_at + lease_s / _RENEWALS:
            await self.database.write(leases.renew, self._holder, ids, self.settings.job_lease_ms)
            self._renewed_at = now

    async def _survey(self) -> None:
        try:
            survey = await self.database.read(upkeep.survey)
        except StoreDown:
            for queue in self._queues.values():
                queue.observe_nothing()
            raise
        for name in survey.backlogs:
            if (key := EndpointKey(*name.split("/")[:2])) in self._fleet.pools:
                self.queue_of(key)
        for queue in self._queues.values():
            queue.observe(survey.backlogs.get(queue.name) or upkeep.Backlog())
        if survey.has_webhooks:
            self.courier.has_news.set()
        if survey.has_expired:
            await self._sweep()
        # After an outage, the holders get time to renew their leases first.
        is_settled = time.monotonic() - self._failed_at > self.settings.job_lease_seconds / 2
        if survey.has_orphans and is_settled:
            allowance, running = self._shop.allowance, set(self.attempts)
            queues, ended = await self.database.write(upkeep.adopt, allowance, running)
            self.announce(ended)
            for name in queues:
                self.metrics.count(self.metrics.lost, name, "gateway")

    async def _sweep(self) -> None:
        until = time.monotonic() + self._round_s
        while time.monotonic() < until and (swept := await self.database.write(upkeep.sweep)):
            for job in swept:
                if job.state in UNFINISHED:
                    self.metrics.count(self.metrics.ended, job.queue, "EXPIRED")

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        """Apart from the gateway's own tasks, which a fault here must not take with it."""
        self._tasks.add(task := asyncio.create_task(work, name="jobs"))
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("A task of the job queue failed", exc_info=error)


def open_database(url: str) -> Database:
    if url.startswith(SQLITE):
        from wakeful_gateway.jobs.store.sqlite import SQLite

        return SQLite(Path(url.removeprefix(SQLITE)))
    from wakeful_gateway.jobs.store.postgresql import PostgreSQL

    return PostgreSQL(url)
