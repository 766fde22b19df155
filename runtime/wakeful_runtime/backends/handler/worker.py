"""Tracks the user's process from its calls: its jobs, its capacity, and whether it is alive.

RunPod's SDK never reports that it has dropped a job. We infer that from its polls and pings.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Protocol

from wakeful_api.contract.errors import ErrorCode, Problem
from wakeful_api.contract.running import Returned
from wakeful_runtime.backends.handler.job import HandlerJob
from wakeful_runtime.backends.handler.limits import HandlerLimits

# The SDK calls its `concurrency_modifier` only between polls.
_MAX_POLL_S = 5.0
# The SDK checks its own queue every 0.1 s. Until then it cannot stop a job, and counts it twice.
_SDK_PICKUP_S = 0.11
# The SDK closes a poll after 90 s. An earlier close means that the process died.
_SDK_POLL_TIMEOUT_S = 85
_MAX_MISSED_PINGS = 3
# The SDK cuts a ping's list of jobs at 64 KiB.
_JOBS_IN_A_FULL_PING = 500
_SHUTDOWN_POLL_S = 0.1

_DIED = Problem(code=ErrorCode.REPLICA_LOST, message="The handler's process ended during the job.")
_DROPPED = Problem(code=ErrorCode.REPLICA_LOST, message="The handler's process lost the job.")
_NOT_TAKEN = Problem(
    code=ErrorCode.REPLICA_BUSY, message="The handler takes no jobs now.", retry_after_s=1
)
_NO_RESULT = Returned(
    error="The handler ended without sending a result. Its log has the cause, which is often a"
    " value that JSON cannot hold."
)


class WorkerListener(Protocol):
    def on_capacity(self, capacity: int) -> None:
        """`capacity` is 0 when the process has died."""

    def on_restart_needed(self, cause: str | None) -> None:
        """The process must be replaced. `cause` is None if it asked for that itself."""


class RunpodWorker:
    def __init__(self, listener: WorkerListener, limits: HandlerLimits) -> None:
        self.capacity = 0
        self.running: dict[str, HandlerJob] = {}
        self.last_seen_at = self._polled_at = time.monotonic()
        self._listener = listener
        self._limits = limits
        self._waiting: list[HandlerJob] = []
        self._changed = asyncio.Event()
        self._dispatched_at = self._disconnected_at = self._last_poll_started_at = 0.0
        self._sends_pings = self._pings_name_jobs = self._is_shut_down = False

    def submit(self, job: HandlerJob) -> None:
        self._waiting.append(job)
        self._notify()

    def cancel(self, job: HandlerJob) -> None:
        """Ends a job whose caller has gone. If the worker has the job, it is told to stop."""
        job.end(None)
        if self.running.get(job.id) is job:
            self._notify()
        elif job in self._waiting:
            self._waiting.remove(job)

    def reject_waiting(self) -> None:
        while self._waiting:
            self._waiting.pop().end(_NOT_TAKEN)

    def shut_down(self, problem: Problem) -> None:
        """Ends every job and stops holding polls, since the SDK cannot exit while one is open."""
        self._is_shut_down = True
        self._fail_jobs(problem)

    async def take(self, slots: int, *, is_idle: bool) -> list[HandlerJob]:
        """Answers a long poll for up to `slots` jobs."""
        self._polled_at = self._last_poll_started_at = time.monotonic()
        if is_idle:
            self._drop(list(self.running.values()))
            if slots != self.capacity:
                self.capacity = slots
                self._listener.on_capacity(slots)
        # The SDK sleeps a second whenever it finds itself full, and counts new jobs twice.
        limit = (slots - 1) // 2
        if limit < 1 and (wait_s := self._dispatched_at + _SDK_PICKUP_S - time.monotonic()) > 0:
            await asyncio.sleep(wait_s)
            return []
        try:
            await self._wait_until(lambda: any(map(self._can_start, self._waiting)), _MAX_POLL_S)
        except asyncio.CancelledError:
            self._on_death()
            raise
        self._polled_at = time.monotonic()
        return self._dispatch(limit or slots)

    async def stop_signals(self) -> list[str]:
        """Answers a long poll for jobs to stop. It stays open, so a disconnect reveals a death."""
        started_at = time.monotonic()
        try:
            await self._wait_until(
                lambda: any(map(self._needs_stop_signal, self.running.values())), None
            )
        except asyncio.CancelledError:
            self._disconnected_at = time.monotonic()
            if self._disconnected_at - started_at < _SDK_POLL_TIMEOUT_S:
                self._on_death()
            raise
        jobs = list(filter(self._needs_stop_signal, self.running.values()))
        for job in jobs:
            job.stop_signals += 1
        return [job.id for job in jobs]

    def finish(self, job_id: str, result: Returned, *, wants_refresh: bool) -> None:
        if job := self.running.pop(job_id, None):
            self._polled_at = time.monotonic()
            job.end(result)
            if self._waiting:
                self._notify()
        if wants_refresh:
            self._listener.on_restart_needed(None)

    def on_ping(self, job_ids: set[str]) -> None:
        self._sends_pings = True
        # Some releases of the SDK never name a job.
        self._pings_name_jobs |= bool(job_ids)
        if not self._pings_name_jobs or len(job_ids) >= _JOBS_IN_A_FULL_PING:
            return
        for job in self.running.values():
            if job.id in job_ids:
                job.missed_pings, job.was_pinged = 0, True
            # While a handler blocks its loop, the SDK has not even read the last poll's answer.
            elif job.taken_at < self._last_poll_started_at:
                job.missed_pings += 1
        self._drop([job for job in self.running.values() if job.missed_pings >= _MAX_MISSED_PINGS])

    def check(self) -> None:
        """Enforces the timeouts. Call it several times a second."""
        now, limits = time.monotonic(), self._limits
        silence_s, cancel_s = limits.handler_silence_seconds, limits.handler_cancel_seconds
        ended = [job.ended_at for job in self.running.values() if job.ended_at]
        if ended:
            self._notify()
        if not self.capacity:
            return
        if self._sends_pings and now - self.last_seen_at > silence_s:
            cause = f"The handler's process gave no sign of life for {silence_s:g} s."
            self._fail_jobs(Problem(code=ErrorCode.REPLICA_LOST, message=cause))
        elif ended and now - min(ended) > cancel_s:
            cause = f"The handler was still at a cancelled job after {cancel_s:g} s."
        elif not self.running and now - self._polled_at > silence_s + _MAX_POLL_S:
            cause = f"The handler has no job, and has not asked for one in {silence_s:g} s."
        else:
            return
        self._listener.on_restart_needed(cause)

    def _can_start(self, job: HandlerJob) -> bool:
        """A retry waits until the earlier attempt has stopped, as the worker knows jobs by id."""
        return job.id not in self.running

    def _needs_stop_signal(self, job: HandlerJob) -> bool:
        """Signals at most twice: one can be lost, but more may interrupt the handler's cleanup."""
        if job.ended_at is None or job.stop_signals > 1:
            return False
        again_at = job.ended_at + self._limits.handler_cancel_seconds / 2
        return time.monotonic() > (
            again_at if job.stop_signals else job.taken_at + 2 * _SDK_PICKUP_S
        )

    def _dispatch(self, limit: int) -> list[HandlerJob]:
        jobs: list[HandlerJob] = []
        for job in list(self._waiting):
            if len(jobs) < limit and self._can_start(job):
                self._waiting.remove(job)
                self.running[job.id] = job
                job.mark_taken(self.capacity)
                jobs.append(job)
                self._dispatched_at = job.taken_at
        return jobs

    def _drop(self, jobs: Iterable[HandlerJob]) -> None:
        """Ends jobs that the worker no longer has, and for which it sent no result."""
        for job in jobs:
            # The job may be retried if this could be a new process, or one that never read it.
            is_unread = not job.was_pinged and time.monotonic() - job.taken_at > _SDK_POLL_TIMEOUT_S
            del self.running[job.id]
            job.end(_DROPPED if is_unread or job.taken_at < self._disconnected_at else _NO_RESULT)
            self._polled_at = time.monotonic()
            self._notify()

    def _on_death(self) -> None:
        if self.capacity and not self._is_shut_down:
            self.capacity, self._sends_pings, self._pings_name_jobs = 0, False, False
            self._listener.on_capacity(0)
            self._fail_jobs(_DIED)

    def _fail_jobs(self, problem: Problem) -> None:
        self.reject_waiting()
        while self.running:
            self.running.popitem()[1].end(problem)
        self._notify()

    async def _wait_until(self, condition: Callable[[], bool], timeout_s: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not (condition() or self._is_shut_down):
                    await self._changed.wait()
        if self._is_shut_down:
            await asyncio.sleep(_SHUTDOWN_POLL_S)  # The SDK polls again with no delay.

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
