"""A replica whose model runs in the engine's own server: it fetches, starts, watches and stops."""

import asyncio
import logging
import secrets
import shlex
import signal
import socket
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from wakeful_api.contract import launching
from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import ReplicaState, RuntimeSettings, Stage
from wakeful_api.http.server import bind
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.status import Download, FailureReason
from wakeful_runtime.backends.servers.process import LaunchSpec, ServerExit, ServerProcess, launched
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.server.backend import BaseBackend
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.machine import thread_count

if TYPE_CHECKING:
    from wakeful_runtime.backends.servers.client import ServerClient

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_FIRST_POLL_S, _SLOWEST_POLL_S, _WATCH_POLL_S = 0.01, 0.25, 10.0
_LAST_WORDS_S = 1.0
_NO_PROGRAM = 127
_MOST_CHARACTERS = 600


@dataclass(frozen=True, slots=True)
class ServerAddress:
    """Where the server is to listen, on loopback."""

    port: int
    key: str
    """Keeps out other programs and web pages, where loopback is a whole machine's."""


class ServerBackend(BaseBackend):
    """An engine gives it `_prepare` and `_describe`, and answers calls through `_client`."""

    ENGINE: ClassVar[Engine]
    HOW_TO_GET: ClassVar[str]
    """What to do where the program is missing."""
    STARTS: ClassVar[int] = 1
    """How many it gets, while each ends in loading for no known cause."""

    def __init__(
        self,
        settings: RuntimeSettings,
        cache: ModelCache,
        *,
        pins: Mapping[str, str],
        tuning: Tuning | None = None,
        limits: Limits | None = None,
        listener: socket.socket | None = None,
        queue_size: int = 0,
        max_requests: int | None = None,
        on_download: Callable[[Download], None] = lambda _: None,
        on_ready: Callable[[], None] = lambda: None,
    ) -> None:
        """The launcher in the pod calls `listener`. With none, the server is a child process."""
        super().__init__(queue_size=queue_size, max_requests=max_requests)
        tuning = tuning or Tuning()
        self._settings, self._limits = settings, limits or Limits()
        self._tuning = replace(tuning, threads=tuning.threads or thread_count())
        self._cache, self._listener = cache, listener
        self._on_download, self._on_ready = on_download, on_ready
        tell = asyncio.get_running_loop().call_soon_threadsafe
        self._store = ModelStore(cache, pins, lambda download: tell(self._show_download, download))
        self._program = launching.PROGRAMS[self.ENGINE][0]
        self._failed_checks = 0
        self._client: ServerClient
        self._server: ServerProcess

    @abstractmethod
    def _prepare(self, address: ServerAddress) -> LaunchSpec:
        """On a thread: checks the settings, and fetches through `_store`. Raises `FatalError`."""

    def _prepare_meanwhile(self) -> None:
        """On a thread, while the server loads: what only the adapter needs."""

    @abstractmethod
    async def _describe(self) -> Info:
        """The server is healthy by now."""

    def _explain(self, ending: ServerExit) -> FatalError | None:
        """The cause, if the server's output names a known one."""
        return None

    def _refusal(self, status: int, said: Any) -> RequestError:
        from wakeful_runtime.backends.servers.client import refusal

        return refusal(status, said)

    def is_hung(self) -> bool:
        return self._failed_checks * _WATCH_POLL_S > self._limits.max_step_seconds

    async def _serve(self) -> None:
        if not (self._listener or launching.is_installed(self.ENGINE)):
            raise self._missing()  # before a download that may take an hour
        with bind(LOOPBACK, 0) as free:
            address = ServerAddress(free.getsockname()[1], secrets.token_urlsafe())
            order = await asyncio.wrap_future(
                in_background("download", partial(self._prepare, address))
            )
        self._set_state(ReplicaState(stage=Stage.LOADING))
        try:
            for _ in range(self.STARTS):
                error = self._failure(await self._run_server(order, address))
                is_unexplained = error.failure.reason is FailureReason.RUNTIME_CRASHED
                if self.is_past_loading.is_set() or not is_unexplained:
                    break
            raise error
        finally:
            self._begin_draining()
            self._cache.close()

    async def _run_server(self, order: LaunchSpec, address: ServerAddress) -> ServerExit:
        logger.info("Starting %s %s", self._program, shlex.join(order.arguments))
        async with launched(self.ENGINE, order, self._listener) as self._server:
            ending = asyncio.create_task(self._server.ending(), name="server")
            serving = asyncio.create_task(self._use_server(address), name="adapter")
            try:
                await asyncio.wait([ending, serving], return_when=asyncio.FIRST_COMPLETED)
                if self.is_past_loading.is_set():
                    self._begin_draining()
                if serving.done() and (error := serving.exception()):
                    # A broken call may be heard of before the death that broke it.
                    if _is_loss(error):
                        await asyncio.wait([ending], timeout=_LAST_WORDS_S)
                    if not ending.done():
                        raise error
                return ending.result()
            finally:
                for task in (ending, serving):
                    task.cancel()
                await asyncio.wait([ending, serving])

    async def _use_server(self, address: ServerAddress) -> None:
        # Imported here so that the server loads meanwhile.
        from wakeful_runtime.backends.servers.client import ServerClient

        self._client = ServerClient(address.port, address.key, self._refusal)
        async with aclosing(self._client):
            await asyncio.wrap_future(in_background("prepare", self._prepare_meanwhile))
            pause_s = _FIRST_POLL_S
            while not await self._client.is_healthy():  # noqa: ASYNC110
                await asyncio.sleep(pause_s := min(pause_s * 1.05, _SLOWEST_POLL_S))
            self._announce(await self._describe())
            while True:
                await asyncio.sleep(_WATCH_POLL_S)
                is_healthy = await self._client.is_healthy()
                self._failed_checks = 0 if is_healthy else self._failed_checks + 1

    def _announce(self, info: Info) -> None:
        if (load_s := self._mark_ready(info)) is not None:
            logger.info(
                "%s is ready in %s after %.1f s, with a context of %d tokens.",
                *(info.model.name, self._program, load_s, info.model.context_length),
            )
            self._on_ready()

    def _show_download(self, download: Download) -> None:
        if self._set_state(ReplicaState(stage=Stage.DOWNLOADING, download=download)):
            self._on_download(download)

    def _missing(self) -> FatalError:
        message = f"There is no {self._program} on PATH. {self.HOW_TO_GET}"
        return FatalError(FailureReason.INVALID_SPEC, message)

    def _failure(self, ending: ServerExit) -> FatalError:
        program, status, last = self._program, ending.status, "".join(ending.lines[-1:])
        if status == _NO_PROGRAM and last.endswith(f"{program}: not found"):
            return self._missing()
        if status is None or status == 128 + signal.SIGKILL:
            return FatalError(
                FailureReason.OUT_OF_MEMORY,
                f"{program} was killed, most likely for want of memory. Give it more, or lower"
                " maxContext, or choose a smaller model.",
            )
        if known := self._explain(ending):
            return known
        how = f"exited with status {status}"
        with suppress(ValueError):
            how = f"ended on {signal.Signals(status - 128).name}"
        words = f" Its last words: {last[-_MOST_CHARACTERS:].rstrip('.')}." if last else ""
        return FatalError(
            FailureReason.RUNTIME_CRASHED, f"{program} {how}.{words} The runtime's log has more."
        )


def _is_loss(error: BaseException) -> bool:
    return isinstance(error, RequestError) and error.problem.code is ErrorCode.REPLICA_LOST
