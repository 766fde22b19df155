"""SQLite, with one thread that writes, and two that read so that a long count delays no poll.

The steps that arrive while a thread is busy become its next transaction, so under load many
writes share one flush to the disk.
"""

import asyncio
import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, NullPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from wakeful_gateway.jobs.store.database import DISK_FULL, PATIENCE_S, Database, Step, T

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
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=NullPool, hide_parameters=True
        )
        self._readers = [_Lane(engine, "BEGIN") for _ in range(2)]
        self._writer = _Lane(engine, "BEGIN IMMEDIATE")

    async def close(self) -> None:
        await super().close()
        for lane in (*self._readers, self._writer):
            await lane.close()

    async def _execute(self, step: Step[T], *, writes: bool) -> T:
        lane = self._writer if writes else max(self._readers, key=_Lane.busy_since)
        result: T = await lane.add(step)
        return result

    def _exclude_others(self, connection: Connection) -> None:
        """Every write does."""

    def _cause(self, error: Any) -> str:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return _CAUSES.get(code, "its file cannot be used")

    def _connect(self) -> sqlite3.Connection:
        with suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)  # it will hold prompts
        connection = sqlite3.connect(self._path, timeout=PATIENCE_S / 2, isolation_level=None)
        try:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection


class _Lane:
    def __init__(self, engine: Engine, begin: str) -> None:
        self._engine = engine
        self._begin = begin
        self._thread = ThreadPoolExecutor(1, "job store")
        self._connection: Connection | None = None
        self._waiting: list[tuple[Step[Any], asyncio.Future[Any]]] = []
        self._working: asyncio.Task[None] | None = None
        self._began_at = 0.0

    def busy_since(self) -> float:
        return self._began_at if self._working else math.inf

    def add(self, step: Step[Any]) -> asyncio.Future[Any]:
        self._waiting.append((step, future := asyncio.get_running_loop().create_future()))
        if self._working is None:
            self._working = asyncio.create_task(self._work(), name="job store")
        return future

    async def close(self) -> None:
        if self._working:
            await self._working
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown()

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while batch := [each for each in self._waiting if not each[1].cancelled()]:
            self._waiting, self._began_at = [], loop.time()
            steps = [step for step, _ in batch]
            outcomes = await loop.run_in_executor(self._thread, self._transact, steps)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if not future.cancelled():
                    is_error = isinstance(outcome, Exception)
                    (future.set_exception if is_error else future.set_result)(outcome)
        self._waiting, self._working = [], None

    def _transact(self, steps: list[Step[Any]]) -> list[Any]:
        """Each step's result or exception. One step's failure is not the others'."""
        outcomes = []
        try:
            connection = self._connection = self._connection or self._engine.connect()
            connection.exec_driver_sql(self._begin)
        except (SQLAlchemyError, OSError) as error:
            self._disconnect()
            return [error] * len(steps)
        try:
            for step in steps:
                outcomes.append(step(connection))
            connection.commit()
        except Exception as error:
            try:
                connection.rollback()
                connection.connection.rollback()  # SQLAlchemy takes a failed commit for ended
            except (SQLAlchemyError, sqlite3.Error):
                self._disconnect()
            return [self._transact([step])[0] for step in steps] if len(steps) > 1 else [error]
        return outcomes

    def _disconnect(self) -> None:
        if self._connection:
            with suppress(SQLAlchemyError):
                self._connection.close()
        self._connection = None
