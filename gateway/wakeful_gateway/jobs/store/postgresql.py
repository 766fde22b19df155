"""PostgreSQL, with a transaction for each step that writes."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import asyncpg
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import create_async_engine

from wakeful_gateway.jobs.store.database import DISK_FULL, PATIENCE_S, Database, Step, T

_READERS, _WRITERS = 3, 7
_MIGRATION_LOCK = int.from_bytes(b"wakeful")
_DEADLOCK = "40P01"
# By the start of the SQLSTATE.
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
    troubles = (*Database.troubles, asyncpg.PostgresError, asyncpg.InterfaceError)

    def __init__(self, url: str) -> None:
        """The driver reads the URL itself, and so knows libpq's options, such as `sslmode`."""
        super().__init__()
        self._url = url
        # Apart, so that a poll waits for no lock or flush, and takes one round trip.
        self._readers = _Pool(self._connect, _READERS, isolation_level="AUTOCOMMIT")
        self._writers = _Pool(self._connect, _WRITERS)

    async def close(self) -> None:
        await super().close()
        await asyncio.gather(self._readers.close(), self._writers.close())

    async def _execute(self, step: Step[T], *, writes: bool) -> T:
        return await (self._writers if writes else self._readers).run(step)

    async def _connect(self) -> Any:
        try:
            connection = await asyncpg.connect(
                self._url, timeout=PATIENCE_S / 2, command_timeout=4 * PATIENCE_S
            )
        except ValueError:  # whose text may hold the password
            raise self._complain("its URL is not valid") from None
        except TimeoutError:
            raise ConnectionError("The connection timed out") from None
        # Or a gateway that vanishes within a transaction would keep its rows locked.
        await connection.execute(f"SET idle_in_transaction_session_timeout = '{PATIENCE_S:g}s'")
        return connection

    def _exclude_others(self, connection: Connection) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))

    def _cause(self, error: Any) -> str:
        if not (code := getattr(error, "sqlstate", None)):
            return "it cannot be reached"
        known = (cause for start, cause in _CAUSES.items() if code.startswith(start))
        return next(known, f"it reports error {code}")


class _Pool:
    """Steps take turns. SQLAlchemy's pool lets newcomers pass, which under load starves some."""

    def __init__(self, connect: Callable[[], Awaitable[Any]], size: int, **options: Any) -> None:
        self._turns = asyncio.Semaphore(size)
        self._steps: set[asyncio.Task[Any]] = set()
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=connect,
            pool_size=size,
            hide_parameters=True,
            **options,
        )

    async def run(self, step: Step[T]) -> T:
        await self._turns.acquire()
        # In a task of its own, since a cancelled statement costs its connection.
        self._steps.add(task := asyncio.create_task(self._transact(step), name="job store"))
        task.add_done_callback(self._forget)
        return await asyncio.shield(task)

    async def close(self) -> None:
        if self._steps:
            await asyncio.wait(self._steps, timeout=PATIENCE_S)
        await self._engine.dispose()

    async def _transact(self, step: Step[T], *, may_repeat: bool = True) -> T:
        async with self._engine.connect() as connection:
            try:
                result = await connection.run_sync(step)
            except DBAPIError as error:
                # The server may have restarted since the connection was last used.
                is_deadlock = getattr(error.orig, "sqlstate", None) == _DEADLOCK
                if not (may_repeat and (error.connection_invalidated or is_deadlock)):
                    raise
            except TimeoutError:
                await connection.invalidate()
                raise
            else:
                await connection.commit()
                return result
        return await self._transact(step, may_repeat=False)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._steps.remove(task)
        self._turns.release()
        if not task.cancelled():
            task.exception()
