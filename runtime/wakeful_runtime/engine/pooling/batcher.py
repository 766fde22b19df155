"""An encoder's thread, which runs the inputs of concurrent requests together.

A step takes inputs of about one length, so that little is padding. The requests take turns at
choosing that length, and share the step's places evenly, so a large one delays a small one by a
step and not by all of its work.
"""

import asyncio
import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue

import numpy as np

from wakeful_api.contract.errors import ErrorCode, FatalError, Problem, RequestError
from wakeful_runtime.processing.pooling.inputs import PoolingInput
from wakeful_runtime.processing.pooling.pipeline import Floats
from wakeful_runtime.utils.watchdog import StepWatchdog

logger = logging.getLogger(__name__)

_LENGTH_RATIO = 1.2
# Below this, padding costs less than another step.
_SHORT = 16


class _Job:
    def __init__(self, inputs: list[PoolingInput]) -> None:
        self.inputs = inputs
        self.rows: dict[int, Floats] = {}
        self.future: Future[Floats] = Future()
        self.waiting: dict[int, list[int]] = defaultdict(list)
        """The inputs that have not run, by the length that they may be padded to."""
        for index, tokens in enumerate(inputs):
            steps = math.ceil(math.log(max(len(tokens.ids) / _SHORT, 1), _LENGTH_RATIO))
            self.waiting[int(_SHORT * _LENGTH_RATIO**steps)].append(index)

    def take(self, length: int) -> int:
        index = self.waiting[length].pop()
        if not self.waiting[length]:
            del self.waiting[length]
        return index

    def deliver(self, index: int, row: Floats) -> None:
        self.rows[index] = row
        if len(self.rows) == len(self.inputs):
            with suppress(InvalidStateError):
                self.future.set_result(np.stack([self.rows[n] for n in range(len(self.rows))]))

    def fail(self, problem: Problem) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(RequestError.from_problem(problem))


class EncoderBatcher:
    def __init__(
        self,
        forward: Callable[[list[PoolingInput]], Floats],
        *,
        step_tokens: int,
        watchdog: StepWatchdog,
    ) -> None:
        self._forward = forward
        self._step_tokens = step_tokens
        self._watchdog = watchdog
        self._arrivals: SimpleQueue[_Job | None] = SimpleQueue()
        self._open: set[_Job] = set()
        self._closed_by: Problem | None = None

    async def compute(self, inputs: list[PoolingInput], adapter: str | None = None) -> Floats:
        """Once it is cancelled, no more of its inputs run."""
        if adapter is not None:
            message = f"This model has no adapters, and so none named {adapter!r}."
            raise RequestError(ErrorCode.MODEL_NOT_FOUND, message, field="adapter")
        if self._closed_by:
            raise RequestError.from_problem(self._closed_by)
        self._open.add(job := _Job(inputs))
        self._arrivals.put(job)
        try:
            return await asyncio.wrap_future(job.future)
        finally:
            self._open.remove(job)

    def close(self, problem: Problem) -> None:
        """Ends every open request with `problem`."""
        self._closed_by = problem
        self._arrivals.put(None)
        for job in self._open:
            job.fail(problem)

    def is_hung(self) -> bool:
        return self._watchdog.is_hung()

    def run(self) -> None:
        """The engine's thread. It returns after `close`."""
        jobs: deque[_Job] = deque()
        while True:
            while not (jobs and self._arrivals.empty()):
                if (job := self._arrivals.get()) is None:
                    return
                jobs.append(job)
            if batch := self._choose([job for job in jobs if not job.future.done()]):
                self._step(batch)
            jobs.rotate(-1)
            jobs = deque(job for job in jobs if job.waiting and not job.future.done())

    def _choose(self, jobs: list[_Job]) -> list[tuple[_Job, int]]:
        if not jobs:
            return []
        length = min(jobs[0].waiting)
        turns = deque(job for job in jobs if length in job.waiting)
        batch: list[tuple[_Job, int]] = []
        while turns and len(batch) < max(self._step_tokens // length, 1):
            job = turns.popleft()
            batch.append((job, job.take(length)))
            if length in job.waiting:
                turns.append(job)
        return batch

    def _step(self, batch: list[tuple[_Job, int]]) -> None:
        self._watchdog.begin_step()
        try:
            rows = self._forward([job.inputs[index] for job, index in batch])
        except FatalError:
            raise
        except Exception as error:
            self._blame(batch, error)
        else:
            for (job, index), row in zip(batch, rows, strict=True):
                job.deliver(index, row)
        finally:
            self._watchdog.end_step()

    def _blame(self, batch: list[tuple[_Job, int]], error: Exception) -> None:
        """Runs each input alone, so that only the request at fault is ended."""
        if len(batch) == 1:
            logger.error("The model failed on an input.", exc_info=error)
            message = f"The model failed on this input ({type(error).__name__})."
            batch[0][0].fail(Problem(code=ErrorCode.INTERNAL, message=message))
            return
        for job, index in batch:
            if not job.future.done():
                self._step([(job, index)])
