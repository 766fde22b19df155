"""Puts the gateway together, and takes it apart in an order that drops no request."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from wakeful_api.contract.errors import ErrorCode, Problem
from wakeful_api.contract.signing import Signer, Verifier
from wakeful_api.http.server import bind, is_loopback, serve_app
from wakeful_api.telemetry import tracing
from wakeful_gateway.app import internal_app, public_app
from wakeful_gateway.auth.keyring import KeyRing
from wakeful_gateway.balancer.manager import Fleet
from wakeful_gateway.catalog import Catalog
from wakeful_gateway.console import GatewayConsole
from wakeful_gateway.metrics import GatewayMetrics
from wakeful_gateway.proxy.directory import GatewayDirectory
from wakeful_gateway.proxy.request import Means
from wakeful_gateway.settings import GatewaySettings
from wakeful_gateway.transport.client import ReplicaClient

if TYPE_CHECKING:
    from wakeful_gateway.databricks.management import Management

logger = logging.getLogger(__name__)

_STOPPING = Problem(
    code=ErrorCode.GATEWAY_STOPPING,
    message="The gateway stopped before this request was done. Send it again.",
    retry_after_s=1,
)
# For the last error event, or the last report, to be written before connections are cut.
_LAST_WORDS_S = 1.0


@dataclass(frozen=True)
class Gateway:
    port: int
    internal_port: int


@asynccontextmanager
async def serving(
    settings: GatewaySettings,
    catalog: Catalog,
    signer: Signer,
    is_listed: Callable[[], bool] = lambda: True,
    management: "Management | None" = None,
) -> AsyncIterator[Gateway]:
    """Serves inside the block, ready once `is_listed`. Raises `ListenError` or `KeyFileError`.

    When the block ends, readiness fails, new requests are still taken for a moment, and then the
    open ones finish. Demand is reported to the last, or a held request would never be answered.
    If the block raises, the gateway stops at once.
    """
    keys = KeyRing(settings.keys_file) if settings.keys_file else None
    if keys is None and not is_loopback(settings.host):
        logger.warning("There is no keys file: whoever reaches the port may call every endpoint")
    is_stopping = False

    def is_ready() -> bool:
        return is_listed() and not is_stopping

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        stack.enter_context(tracing.exporting("wakeful-gateway"))
        public = stack.enter_context(bind(settings.host, settings.port))
        internal_host = settings.internal_host or settings.host
        internal = stack.enter_context(bind(internal_host, settings.internal_port))
        client = await enter(ReplicaClient.connect(signer, settings.replica_timeout_seconds))
        tasks = await enter(background_tasks())
        if keys:
            stack.callback(tasks.create_task(keys.follow(), name="keys file").cancel)
        if management:
            stack.callback(tasks.create_task(management.run(), name="management").cancel)
        metrics = GatewayMetrics()
        fleet = Fleet(settings, catalog, client, metrics, tasks)

        verifier = Verifier(signer.public_key, settings.pod_uid)
        own_app = internal_app(fleet, metrics, verifier, is_ready)
        internal_port = await enter(serve_app(own_app, internal, drain_seconds=_LAST_WORDS_S))
        stack.callback(fleet.close, _STOPPING)
        stack.enter_context(catalog.listening(fleet.refresh))

        jobs, open_desk = None, None
        if settings.jobs_database:
            # SQLAlchemy is imported only for this.
            from wakeful_gateway.jobs.api.handlers import Desk
            from wakeful_gateway.jobs.worker.service import Jobs

            means = Means(settings, client, fleet.budget, None)
            jobs = await enter(Jobs.running(fleet, means, metrics))
            stack.enter_context(catalog.listening(jobs.refresh))
            open_desk = partial(Desk.open, jobs)

        def give_up() -> None:
            fleet.close(_STOPPING)
            client.interrupt(_STOPPING)

        directory = GatewayDirectory(settings, catalog, fleet, client, keys, is_listed, is_ready)
        console = GatewayConsole(directory, metrics.tallies)
        stack.callback(tasks.create_task(console.recorder.run(), name="traffic").cancel)
        app = public_app(directory, metrics, console, open_desk, management)
        cut_after_s = settings.drain_seconds + _LAST_WORDS_S
        stall_s = settings.client_timeout_seconds
        async with serve_app(app, public, drain_seconds=cut_after_s, stall_s=stall_s) as port:
            yield Gateway(port, internal_port)
            is_stopping = True
            if jobs:
                jobs.stop()
            await asyncio.sleep(settings.shutdown_delay_seconds)
            give_up_at = (loop := asyncio.get_running_loop()).time() + settings.drain_seconds
            timer = loop.call_at(give_up_at, give_up)
            stack.callback(timer.cancel)
        if jobs:
            await jobs.drain(until=give_up_at)


@asynccontextmanager
async def background_tasks() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that lets a lone exception through as itself, for callers to catch by type."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except ExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        raise group.exceptions[0] from group.exceptions[0].__cause__
