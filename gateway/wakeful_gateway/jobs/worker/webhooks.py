"""Calls the webhooks of finished jobs. The calls wait in the store, so any gateway can send one."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress

from sqlalchemy import BigInteger, bindparam, delete, select, update

from wakeful_api.contract import urls
from wakeful_api.contract.errors import RequestError
from wakeful_api.dialects.body import invalid_field
from wakeful_gateway.database.base import Database, StoreUnavailable
from wakeful_gateway.database.clock import NOW
from wakeful_gateway.jobs.metrics import JobMetrics
from wakeful_gateway.jobs.store.completion import AnyRow, Rows
from wakeful_gateway.jobs.store.schema import webhooks
from wakeful_gateway.settings import GatewaySettings

logger = logging.getLogger(__name__)

_MAX_TRIES = 3
_LEASE_BATCH = 4
_MAX_CALLS = 64
# With this limit, a receiver that hangs delays only its own endpoint's calls.
_MAX_CALLS_PER_QUEUE = 8

_POSTPONE = update(webhooks).values(due_at=NOW + bindparam("delay_ms", type_=BigInteger))
_DUE = (
    select(webhooks.c.id)
    .where(webhooks.c.due_at <= NOW, webhooks.c.queue.not_in(bindparam("busy", expanding=True)))
    .order_by(webhooks.c.due_at)
    .limit(_LEASE_BATCH)
    .with_for_update(skip_locked=True)
)
_LEASE = _POSTPONE.where(webhooks.c.id.in_(_DUE)).returning(webhooks)
_THE_CALL = webhooks.c.id == bindparam("call")
_RETRY_LATER = _POSTPONE.where(_THE_CALL).values(failures=webhooks.c.failures + 1)
_DELETE = delete(webhooks).where(_THE_CALL)


class WebhookSender:
    def __init__(
        self,
        database: Database,
        settings: GatewaySettings,
        metrics: JobMetrics,
        spawn: Callable[[Coroutine[None, None, None]], object],
    ) -> None:
        self.has_work = asyncio.Event()
        self._database = database
        self._metrics = metrics
        self._spawn = spawn
        self._url_rule = urls.UrlRule()
        self._timeout_s = settings.webhook_timeout_seconds
        self._retry_ms = int(1000 * settings.webhook_retry_seconds)
        self._lease_ms = int(1000 * (self._timeout_s + settings.job_lease_seconds))
        self._calls: Counter[str] = Counter()

    def check_url(self, url: str) -> None:
        if not url.isprintable():
            raise invalid_field("it holds a control character.", "webhook")
        try:
            urls.check(url, self._url_rule)
        except RequestError as error:
            message = str(error).replace("was not read", "cannot be called")
            raise invalid_field(message, "webhook") from None

    async def run(self) -> None:
        while True:
            await self.has_work.wait()
            self.has_work.clear()
            with suppress(StoreUnavailable):
                while self._calls.total() < _MAX_CALLS and (due := await self._lease_due()):
                    for call in due:
                        self._calls[call.queue] += 1
                        self._spawn(self._deliver(call))

    async def _lease_due(self) -> Rows:
        busy = [queue for queue, calls in self._calls.items() if calls >= _MAX_CALLS_PER_QUEUE]
        parameters = {"busy": busy, "delay_ms": self._lease_ms}
        return await self._database.write(lambda conn: conn.execute(_LEASE, parameters).all())

    async def _deliver(self, call: AnyRow) -> None:
        outcome = "delivered"
        try:
            body = call.body.encode()
            await urls.post(call.url, body, timeout_s=self._timeout_s, rule=self._url_rule)
        except RequestError as error:
            outcome = "retried" if call.failures + 1 < _MAX_TRIES else "abandoned"
            logger.warning("The webhook of job %s failed, and is %s. %s", call.id, outcome, error)
        finally:
            self._calls -= Counter([call.queue])
            self.has_work.set()
        self._metrics.count(self._metrics.webhooks, call.queue, outcome)
        with suppress(StoreUnavailable):  # then it is made again, when its lease ends
            statement = _RETRY_LATER if outcome == "retried" else _DELETE
            parameters = {"call": call.id, "delay_ms": self._retry_ms}
            await self._database.write(lambda conn: conn.execute(statement, parameters).rowcount)
