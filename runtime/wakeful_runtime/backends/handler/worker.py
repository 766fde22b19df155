"""The user's process, as far as its calls show it: what it has, what it can take, whether it lives.

RunPod's SDK never says that it has dropped a job. That is read from its next poll, or its pings.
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

# The SDK asks its `concurrency_modifier` only between polls.
_LONGEST_POLL_S = 5.0
# It looks at its own queue each 0.1 s. Until then it cannot stop a job, and counts it twice.
_PICK_UP_S = 0.11
# It hangs up on a poll after 90 s, and before that only by dying.
_OWN_TIMEOUT_S = 85
_MISSED_PINGS = 3
# It cuts a ping's list at 64 KiB.
_JOBS_IN_A_FULL_PING = 500
_FAREWELL_POLL_S = 0.1

_DIED = Problem(code=ErrorCode.REPLICA_LOST, message="The handler's process ended during the job.")
_DROPPED = Problem(code=ErrorCode.REPLICA_LOST, message="The handler's process lost the job.")
_NOT_TAKEN = Problem(
    code=ErrorCode.REPLICA_BUSY, message="The handler takes no jobs now.", retry_after_s=1
)
_NO_RESULT = Returned(
    error="The handler ended without sending a result. Its log has the cause, which is often a"
    " value that JSON cannot hold."
)


class Watcher(Protocol):
    def on_capacity(self, capacity: int) -> None:
        """0 when the process has died."""
        ...

    def on_spent(self, trouble: str | None) -> None:
        """The process is to be replaced: at its own wish, or for this reason."""
        ...


class RunpodWorker:
    def __init__(self, watcher: Watcher, limits: HandlerLimits) -> None:
        self.capacity = 0
        self.running: dict[str, HandlerJob] = {}
        self.heard_at = self._polled_at = time.monotonic()
        self._watcher = watcher
        self._limits = limits
        self._waiting: list[HandlerJob] = []
        self._change = asyncio.Event()
        self._handed_at = self._hung_up_at = self._last_poll_began = 0.0
        self._pings = self._pings_name_jobs = self._is_dismissed = False

    def offer(self, job: HandlerJob) -> None:
        self._waiting.append(job)
        self._stir()

    def withdraw(self, job: HandlerJob) -> None:
        """Its caller has left. If the worker has it, it is told to stop."""
        job.end(None)
        if self.running.get(job.id) is job:
            self._stir()
        elif job in self._waiting:
            self._waiting.remove(job)

    def refuse_waiting(self) -> None:
        while self._waiting:
            self._waiting.pop().end(_NOT_TAKEN)

    def dismiss(self, problem: Problem) -> None:
        """Ends every job, and holds no more polls: the SDK cannot exit while one is open."""
        self._is_dismissed = True
        self._lose_jobs(problem)

    async def take(self, places: int, *, is_idle: bool) -> list[HandlerJob]:
        """A poll for jobs."""
        self._polled_at = self._last_poll_began = time.monotonic()
        if is_idle:
            self._forget(list(self.running.values()))
            if places != self.capacity:
                self.capacity = places
                self._watcher.on_capacity(places)
        # The SDK sleeps a second whenever it finds itself full, and counts new jobs twice.
        most = (places - 1) // 2
        if most < 1 and (unsettled_s := self._handed_at + _PICK_UP_S - time.monotonic()) > 0:
            await asyncio.sleep(unsettled_s)
            return []
        try:
            await self._until(lambda: any(map(self._can_start, self._waiting)), _LONGEST_POLL_S)
        except asyncio.CancelledError:
            self._die()
            raise
        self._polled_at = time.monotonic()
        return self._hand_over(most or places)

    async def stop_signals(self) -> list[str]:
        """A poll for the jobs to stop. It stays open, so that its end shows the worker's."""
        began = time.monotonic()
        try:
            await self._until(lambda: any(map(self._is_to_stop, self.running.values())), None)
        except asyncio.CancelledError:
            self._hung_up_at = time.monotonic()
            if self._hung_up_at - began < _OWN_TIMEOUT_S:
                self._die()
            raise
        jobs = list(filter(self._is_to_stop, self.running.values()))
        for job in jobs:
            job.stop_signals += 1
        return [job.id for job in jobs]

    def finish(self, job_id: str, result: Returned, *, wants_refresh: bool) -> None:
        if job := self.running.pop(job_id, None):
            self._polled_at = time.monotonic()
            job.end(result)
            if self._waiting:
                self._stir()
        if wants_refresh:
            self._watcher.on_spent(None)

    def hear_ping(self, job_ids: set[str]) -> None:
        self._pings = True
        # Some releases of the SDK never name a job.
        self._pings_name_jobs |= bool(job_ids)
        if not self._pings_name_jobs or len(job_ids) >= _JOBS_IN_A_FULL_PING:
            return
        for job in self.running.values():
            if job.id in job_ids:
                job.missed_pings, job.was_in_a_ping = 0, True
            # While a handler blocks its loop, the SDK has not even read the last poll's answer.
            elif job.taken_at < self._last_poll_began:
                job.missed_pings += 1
        self._forget([job for job in self.running.values() if job.missed_pings >= _MISSED_PINGS])

    def check(self) -> None:
        """Call it several times a second."""
        now, limits = time.monotonic(), self._limits
        patience_s, cancel_s = limits.handler_silence_seconds, limits.handler_cancel_seconds
        ended = [job.ended_at for job in self.running.values() if job.ended_at]
        if ended:
            self._stir()
        if not self.capacity:
            return
        if self._pings and now - self.heard_at > patience_s:
            trouble = f"The handler's process gave no sign of life for {patience_s:g} s."
            self._lose_jobs(Problem(code=ErrorCode.REPLICA_LOST, message=trouble))
        elif ended and now - min(ended) > cancel_s:
            trouble = f"The handler was still at a cancelled job after {cancel_s:g} s."
        elif not self.running and now - self._polled_at > patience_s + _LONGEST_POLL_S:
            trouble = f"The handler has no job, and has not asked for one in {patience_s:g} s."
        else:
            return
        self._watcher.on_spent(trouble)

    def _can_start(self, job: HandlerJob) -> bool:
        """Not while an earlier attempt is still being stopped, as the worker goes by the id."""
        return job.id not in self.running

    def _is_to_stop(self, job: HandlerJob) -> bool:
        """A signal can be lost, but another may cut the handler's clean-up short: so twice."""
        if job.ended_at is None or job.stop_signals > 1:
            return False
        again_at = job.ended_at + self._limits.handler_cancel_seconds / 2
        return time.monotonic() > (again_at if job.stop_signals else job.taken_at + 2 * _PICK_UP_S)

    def _hand_over(self, most: int) -> list[HandlerJob]:
        jobs: list[HandlerJob] = []
        for job in list(self._waiting):
            if len(jobs) < most and self._can_start(job):
                self._waiting.remove(job)
                self.running[job.id] = job
                job.take(self.capacity)
                jobs.append(job)
                self._handed_at = job.taken_at
        return jobs

    def _forget(self, jobs: Iterable[HandlerJob]) -> None:
        """The worker no longer has these, and sent no result."""
        for job in jobs:
            # The job is not to blame if this may be a new process, or one that never read it.
            is_unread = not job.was_in_a_ping and time.monotonic() - job.taken_at > _OWN_TIMEOUT_S
            del self.running[job.id]
            job.end(_DROPPED if is_unread or job.taken_at < self._hung_up_at else _NO_RESULT)
            self._polled_at = time.monotonic()
            self._stir()

    def _die(self) -> None:
        if self.capacity and not self._is_dismissed:
            self.capacity, self._pings, self._pings_name_jobs = 0, False, False
            self._watcher.on_capacity(0)
            self._lose_jobs(_DIED)

    def _lose_jobs(self, problem: Problem) -> None:
        self.refuse_waiting()
        while self.running:
            self.running.popitem()[1].end(problem)
        self._stir()

    async def _until(self, holds: Callable[[], bool], longest_s: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(longest_s):
                while not (holds() or self._is_dismissed):
                    await self._change.wait()
        if self._is_dismissed:
            await asyncio.sleep(_FAREWELL_POLL_S)  # the SDK asks again at once

    def _stir(self) -> None:
        self._change.set()
        self._change = asyncio.Event()
