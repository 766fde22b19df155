"""A replica whose work is done by the user's process beside it."""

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
# The SDK's longest nap is a second. One that calls no more after that has exited.
_GONE_AFTER_S = 1.2
_LONGEST_FAREWELL_S = 5


class HandlerBackend(BaseBackend):
    """Ready while the worker asks for jobs."""

    def __init__(
        self, listener: socket.socket, token: str, limits: HandlerLimits, drain_seconds: float
    ) -> None:
        super().__init__()
        self._listener = listener
        self._token = token
        self._limits = limits
        self._drain_seconds = drain_seconds
        self._worker = RunpodWorker(self, limits)
        self._alone_since: float | None = time.monotonic()
        self._spent_at: float | None = None

    def on_capacity(self, capacity: int) -> None:
        was_alone, self._alone_since = self._alone_since, None if capacity else time.monotonic()
        if self._spent_at:
            return
        if not capacity:
            self._set_state(ReplicaState(stage=Stage.STARTING))
            return
        model = LoadedModel(name=Engine.HANDLER, task=Task.RUN)
        info = Info(engine=Engine.HANDLER, model=model, capacity=capacity, is_batched=False)
        logger.info("The handler is ready, with a concurrency of %d.", capacity)
        if was_alone:
            self._mark_ready(info)
        else:
            self._set_state(ReplicaState(stage=Stage.READY, info=info))

    def on_spent(self, trouble: str | None) -> None:
        if self.state.stage is Stage.READY:
            level = logging.WARNING if trouble else logging.INFO
            logger.log(
                level, "%s It is replaced.", trouble or "The handler asks for a fresh start."
            )
            self._spent_at = time.monotonic()
            self.state = self.state.model_copy(update={"trouble": trouble})
            self._begin_draining()

    async def _serve(self) -> None:
        app = create_worker_app(self._worker, self._token, self._limits)
        async with serve_app(app, self._listener):
            try:
                while True:
                    await asyncio.sleep(_CHECK_INTERVAL_S)
                    self._check()
            except asyncio.CancelledError:
                self._worker.dismiss(STOPPED)
                await self._see_off()
                raise

    def _check(self) -> None:
        now, start_s = time.monotonic(), self._limits.handler_start_seconds
        self._worker.check()
        if self._spent_at:
            if self._is_idle.is_set() or now - self._spent_at > self._drain_seconds:
                self._worker.dismiss(STOPPED)
                self.state = self.state.model_copy(update={"stage": Stage.SPENT})
        elif self._alone_since and now - self._alone_since > start_s:
            raise FatalError(
                FailureReason.HANDLER_FAILED,
                f"The handler has not asked for a job in {start_s:g} s. Check that its command"
                " gets to runpod.serverless.start, or raise the chart's runtime.startupTimeout.",
            )

    async def _see_off(self) -> None:
        """The worker is signalled only now, and would log each poll that found nobody here."""
        began = time.monotonic()
        while self._worker.capacity and (now := time.monotonic()) - began < _LONGEST_FAREWELL_S:
            if now - max(self._worker.heard_at, began) > _GONE_AFTER_S:
                return
            await asyncio.sleep(_CHECK_INTERVAL_S)

    async def _run_job(self, request: RunRequest) -> AsyncGenerator[RunEvent, None]:
        job = HandlerJob(request)
        self._worker.offer(job)
        try:
            while not isinstance(event := await job.next(), Returned):
                yield event
            yield event
        finally:
            self._worker.withdraw(job)

    def _begin_draining(self) -> None:
        super()._begin_draining()
        self._worker.refuse_waiting()

    def _not_supported(self, deed: str) -> RequestError:
        message = f"This endpoint runs a handler, and cannot {deed}. Send it jobs: /v2/NAME/run."
        return RequestError(ErrorCode.NOT_SUPPORTED, message)
