"""One turn of one job at this gateway: it works, writes as it goes, and ends or hands back."""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sqlalchemy import Connection

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.running import Chunk, Progress, Returned, RunRequest, Taken
from wakeful_api.dialects.catalog import ServedModel
from wakeful_api.dialects.encoding import problem_of, to_json
from wakeful_api.telemetry import tracing
from wakeful_api.telemetry.context import RequestContext, use_context
from wakeful_gateway.jobs.inputs import read_order
from wakeful_gateway.jobs.metrics import JobMetrics
from wakeful_gateway.jobs.store import leases
from wakeful_gateway.jobs.store.completion import Rows
from wakeful_gateway.jobs.store.database import Database, StoreDown
from wakeful_gateway.jobs.store.leases import Allowance, Claim, Entry
from wakeful_gateway.jobs.store.states import State
from wakeful_gateway.jobs.worker.generation import Bookmark, run_model
from wakeful_gateway.jobs.worker.notifier import Watch
from wakeful_gateway.jobs.worker.output import Journal
from wakeful_gateway.proxy.backend import Relay
from wakeful_gateway.proxy.request import Commission, Means
from wakeful_gateway.routing.destination import Destination

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Between one job's writes, and longer the more jobs there are. A short job needs only its last.
_LINGER_S, _LINGER_FOR_EACH_S, _MOST_LINGER_S = 0.01, 0.001, 0.05
_PAUSE_S = 0.5
_UPSTREAM_PAUSE_S = 10
_NOT_NOW = (
    ErrorCode.HOLD_TIMEOUT,
    ErrorCode.QUEUE_FULL,
    ErrorCode.UPSTREAM_RATE_LIMITED,
    ErrorCode.ENDPOINT_PAUSED,
    ErrorCode.ENDPOINT_FAILED,
    ErrorCode.GATEWAY_STOPPING,
)


@dataclass(frozen=True, slots=True)
class Workshop:
    """What all attempts share."""

    database: Database
    means: Means
    limits: Limits
    metrics: JobMetrics
    watch: Watch
    attempts: dict[str, "Attempt"]
    announce: Callable[[Rows], None]
    """Is told of jobs that have ended."""

    @property
    def allowance(self) -> Allowance:
        return Allowance(self.means.settings.max_job_attempts, self.means.settings.max_resumes)


@dataclass(frozen=True, slots=True)
class _Ending:
    state: State
    output: str | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class _Loss:
    why: str


_Outcome = _Ending | _Loss | None
"""None hands the job back at no cost."""


class Attempt:
    def __init__(self, shop: Workshop, queue: str, claim: Claim, destination: Destination) -> None:
        self.claim = claim
        self._shop = shop
        self._queue = queue
        self._destination = destination
        self._journal = Journal(claim, shop.means.settings.max_job_stream_bytes, self._begin)
        self._deadline = asyncio.timeout(None)
        self._is_dropped = False
        self.work = asyncio.create_task(self._work_in_context(), name="job")
        """Done once it has left its replica."""

    @property
    def _is_bound(self) -> bool:
        """No other attempt could go on from where this one is."""
        return self._journal.has_begun and not self._journal.bookmark

    def drop(self) -> None:
        """The job has ended elsewhere, or is another's."""
        self._is_dropped = True
        self.work.cancel()

    def hand_back(self) -> None:
        """Unless that would waste what has been done."""
        if not self._is_bound:
            self.work.cancel()

    async def record(self) -> bool:
        """Writes until the work is done, and says whether the job may be in the queue again.

        It waits out an absent store, and so loses nothing.
        """
        journal, shop, claim = self._journal, self._shop, self.claim
        self.work.add_done_callback(lambda _: journal.has_news.set())
        try:
            while await journal.has_news.wait() and not await self._ends_soon():
                entry = journal.take()
                assert entry is not None
                if not await self._insist(leases.record, claim.id, claim.attempt, entry):
                    self.drop()
                elif entry.pages:
                    shop.watch.ring(claim.id, has_ended=False)
                if self.work.done():
                    break
            await asyncio.wait([self.work])
            outcome = None if self.work.cancelled() else self.work.result()
            if isinstance(outcome, _Loss):
                shop.metrics.count(shop.metrics.lost, self._queue, "replica")
            shop.announce(await self._insist(self._conclude, journal.take(), outcome) or [])
            return not isinstance(outcome, _Ending)
        finally:
            self.work.cancel()

    async def _ends_soon(self) -> bool:
        linger_s = min(_LINGER_S + _LINGER_FOR_EACH_S * len(self._shop.attempts), _MOST_LINGER_S)
        if not self.work.done() and (left_s := linger_s - self._journal.age_s) > 0:
            await asyncio.wait([self.work], timeout=left_s)
        return self.work.done()

    async def _insist(self, step: Callable[..., T], *arguments: Any) -> T | None:
        while not self._is_dropped:
            try:
                return await self._shop.database.write(step, *arguments)
            except StoreDown:
                await asyncio.sleep(_PAUSE_S)
        return None

    def _conclude(self, connection: Connection, entry: Entry | None, outcome: _Outcome) -> Rows:
        job = (connection, self.claim.id, self.claim.attempt)
        if entry:
            leases.record(*job, entry)
        if isinstance(outcome, _Ending):
            return leases.finish(*job, outcome.state, outcome.output, outcome.error)
        if outcome:
            return leases.lose(*job, outcome.why, self._shop.allowance)
        leases.put_back(*job)
        return []

    def _begin(self) -> None:
        self._deadline.reschedule(asyncio.get_running_loop().time() + self.claim.timeout_ms / 1000)

    async def _work_in_context(self) -> _Outcome:
        """A job outlives the request that brought it, so each attempt is a trace of its own."""
        context = RequestContext.of(self.claim.id)
        span = tracing.begin_trace(context, "job", {"wakeful.endpoint": self._queue})
        with use_context(context), span or nullcontext():
            return await self._work()

    async def _work(self) -> _Outcome:
        try:
            async with self._deadline:
                output, error = await self._perform()
            text = None if output is None else to_json(output)
            return _Ending(State.COMPLETED if error is None else State.FAILED, text, error)
        except TimeoutError:
            why = f"The job ran for over {self.claim.timeout_ms} ms (policy.executionTimeout)."
            return _Ending(State.TIMED_OUT, error=why)
        except Exception as fault:
            if not isinstance(fault, RequestError):
                logger.exception("Job %s failed", self.claim.id)
            problem = problem_of(fault)
        if self._is_bound and problem.code in (*_NOT_NOW, ErrorCode.REPLICA_LOST):
            return _Loss(problem.message.removeprefix("The answer is incomplete. "))
        if problem.code in _NOT_NOW:
            # It keeps its place meanwhile, or the whole queue would be tried against the same no.
            if problem.code is ErrorCode.UPSTREAM_RATE_LIMITED:
                await asyncio.sleep(problem.retry_after_s or _UPSTREAM_PAUSE_S)
            elif problem.code is not ErrorCode.GATEWAY_STOPPING:
                await asyncio.sleep(_PAUSE_S)
            return None
        # If a replica was lost, the relay has already tried as many others as it may.
        return _Ending(State.FAILED, error=problem.message)

    async def _perform(self) -> tuple[object, str | None]:
        claim, destination, shop = self.claim, self._destination, self._shop
        document = json.loads(claim.document)
        given = document.pop("input")
        # The jobs of an endpoint with routes are demand only where they are sent.
        is_tallied = claim.is_low_priority or not destination.origin.endpoint.spec.routes
        commission = Commission(is_tallied)
        relay = Relay(destination, replace(shop.means, key_name=claim.key_name, job=commission))
        if claim.notes and claim.bookmark:
            bookmark = Bookmark.model_validate_json(claim.bookmark)
            self._journal.bookmark, commission.fingerprint = claim.bookmark, bookmark.fingerprint
            destination.prefer(bookmark.endpoint)
        elif await self._takes_raw_input(relay):
            return await self._run(relay, RunRequest(id=claim.id, input=given, extras=document))
        model = ServedModel(destination.origin.endpoint.key.name, relay, created=0)
        order = read_order(given, shop.limits)
        return await run_model(order, model, claim, self._journal, commission), None

    async def _takes_raw_input(self, relay: Relay) -> bool:
        """Behind routes, a job may be claimed before a registered model has shown its flavour."""
        destination = self._destination
        if destination.takes_raw_input() and not destination.choose().endpoint.spec.is_handler:
            await relay.info()
        return destination.takes_raw_input()

    async def _run(self, relay: Relay, request: RunRequest) -> tuple[object, str | None]:
        journal = self._journal
        async with aclosing(relay.run(request)) as events:
            async for event in events:
                match event:
                    case Taken():
                        journal.begin()
                    case Chunk():
                        await journal.room()
                        journal.chunk(event.output)
                    case Progress():
                        journal.progress(event.output)
        assert isinstance(event, Returned)
        return event.output, event.error
