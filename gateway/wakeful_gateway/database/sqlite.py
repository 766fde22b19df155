"""SQLite, with one thread that writes, and two that read so that a long count delays no poll.

The operations that arrive while a thread is busy become its next transaction, so under load many
writes share one flush to the disk.
"""

import asyncio
import math
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from wakeful_gateway.database.base import DISK_FULL, TIMEOUT_S, Database, Operation, Schema, T

_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    "temp_store = MEMORY",  # a pod's root file system is read-only
    f"journal_size_limit = {2**26}",
)
_CAUSES = {
    sqlite3.SQLITE_FULL: DISK_FULL,
    sqlite3.SQLITE_IOERR: "its disk is full or failing",
    sqlite3.SQLITE_BUSY: "another program has locked it",
    sqlite3.SQLITE_READONLY: "its file is read-only",
    sqlite3.SQLITE_CORRUPT: "its file is damaged",
    sqlite3.SQLITE_NOTADB: "its file is no SQLite database",
}


class SQLite(Database):
    def __init__(self, path: Path | None, schemas: Sequence[Schema]) -> None:
        """Without a path it is in memory, where only the connection that writes can see it."""
        super().__init__(schemas)
        self._path = path
        engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=NullPool, hide_parameters=True
        )
        self._readers = [_BatchingThread(engine, "BEGIN") for _ in range(2 if path else 0)]
        self._writer = _BatchingThread(engine, "BEGIN IMMEDIATE")

    async def close(self) -> None:
        await super().close()
        for thread in (*self._readers, self._writer):
            await thread.close()

    async def _execute(self, operation: Operation[T], *, writes: bool) -> T:
        readers = () if writes else self._readers
        thread = max(readers, key=_BatchingThread.busy_since, default=self._writer)
        result: T = await thread.submit(operation)
        return result

    def _lock_for_migration(self, connection: Connection) -> None:
        """Every write already locks the whole file."""

    def _describe_error(self, error: Any) -> str:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return _CAUSES.get(code, "its file cannot be used")

    def _connect(self) -> sqlite3.Connection:
        if self._path:
            with suppress(FileExistsError):
                self._path.touch(0o600, exist_ok=False)  # it will hold prompts
        path = self._path or ":memory:"
        connection = sqlite3.connect(path, timeout=TIMEOUT_S / 2, isolation_level=None)
        try:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection


class _BatchingThread:
    def __init__(self, engine: Engine, begin: str) -> None:
        self._engine = engine
        self._begin = begin
        self._executor = ThreadPoolExecutor(1, "job store")
        self._connection: Connection | None = None
        self._waiting: list[tuple[Operation[Any], asyncio.Future[Any]]] = []
        self._task: asyncio.Task[None] | None = None
        self._began_at = 0.0

    def busy_since(self) -> float:
        return self._began_at if self._task else math.inf

    def submit(self, operation: Operation[Any]) -> asyncio.Future[Any]:
        self._waiting.append((operation, future := asyncio.get_running_loop().create_future()))
        if self._task is None:
            self._task = asyncio.create_task(self._run_batches(), name="job store")
        return future

    async def close(self) -> None:
        if self._task:
            await self._task
        await asyncio.wrap_future(self._executor.submit(self._disconnect))
        self._executor.shutdown()

    async def _run_batches(self) -> None:
        loop = asyncio.get_running_loop()
        while batch := [each for each in self._waiting if not each[1].cancelled()]:
            self._waiting, self._began_at = [], loop.time()
            operations = [operation for operation, _ in batch]
            outcomes = await loop.run_in_executor(self._executor, self._transact, operations)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if not future.cancelled():
                    is_error = isinstance(outcome, Exception)
                    (future.set_exception if is_error else future.set_result)(outcome)
        self._waiting, self._task = [], None

    def _transact(self, operations: list[Operation[Any]]) -> list[Any]:
        """Returns each one's result or exception. If one fails, each is run again by itself."""
        outcomes = []
        try:
            connection = self._connection = self._connection or self._engine.connect()
            connection.exec_driver_sql(self._begin)
        except (SQLAlchemyError, OSError) as error:
            self._disconnect()
            return [error] * len(operations)
        try:
            for operation in operations:
                outcomes.append(operation(connection))
            connection.commit()
        except Exception as error:
            try:
                connection.rollback()
                connection.connection.rollback()  # SQLAlchemy skips it after a failed commit
            except (SQLAlchemyError, sqlite3.Error):
                self._disconnect()
            if len(operations) == 1:
                return [error]
            return [self._transact([operation])[0] for operation in operations]
        return outcomes

    def _disconnect(self) -> None:
        if self._connection:
            with suppress(SQLAlchemyError):
                self._connection.close()
        self._connection = None
