"""PostgreSQL, with a transaction for each operation that writes."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any

import asyncpg
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine

from wakeful_gateway.database.base import DISK_FULL, TIMEOUT_S, Database, Operation, Schema, T
from wakeful_gateway.database.postgresql_url import InvalidUrl, PostgresqlUrl, read_url

_READERS, _WRITERS = 3, 7
_MIGRATION_LOCK = int.from_bytes(b"wakeful")
_DEADLOCK = "40P01"
# Without it, a gateway that dies within a transaction would keep its rows locked.
_IDLE_LIMIT = f"idle_in_transaction_session_timeout = '{TIMEOUT_S:g}s'"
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
        super().__init__(schemas)
        self._url_text = url
        self._is_pooled = False
        """Whether a pooler such as PgBouncer may run each transaction in another session."""
        # Readers have their own pool, so that a poll takes one round trip and waits for no lock.
        self._readers = _FairPool(self._connect, _READERS, isolation_level="AUTOCOMMIT")
        self._writers = _FairPool(self._connect, _WRITERS)

    async def close(self) -> None:
        await super().close()
        await asyncio.gather(self._readers.close(), self._writers.close())

    async def _execute(self, operation: Operation[T], *, writes: bool) -> T:
        def write(connection: Connection) -> T:
            if self._is_pooled:
                connection.exec_driver_sql(f"SET LOCAL {_IDLE_LIMIT}")
            return operation(connection)

        return await (self._writers.run(write) if writes else self._readers.run(operation))

    @cached_property
    def _url(self) -> PostgresqlUrl:
        try:
            return read_url(self._url_text)
        except InvalidUrl as error:
            raise self._report_outage(f"its URL is not valid: {error}") from None

    async def _connect(self) -> Any:
        self._is_pooled |= self._url.is_pooled
        if not self._is_pooled:
            connection = await self._open_connection()
            try:
                # A pooler makes up the process id that it announces to its client.
                query = f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid()}"
                if await connection.execute(query) == "SELECT 1":
                    await connection.execute(f"SET {_IDLE_LIMIT}")
                    return connection
            except BaseException:
                connection.terminate()
                raise
            self._is_pooled = True
            await connection.close()
        # Prepared statements, like settings, would stay behind in a session that others get.
        return await self._open_connection(statement_cache_size=0)

    async def _open_connection(self, **options: int) -> Any:
        timeout_s = self._url.connect_timeout_s or TIMEOUT_S / 2
        try:
            return await asyncpg.connect(
                self._url.dsn, timeout=timeout_s, command_timeout=4 * TIMEOUT_S, **options
            )
        except ssl.SSLCertVerificationError as error:
            advice = f"{error.verify_message}. Check the host, and name the CA in sslrootcert."
            raise self._report_outage("its certificate cannot be verified", advice) from None
        except ValueError:  # whose text may hold the password
            raise self._report_outage("its URL is not valid") from None
        except TimeoutError:
            raise ConnectionError("The connection timed out") from None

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
