"""The client's calls, each for one endpoint's queue."""

import asyncio
import math
import os
import re
import time
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Self

from starlette.requests import Request
from starlette.responses import Response

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.dialects.body import invalid_field, parse_json
from wakeful_api.dialects.encoding import client_field_names, json_response, to_json
from wakeful_api.http.responses import read_body
from wakeful_gateway.budget import Account
from wakeful_gateway.jobs.api.bodies import WEEK_MS, Policy, Submission
from wakeful_gateway.jobs.inputs import Generation, check_task, read_order
from wakeful_gateway.jobs.store import queries as store
from wakeful_gateway.jobs.store.completion import status
from wakeful_gateway.jobs.store.database import StoreDown
from wakeful_gateway.jobs.store.states import WAITING, State
from wakeful_gateway.jobs.worker.consumer import Queue
from wakeful_gateway.jobs.worker.generation import ANYWHERE
from wakeful_gateway.jobs.worker.service import Jobs
from wakeful_gateway.proxy.directory import Tenant
from wakeful_gateway.proxy.request import Means
from wakeful_gateway.routing.destination import Destination

STREAM_HOLD_S = 1.5
"""How long a poll of `/stream` waits for a chunk."""
_NEAR_JOBS = 5000
"""More than other gateways can add between two counts."""
_JOB_ID = re.compile(r"[-0-9a-z]{1,64}")


@dataclass(frozen=True, slots=True)
class Desk:
    jobs: Jobs
    queue: Queue
    destination: Destination
    means: Means
    request: Request

    @classmethod
    def open(cls, jobs: Jobs, tenant: Tenant, name: str, request: Request) -> Self:
        destination = tenant.destination(name)
        if ":" in name:
            raise invalid_field("A job names its adapter in input.adapter_id, not in the path.")
        queue = jobs.queue_of(destination.origin.endpoint.key)
        return cls(jobs, queue, destination, tenant.means, request)

    async def run(self) -> Response:
        job = await self._read_job(is_sync=False)
        await self._submit(job)
        return json_response({"id": job.id, "status": State.IN_QUEUE})

    async def runsync(self) -> Response:
        """From the moment that the job is stored, the client gets at least its id."""
        wait_s = (self._milliseconds("wait", 1_000, 300_000) or 90_000) / 1000
        jobs, job = self.jobs, await self._read_job(is_sync=True)
        job_id = job.id
        with jobs.watch.on(job_id, wants_chunks=False) as bell:
            await self._submit(job)
            del job  # whose input may be large
            with suppress(TimeoutError, StoreDown):
                async with asyncio.timeout(wait_s):
                    while not (jobs.is_stopping and job_id not in jobs.attempts):
                        await bell.wait()
                        bell.clear()
                        if State((found := await self._look(job_id)).state).is_final:
                            return self._status(found)
        try:
            return self._status(await self._look(job_id))
        except StoreDown:
            return json_response({"id": job_id, "status": State.IN_QUEUE})

    async def status(self, job: str) -> Response:
        if keep_ms := self._milliseconds("ttl", 1, WEEK_MS):
            keep = self.jobs.database.write(store.keep, self.queue.name, _checked(job), keep_ms)
            return self._status(await keep)
        return self._status(await self._look(_checked(job)))

    async def stream(self, job: str) -> Response:
        database, where = self.jobs.database, (self.queue.name, _checked(job))
        until = (loop := asyncio.get_running_loop()).time() + STREAM_HOLD_S
        with self.jobs.watch.on(job, wants_chunks=True) as bell:
            while True:
                was_rung, is_late = bell.is_set(), loop.time() >= until or self.jobs.is_stopping
                bell.clear()
                peeked = None if was_rung else await database.read(store.peek, *where)
                reading = peeked or await database.write(store.drain, *where)
                if reading.chunks or reading.state.is_final or is_late:
                    break
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(until):
                        await bell.wait()
        error = f',"error":{reading.error}' if reading.error else ""
        return _json(f'{{"status":"{reading.state.shown}","stream":[{reading.chunks}]{error}}}')

    async def cancel(self, job: str) -> Response:
        """A job that has already ended keeps its state, and the reply says which."""
        ended = await self.jobs.database.write(store.cancel, self.queue.name, _checked(job))
        self.jobs.announce(ended)
        found = ended[0] if ended else await self._look(job)
        return json_response({"id": job, "status": State(found.state).shown})

    async def retry(self, job: str) -> Response:
        await self.jobs.database.write(store.retry, self.queue.name, _checked(job), self._limits)
        self.queue.expect()
        return json_response({"id": job, "status": State.IN_QUEUE})

    async def purge_queue(self) -> Response:
        self.jobs.announce(ended := await self.jobs.database.write(store.purge, self.queue.name))
        return json_response({"removed": len(ended), "status": "completed"})

    async def health(self) -> Response:
        census = await self.jobs.database.read(store.census, self.queue.name)
        pools = self.destination.models()
        workers, slots = sum(pool.workers for pool in pools), sum(pool.slots for pool in pools)
        # Of other gateways' jobs only the number is known, so they are taken to be packed tight.
        needed = math.ceil(census["inProgress"] * workers / max(slots, workers, 1))
        running = min(max(needed, sum(pool.busy_workers for pool in pools)), workers)
        return json_response(
            {"jobs": census, "workers": {"idle": workers - running, "running": running}}
        )

    @property
    def _limits(self) -> tuple[int, int]:
        return self.jobs.settings.max_queued_jobs, self.jobs.settings.max_queued_job_bytes

    async def _read_job(self, *, is_sync: bool) -> store.NewJob:
        settings, limits = self.jobs.settings, self.jobs.limits
        setting = "max_sync_job_bytes" if is_sync else "max_job_bytes"
        raw = await read_body(
            self.request, getattr(settings, setting), f"WAKEFUL_{setting.upper()}"
        )
        body = Submission.parse(parse_json(raw, limits.max_json_depth), limits)
        if webhook := body.webhook.strip():
            self.jobs.courier.check(webhook)
        self.destination.check()
        is_for_model = not self.destination.takes_raw_input()
        if is_for_model:
            self._check_order(body.input)
        keep_s = settings.sync_job_keep_seconds if is_sync else settings.job_keep_seconds
        return store.NewJob(
            id=f"sync-{_new_id()}" if is_sync else _new_id(),
            document=to_json(body.for_worker()),
            key_name=self.means.key_name,
            **dict(body.policy or Policy()),
            keep_ms=int(1000 * keep_s),
            webhook=webhook or None,
            bookmark=ANYWHERE if is_for_model else None,
        )

    def _check_order(self, given: object) -> None:
        order = read_order(given, self.jobs.limits)
        if model := self.destination.choose().endpoint.status.model:
            check_task(order, model.task)
        if isinstance(order, Generation):
            with client_field_names(order.plan.field_names):
                self.destination.require(order.plan.requests[0].adapter)

    async def _submit(self, job: store.NewJob) -> None:
        queue, database, size = self.queue, self.jobs.database, len(job.document)
        backlog, (most_jobs, most_bytes) = queue.backlog, self._limits
        backlog.unfinished += 1
        backlog.bytes += size
        # Counting takes time in step with the queue. It is of use only near a limit, and past one
        # a flood is turned away without holding up the writes.
        is_near = backlog.unfinished > most_jobs - _NEAR_JOBS or 2 * backlog.bytes > most_bytes
        with closing(Account(self.means.budget, queue.pool.endpoint.key, job.key_name)) as account:
            account.take(size)
            if backlog.unfinished > most_jobs or backlog.bytes > most_bytes:
                await database.read(store.check_room, queue.name, size, *self._limits)
            await database.write(store.add, queue.name, job, self._limits if is_near else None)
        self.jobs.metrics.count(self.jobs.metrics.submitted, queue.name)
        queue.expect(is_urgent=not job.is_low_priority)

    async def _look(self, job: str) -> store.Job:
        return await self.jobs.database.read(store.look, self.queue.name, job)

    def _status(self, job: store.Job) -> Response:
        """A job that waits for an endpoint that has failed, or is paused, says so."""
        refusal = self.queue.pool.refusal() if job.state in WAITING else None
        return _json(status(job, refusal.message if refusal else None))

    def _milliseconds(self, name: str, least: int, most: int) -> int | None:
        if not (text := self.request.query_params.get(name)):
            return None
        with suppress(ValueError):
            if least <= (number := float(text)) <= most:
                return int(number)
        raise invalid_field(f"expected milliseconds, from {least} to {most}.", name)


def _new_id() -> str:
    """A UUID of version 7, so that jobs of one time are neighbours in each index."""
    noise = int.from_bytes(os.urandom(10)) & ~(0xF << 76 | 0x3 << 62) | 7 << 76 | 2 << 62
    return str(uuid.UUID(int=time.time_ns() // 10**6 << 80 | noise))


def _checked(job: str) -> str:
    if not _JOB_ID.fullmatch(job):
        raise RequestError(ErrorCode.NOT_FOUND, f"This endpoint has no job {job[:80]!r}.")
    return job


def _json(text: str) -> Response:
    return Response(text, media_type="application/json")
