"""Keeps a running replica's LoRA adapters as the operator wants them, and lends them to requests.

Each name has a task of its own, so a slow download or a broken adapter holds up no other. A name
is one user of its version and each request is another, so an old version outlives its last answer
and no more.
"""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from wakeful_api.contract.adapters import AdapterReport, AdapterSet, AdapterSource, WantedAdapter
from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError
from wakeful_api.http.backoff import backoff_delay
from wakeful_runtime.model_store.adapters import AdapterStore
from wakeful_runtime.utils.background import to_daemon_thread

_INITIAL_RETRY_S, _MAX_RETRY_S = 2, 300
# How long a request waits for an adapter that is on its way.
_ARRIVAL_TIMEOUT_S = 10

_Source = TypeVar("_Source", bound=AdapterSource)


class AdapterManager:
    """It belongs to the event loop, and takes over the versions that the replica started with."""

    def __init__(
        self, store: AdapterStore, on_change: Callable[[], None], *, is_live: bool
    ) -> None:
        """Without `is_live` the engine loads nothing more, and `update` must not be called."""
        self._store, self._on_change, self._is_live = store, on_change, is_live
        self._wanted = store.wanted
        self._reports = {each.name: each for each in store.reports}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._pending: set[str] = set()
        self._has_changed = asyncio.Event()
        self._on_unloaded = partial(asyncio.get_running_loop().call_soon_threadsafe, on_change)
        for each in self._wanted.adapters:
            if is_live and self._reports[each.name].failure:
                self._start(each, first_attempt=1)

    @property
    def reports(self) -> list[AdapterReport]:
        """In the order of the spec."""
        names = (each.name for each in (*self._wanted.adapters, *self._store.required))
        return [self._reports[name] for name in names if name in self._reports]

    @property
    def set_id(self) -> str | None:
        """As `Info.adapter_set`."""
        if not self._is_live:
            return None
        return "loading" if self._pending else self._wanted.id

    def update(self, wanted: AdapterSet) -> None:
        before = {each.name: each for each in self._wanted.adapters}
        after = {each.name: each for each in wanted.adapters}
        self._wanted = wanted
        for name in before.keys() | after.keys():
            if before.get(name) == after.get(name):
                continue
            if task := self._tasks.pop(name, None):
                task.cancel()
            if name in after:
                self._pending.add(name)
                self._start(after[name])
            else:
                self._record(name, None)
        self._notify()

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    @asynccontextmanager
    async def use(
        self, name: str, version: str | None = None, *, is_resume: bool = False
    ) -> AsyncIterator[str]:
        """Yields the digest of a version that stays loaded meanwhile. Raises `RequestError`."""
        if is_resume and not version and any(it.name == name for it in self._wanted.retired):
            raise _version_lost(name, "The request does not say which that was.")
        digest = await (self._acquire_version(name, version) if version else self._acquire(name))
        try:
            yield digest
        finally:
            self._release(digest)

    async def _acquire(self, name: str) -> str:
        def current() -> str | None:
            return self._reports[name].digest if name in self._reports else None

        await self._wait_until(lambda: current() or name not in self._pending)
        if (digest := current()) and self._store.retain(digest):
            return digest
        if (report := self._reports.get(name)) and report.failure:
            message = f"The adapter {name} is not loaded. {report.failure.message}"
        elif name in self._pending:
            message = f"The adapter {name} is still loading."
        else:
            known = ", ".join(each.name for each in self.reports if each.digest) or "none"
            message = f"There is no adapter {name[:200]!r}. The model has: {known}."
        raise RequestError(ErrorCode.MODEL_NOT_FOUND, message, field="adapter")

    async def _acquire_version(self, name: str, digest: str) -> str:
        """The replica that began the answer may have been behind this one, or ahead of it."""

        def find() -> AdapterSource | None:
            known = (*self._wanted.versions, *self._reports.values())
            return next((each for each in known if each.digest == digest), None)

        if self._store.retain(digest):
            return digest
        if self._is_live:
            await self._wait_until(find)
        if not (self._is_live and (source := find())):
            raise _version_lost(name, "This replica does not know it.")
        try:
            await self._on_thread(partial(self._store.acquire, source))
        except FatalError as error:
            raise _version_lost(name, error.failure.message) from None
        self._on_change()
        return digest

    def _start(self, wanted: WantedAdapter, first_attempt: int = 0) -> None:
        loading = self._load(wanted, first_attempt)
        self._tasks[wanted.name] = asyncio.create_task(loading, name=f"adapter {wanted.name}")

    async def _load(self, wanted: WantedAdapter, first_attempt: int) -> None:
        """A failure is retried, since files may yet arrive, and memory may be freed."""
        for attempt in itertools.count(first_attempt):
            if attempt:
                delay_s = backoff_delay(attempt - 1, initial_s=_INITIAL_RETRY_S, max_s=_MAX_RETRY_S)
                await asyncio.sleep(delay_s)
            report = await self._on_thread(partial(self._store.resolve, wanted))
            self._record(wanted.name, report)
            self._notify()
            if not report.failure:
                return

    async def _on_thread(self, acquire: Callable[[], _Source]) -> _Source:
        """A thread cannot be cancelled, so what it acquires too late is released."""

        def release(late: asyncio.Future[_Source]) -> None:
            if not late.exception():
                self._release(late.result().digest)

        acquiring = to_daemon_thread("adapter", acquire)
        try:
            return await asyncio.shield(acquiring)
        except asyncio.CancelledError:
            acquiring.add_done_callback(release)
            raise

    def _record(self, name: str, report: AdapterReport | None) -> None:
        self._pending.discard(name)
        if old := self._reports.pop(name, None):
            self._release(old.digest)
        if report:
            self._reports[name] = report

    def _release(self, digest: str | None) -> None:
        if digest:
            self._store.release(digest, self._on_unloaded)

    def _notify(self) -> None:
        self._has_changed.set()
        self._has_changed.clear()
        self._on_change()

    async def _wait_until(self, condition: Callable[[], object]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_ARRIVAL_TIMEOUT_S):
                while not condition():
                    await self._has_changed.wait()


def _version_lost(name: str, cause: str) -> RequestError:
    message = f"The answer began with another version of the adapter {name[:200]}. {cause}"
    return RequestError(ErrorCode.MODEL_NOT_FOUND, message, field="adapter")
