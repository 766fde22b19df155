"""Runs the store's steps on SQLite or PostgreSQL, and turns their troubles into one clear 503.

A step is a plain function of a connection. It may be run twice, and once begun it is not cut short
when its caller leaves. Nothing connects before the first step: a gateway starts without its store.
"""

import asyncio
import importlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import SQLAlchemyError

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_gateway.jobs.store.schema import VERSION, VERSION_TABLE

logger = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
Step = Callable[[Connection], T]

PATIENCE_S = 8.0
"""RunPod's SDK gives up on a call after ten."""
DISK_FULL = "its disk is full"


class StoreDown(RequestError):
    def __init__(self, cause: str) -> None:
        message = f"The job store is unavailable: {cause}. Jobs that it has accepted are kept."
        super().__init__(ErrorCode.STORE_UNAVAILABLE, message, retry_after_s=5)


class Database(ABC):
    troubles: tuple[type[Exception], ...] = (SQLAlchemyError, OSError)

    def __init__(self) -> None:
        self._opening: asyncio.Task[None] | None = None
        self._is_open = False
        self._complaint: str | None = None
        self._do_reads_fail = False
        """A full disk leaves them alone, and then only a write can show that all is well."""

    @property
    def is_well(self) -> bool:
        return self._is_open and self._complaint is None

    async def read(
        self, step: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Raises `StoreDown`, or the step's own `RequestError`."""
        return await self._run(lambda connection: step(connection, *args, **kwargs), False)

    async def write(
        self, step: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Returns once it is durable. After a `StoreDown` it may or may not have taken effect."""
        return await self._run(lambda connection: step(connection, *args, **kwargs), True)

    async def close(self) -> None:
        if self._opening:
            self._opening.cancel()
            await asyncio.gather(self._opening, return_exceptions=True)

    @abstractmethod
    async def _execute(self, step: Step[T], *, writes: bool) -> T: ...

    @abstractmethod
    def _exclude_others(self, connection: Connection) -> None:
        """From migrating, until this transaction ends."""

    @abstractmethod
    def _cause(self, error: Any) -> str:
        """The driver's error, in words that any caller may read."""

    async def _run(self, step: Step[T], writes: bool) -> T:
        try:
            async with asyncio.timeout(PATIENCE_S):
                if not self._is_open:
                    await self._join_opening()
                result = await self._execute(step, writes=writes)
        except TimeoutError:
            self._do_reads_fail |= not writes
            raise self._complain(f"it did not answer in {PATIENCE_S:g} s") from None
        except self.troubles as error:
            self._do_reads_fail |= not writes
            self._is_open = False  # what comes back may be another database, or an empty one
            error = getattr(error, "orig", None) or error
            # The lines after the first may quote a row.
            raise self._complain(self._cause(error), str(error).partition("\n")[0]) from None
        if self._complaint and (writes or self._do_reads_fail):
            self._complaint, self._do_reads_fail = None, False
            logger.info("The job store is back")
        return result

    async def _join_opening(self) -> None:
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._open(), name="open the job store")
            self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(self._opening)

    async def _open(self) -> None:
        if await self._execute(_version, writes=False) != VERSION:
            # Alembic takes long enough to import that streams would notice.
            await asyncio.to_thread(importlib.import_module, f"{__package__}.migrations")
            await self._execute(self._migrate, writes=True)
        self._is_open = True

    def _migrate(self, connection: Connection) -> None:
        from wakeful_gateway.jobs.store import migrations

        self._exclude_others(connection)
        try:
            migrations.upgrade(connection)
        except migrations.UnknownVersion as error:
            cause = f"a newer release has moved it to schema {error}, and this one has {VERSION}"
            raise self._complain(cause) from None

    def _complain(self, cause: str, detail: str = "") -> StoreDown:
        if cause != self._complaint:
            logger.error("The job store is unavailable: %s. %s", cause, detail)
        self._complaint = cause
        return StoreDown(cause)


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.execute(text(f"SELECT version_num FROM {VERSION_TABLE}")).scalar()
