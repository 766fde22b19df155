"""Calls the webhooks of jobs that have ended. They wait in the store, so any gateway may."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress

from sqlalchemy import BigInteger, Connection, bindparam, delete, select, update

from wakeful_api.contract import urls
from wakeful_api.contract.errors import RequestError
from wakeful_api.dialects.body import invalid_field
from wakeful_gateway.jobs.metrics import JobMetrics
from wakeful_gateway.jobs.store.completion import Rows
from wakeful_gateway.jobs.store.database import Database, StoreDown
from wakeful_gateway.jobs.store.queries import Job
from wakeful_gateway.jobs.store.schema import NOW, webhooks
from wakeful_gateway.settings import GatewaySettings

logger = logging.getLogger(__name__)

TRIES = 3
_AT_ONCE = 4
_MOST_CALLS = 64
# So that a receiver that hangs delays only its own endpoint's calls.
_MOST_CALLS_FOR_A_QUEUE = 8

_POSTPONE = update(webhooks).values(due_at=NOW + bindparam("later", type_=BigInteger))
_DUE = (
    select(webhooks.c.id)
    .where(webhooks.c.due_at <= NOW, webhooks.c.queue.not_in(bindparam("busy", expanding=True)))
    .order_by(webhooks.c.due_at)
    .limit(_AT_ONCE)
    .with_for_update(skip_locked=True)
)
_LEASE = _POSTPONE.where(webhooks.c.id.in_(_DUE)).returning(webhooks)
_THE_CALL = webhooks.c.id == bindparam("call")
_AGAIN = _POSTPONE.where(_THE_CALL).values(failures=webhooks.c.failures + 1)
_DONE = delete(webhooks).where(_THE_CALL)


class Courier:
    def __init__(
        self,
        database: Database,
        settings: GatewaySettings,
        metrics: JobMetrics,
        spawn: Callable[[Coroutine[None, None, None]], object],
    ) -> None:
        self.has_news = asyncio.Event()
        self._database = database
        self._metrics = metrics
        self._spawn = spawn
        self._rule = urls.UrlRule()
        self._timeout_s = settings.webhook_timeout_seconds
        self._pause_ms = int(1000 * settings.webhook_retry_seconds)
        self._lease_ms = int(1000 * (self._timeout_s + settings.job_lease_seconds))
        self._calls: Counter[str] = Counter()

    def check(self, url: str) -> None:
        if not url.isprintable():
            raise invalid_field("it holds a control character.", "webhook")
        try:
            urls.check(url, self._rule)
        except RequestError as error:
            raise invalid_field(
                str(error).replace("was not read", "cannot be called"), "webhook"
            ) from None

    async def run(self) -> None:
        while True:
            await self.has_news.wait()
            self.has_news.clear()
            with suppress(StoreDown):
                while self._calls.total() < _MOST_CALLS and (due := await self._take()):
                    for call in due:
                        self._calls[call.queue] += 1
                        self._spawn(self._deliver(call))

    async def _take(self) -> Rows:
        busy = [queue for queue, calls in self._calls.items() if calls >= _MOST_CALLS_FOR_A_QUEUE]
        return await self._database.write(_lease, busy, self._lease_ms)

    async def _deliver(self, call: Job) -> None:
        outcome = "delivered"
        try:
            body = call.body.encode()
            await urls.post(call.url, body, timeout_s=self._timeout_s, rule=self._rule)
        except RequestError as error:
            outcome = "retried" if call.failures + 1 < TRIES else "abandoned"
            logger.warning("The webhook of job %s failed, and is %s. %s", call.id, outcome, error)
        finally:
            self._calls -= Counter([call.queue])
            self.has_news.set()
        self._metrics.count(self._metrics.webhooks, call.queue, outcome)
        with suppress(StoreDown):  # then it is made again, when its lease ends
            pause_ms = self._pause_ms if outcome == "retried" else None
            await self._database.write(_settle, call.id, pause_ms)


def _lease(connection: Connection, busy: list[str], lease_ms: int) -> Rows:
    return connection.execute(_LEASE, {"busy": busy, "later": lease_ms}).all()


def _settle(connection: Connection, call: str, pause_ms: int | None) -> None:
    connection.execute(_DONE if pause_ms is None else _AGAIN, {"call": call, "later": pause_ms})
