"""The backend whose jobs run in the user's process, in the pod's second container."""

import asyncio
import logging
import socket
import time
from collections.abc import AsyncGenerator

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError
from wakeful_api.contract.replica import ReplicaState, Stage
from wakeful_api.contract.running import Returned, RunEvent, RunRequest
from wakeful_api.http.server import serve_app
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.status import FailureReason, LoadedModel, Task
from wakeful_runtime.backends.handler.job import HandlerJob
from wakeful_runtime.backends.handler.limits import HandlerLimits
from wakeful_runtime.backends.handler.protocol import create_worker_app
from wakeful_runtime.backends.handler.worker import RunpodWorker
from wakeful_runtime.server.backend import STOPPED, BaseBackend

logger = logging.getLogger(__name__)

_CHECK_INTERVAL_S = 0.1
# The SDK sleeps for at most a second, so a worker that is silent for longer has exited.
_EXITED_AFTER_S = 1.2
_MAX_EXIT_WAIT_S = 5


class HandlerBackend(BaseBackend):
    """It is ready for as long as the worker polls for jobs."""

    def __init__(
        self, listener: socket.socket, token: str, limits: HandlerLimits, drain_seconds: float
    ) -> None:
        super().__init__()
        self._listener = listener
        self._token = token
        self._limits = limits
        self._drain_seconds = drain_seconds
        self._worker = RunpodWorker(self, limits)
        self._no_worker_since: float | None = time.monotonic()
        self._restart_needed_at: float | None = None

    def on_capacity(self, capacity: int) -> None:
        had_no_worker = self._no_worker_since is not None
        self._no_worker_since = None if capacity else time.monotonic()
        if self._restart_needed_at:
            return
        if not capacity:
            self._set_state(ReplicaState(stage=Stage.STARTING))
            return
        model = LoadedModel(name=Engine.HANDLER, task=Task.RUN)
        info = Info(engine=Engine.HANDLER, model=model, capacity=capacity, is_batched=False)
        logger.info("The handler is ready, with a concurrency of %d.", capacity)
        if had_no_worker:
            self._mark_ready(info)
        else:
            self._set_state(ReplicaState(stage=Stage.READY, info=info))

    def on_restart_needed(self, cause: str | None) -> None:
        if self.state.stage is Stage.READY:
            level = logging.WARNING if cause else logging.INFO
            logger.log(level, "%s It is replaced.", cause or "The handler asks for a fresh start.")
            self._restart_needed_at = time.monotonic()
            self.state = self.state.model_copy(update={"trouble": cause})
            self._begin_draining()

    async def _serve(self) -> None:
        app = create_worker_app(self._worker, self._token, self._limits)
        async with serve_app(app, self._listener):
            try:
                while True:
                    await asyncio.sleep(_CHECK_INTERVAL_S)
                    self._check()
            except asyncio.CancelledError:
                self._worker.shut_down(STOPPED)
                await self._wait_for_worker_exit()
                raise

    def _check(self) -> None:
        now, start_s = time.monotonic(), self._limits.handler_start_seconds
        self._worker.check()
        if self._restart_needed_at:
            if self._is_idle.is_set() or now - self._restart_needed_at > self._drain_seconds:
                self._worker.shut_down(STOPPED)
                self.state = self.state.model_copy(update={"stage": Stage.SPENT})
        elif self._no_worker_since and now - self._no_worker_since > start_s:
            raise FatalError(
                FailureReason.HANDLER_FAILED,
                f"The handler has not asked for a job in {start_s:g} s. Check that its command"
                " gets to runpod.serverless.start, or raise the chart's runtime.startupTimeout.",
            )

    async def _wait_for_worker_exit(self) -> None:
        """The worker gets SIGTERM only after our drain, and would log every poll that we missed."""
        started_at = time.monotonic()
        while self._worker.capacity and (now := time.monotonic()) - started_at < _MAX_EXIT_WAIT_S:
            if now - max(self._worker.last_seen_at, started_at) > _EXITED_AFTER_S:
                return
            await asyncio.sleep(_CHECK_INTERVAL_S)

    async def _run_job(self, request: RunRequest) -> AsyncGenerator[RunEvent, None]:
        job = HandlerJob(request)
        self._worker.submit(job)
        try:
            while not isinstance(event := await job.next(), Returned):
                yield event
            yield event
        finally:
            self._worker.cancel(job)

    def _begin_draining(self) -> None:
        super()._begin_draining()
        self._worker.reject_waiting()

    def _not_supported(self, action: str) -> RequestError:
        message = f"This endpoint runs a handler, and cannot {action}. Send it jobs: /v2/NAME/run."
        return RequestError(ErrorCode.NOT_SUPPORTED, message)
