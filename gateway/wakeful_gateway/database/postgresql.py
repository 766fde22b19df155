"""PostgreSQL, with a transaction for each operation that writes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import asyncpg
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine

from wakeful_gateway.database.base import DISK_FULL, TIMEOUT_S, Database, Operation, Schema, T

_READERS, _WRITERS = 3, 7
_MIGRATION_LOCK = int.from_bytes(b"wakeful")
_DEADLOCK = "40P01"
# By the prefix of the SQLSTATE.
_CAUSES = {
    "53100": DISK_FULL,
    "53300": "it has too many connections",
    "25006": "it is read-only",
    "28": "it refuses the gateway's user or password",
    "3D": "the database that its URL names does not exist",
    "42501": "the gateway's user lacks a privilege",
    "08": "it cannot be reached",
    "57P": "it is starting or stopping",
}


class PostgreSQL(Database):
    driver_errors = (*Database.driver_errors, asyncpg.PostgresError, asyncpg.InterfaceError)

    def __init__(self, url: str, schemas: Sequence[Schema]) -> None:
        """The driver reads the URL itself, and so knows libpq's options, such as `sslmode`."""
        super().__init__(schemas)
        self._url = url
        # Readers have their own pool, so that a poll takes one round trip and waits for no lock.
        self._readers = _FairPool(self._connect, _READERS, isolation_level="AUTOCOMMIT")
        self._writers = _FairPool(self._connect, _WRITERS)

    async def close(self) -> None:
        await super().close()
        await asyncio.gather(self._readers.close(), self._writers.close())

    async def _execute(self, operation: Operation[T], *, writes: bool) -> T:
        return await (self._writers if writes else self._readers).run(operation)

    async def _connect(self) -> Any:
        try:
            connection = await asyncpg.connect(
                self._url, timeout=TIMEOUT_S / 2, command_timeout=4 * TIMEOUT_S
            )
        except ValueError:  # whose text may hold the password
            raise self._report_outage("its URL is not valid") from None
        except TimeoutError:
            raise ConnectionError("The connection timed out") from None
        # Otherwise a gateway that dies within a transaction would keep its rows locked.
        await connection.execute(f"SET idle_in_transaction_session_timeout = '{TIMEOUT_S:g}s'")
        return connection

    def _lock_for_migration(self, connection: Connection) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))

    def _describe_error(self, error: Any) -> str:
        if not (code := getattr(error, "sqlstate", None)):
            return "it cannot be reached"
        known = (cause for start, cause in _CAUSES.items() if code.startswith(start))
        return next(known, f"it reports error {code}")


class _FairPool:
    """First come, first served. SQLAlchemy's pool lets newcomers pass, which starves some calls."""

    def __init__(self, connect: Callable[[], Awaitable[Any]], size: int, **options: Any) -> None:
        self._semaphore = asyncio.Semaphore(size)
        self._operations: set[asyncio.Task[Any]] = set()
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=connect,
            pool_size=size,
            hide_parameters=True,
            **options,
        )

    async def run(self, operation: Operation[T]) -> T:
        await self._semaphore.acquire()
        # In a task of its own, since a cancelled statement costs its connection.
        task = asyncio.create_task(self._transact(operation), name="job store")
        self._operations.add(task)
        task.add_done_callback(self._on_done)
        return await asyncio.shield(task)

    async def close(self) -> None:
        if self._operations:
            await asyncio.wait(self._operations, timeout=TIMEOUT_S)
        await self._engine.dispose()

    async def _transact(self, operation: Operation[T], *, may_retry: bool = True) -> T:
        async with self._engine.connect() as connection:
            try:
                result = await connection.run_sync(operation)
            except DBAPIError as error:
                # The server may have restarted since the connection was last used.
                is_deadlock = getattr(error.orig, "sqlstate", None) == _DEADLOCK
                if not (may_retry and (error.connection_invalidated or is_deadlock)):
                    raise
            except TimeoutError:
                await connection.invalidate()
                raise
            else:
                await connection.commit()
                return result
        return await self._transact(operation, may_retry=False)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._operations.remove(task)
        self._semaphore.release()
        if not task.cancelled():
            task.exception()
