"""What every replica does, whatever computes its answers: it admits, counts and drains."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, FatalError, Problem, RequestError
from wakeful_api.contract.generation import Event, Finished, GenerateRequest, Token
from wakeful_api.contract.replica import ReplicaState, Stage
from wakeful_api.contract.running import Returned, RunEvent, RunRequest
from wakeful_api.contract.tokens import Detokenized, DetokenizeRequest, Tokenized, TokenizeRequest
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.server.metrics import CANCELLED, OK, RuntimeMetrics
from wakeful_runtime.server.startup_timer import StartupTimer

logger = logging.getLogger(__name__)

FAILED = "failed"
"""The outcome of a job that its handler failed."""
STOPPED = Problem(
    code=ErrorCode.REPLICA_LOST, message="The replica stopped before the answer was complete."
)

Asked = TypeVar("Asked")
Reply = TypeVar("Reply")


@dataclass(slots=True)
class _Place:
    outcome: str = CANCELLED


class BaseBackend(ABC):
    """A `Backend` that belongs to the event loop it is made in.

    An engine gives it `_serve`, and those of the calls with an underscore that it can answer.
    """

    def __init__(self, *, queue_size: int = 0, max_requests: int | None = None) -> None:
        """Requests beyond its capacity are refused, but for `queue_size` of them, which wait.

        `max_requests` bounds those that run and those that wait together.
        """
        self.metrics = RuntimeMetrics()
        self.state = ReplicaState(stage=Stage.STARTING)
        self.has_crashed = False
        self.startup_timer = StartupTimer()
        self.is_past_loading = asyncio.Event()
        """It has been ready, or will never be."""
        self.has_drained = asyncio.Event()
        self._queue_size = queue_size
        self._max_requests = max_requests
        self._open_calls = self._open_requests = 0
        self._is_idle = asyncio.Event()
        self._is_idle.set()

    @abstractmethod
    async def _serve(self) -> None:
        """Loads, calls `_mark_ready`, and stays. Once cancelled it ends open calls with `STOPPED`."""

    @property
    def open_requests(self) -> int:
        return self._open_requests

    def is_hung(self) -> bool:
        return False

    async def run(self, stop: asyncio.Event, *, drain_seconds: float) -> None:
        """Loads and serves until `stop` is set, and then drains. Raises `FatalError`."""
        engine = asyncio.create_task(self._serve(), name="engine")
        drained = asyncio.create_task(self._drain(stop, drain_seconds), name="drain")
        try:
            await asyncio.wait([engine, drained], return_when=asyncio.FIRST_COMPLETED)
            error = engine.exception() if engine.done() else None
            self.has_crashed = error is not None
        finally:
            self._begin_draining()
            self.has_drained.set()
            drained.cancel()
            engine.cancel()
            await asyncio.wait([engine])
        if error:
            raise as_fatal(error)

    async def generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        with self._admitted() as place:
            async with aclosing(self._generate(request)) as events:
                async for event in events:
                    if isinstance(event, (Token, Finished)):
                        self.startup_timer.note_answer()
                    if isinstance(event, Finished):
                        finished, place.outcome = event, event.reason
                    else:
                        yield event
        # Only now that its place is free: on this event the gateway sends the next request.
        yield finished

    async def run_job(self, request: RunRequest) -> AsyncGenerator[RunEvent, None]:
        with self._admitted() as place:
            async with aclosing(self._run_job(request)) as events:
                async for event in events:
                    self.startup_timer.note_answer()
                    if isinstance(event, Returned):
                        returned, place.outcome = event, OK if event.error is None else FAILED
                    else:
                        yield event
        yield returned

    async def embed(self, request: EmbedRequest) -> Embeddings:
        return await self._answer(self._embed, request)

    async def rerank(self, request: RerankRequest) -> Ranking:
        return await self._answer(self._rerank, request)

    async def tokenize(self, request: TokenizeRequest) -> Tokenized:
        return await self._answer(self._tokenize, request, takes_room=False)

    async def detokenize(self, request: DetokenizeRequest) -> Detokenized:
        return await self._answer(self._detokenize, request, takes_room=False)

    async def info(self) -> Info:
        if self.state.info is None:
            raise self._not_ready()
        return self.state.info

    def _generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        raise self._not_supported("generate text")

    def _run_job(self, request: RunRequest) -> AsyncGenerator[RunEvent, None]:
        raise self._not_supported("run a handler's job")

    async def _embed(self, request: EmbedRequest) -> Embeddings:
        raise self._not_supported("embed text")

    async def _rerank(self, request: RerankRequest) -> Ranking:
        raise self._not_supported("rank documents")

    async def _tokenize(self, request: TokenizeRequest) -> Tokenized:
        raise self._not_supported("tokenize text")

    async def _detokenize(self, request: DetokenizeRequest) -> Detokenized:
        raise self._not_supported("detokenize")

    def _not_supported(self, deed: str) -> RequestError:
        return RequestError(ErrorCode.NOT_SUPPORTED, f"This endpoint's engine cannot {deed}.")

    def _mark_ready(self, info: Info) -> float | None:
        """Takes requests from now on, unless it drains. Gives the seconds that loading took."""
        load_s = self.startup_timer.age_s
        self.startup_timer.note_ready(is_busy=lambda: self._open_calls > 0)
        self.is_past_loading.set()
        self.metrics.load_seconds.set(load_s)
        return load_s if self._set_state(ReplicaState(stage=Stage.READY, info=info)) else None

    def _set_state(self, state: ReplicaState) -> bool:
        """There is no way back from draining."""
        if self.state.stage == Stage.DRAINING:
            return False
        self.state = state
        return True

    def _begin_draining(self) -> None:
        self.is_past_loading.set()
        self.state = self.state.model_copy(update={"stage": Stage.DRAINING, "download": None})

    async def _drain(self, stop: asyncio.Event, drain_seconds: float) -> None:
        await stop.wait()
        self._begin_draining()
        logger.info("Stopping, with %d requests to finish.", self._open_calls)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_idle.wait(), drain_seconds or 1e-3)

    async def _answer(
        self, call: Callable[[Asked], Awaitable[Reply]], request: Asked, *, takes_room: bool = True
    ) -> Reply:
        with self._admitted(takes_room=takes_room) as place:
            reply, place.outcome = await call(request), OK
        if takes_room:
            self.startup_timer.note_answer()
        return reply

    @contextmanager
    def _admitted(self, *, takes_room: bool = True) -> Iterator[_Place]:
        """Counts the request, and has a drain wait for it."""
        place = _Place()
        self._open_calls += 1
        self._open_requests += takes_room
        self._is_idle.clear()
        try:
            if self.state.stage != Stage.READY or self.state.info is None:
                raise self._not_ready()
            if takes_room:
                self._check_room(self.state.info.capacity)
            yield place
        except RequestError as error:
            place.outcome = error.problem.code
            raise
        except Exception:
            place.outcome = ErrorCode.INTERNAL
            raise
        finally:
            self.metrics.requests.labels(place.outcome).inc()
            self._open_requests -= takes_room
            self._open_calls -= 1
            if not self._open_calls:
                self._is_idle.set()

    def _not_ready(self) -> RequestError:
        message = f"The replica is {self.state.stage}."
        return RequestError(ErrorCode.REPLICA_BUSY, message, retry_after_s=1)

    def _check_room(self, capacity: int) -> None:
        most = min(filter(None, (capacity + self._queue_size, self._max_requests)))
        if self._open_requests > most:
            is_final = self._queue_size or self._max_requests
            code = ErrorCode.QUEUE_FULL if is_final else ErrorCode.REPLICA_BUSY
            raise RequestError(code, f"The replica is full, at {most} requests.", retry_after_s=1)


def as_fatal(error: BaseException) -> FatalError:
    if isinstance(error, FatalError):
        return error
    # torch has no class for it on the CPU, and importing torch for its other one takes seconds.
    words = f"{type(error).__name__}: {error}".strip().partition("\n")[0].rstrip(".: ")
    if isinstance(error, MemoryError) or any(
        sign in words.lower() for sign in ("out of memory", "allocate memory")
    ):
        return FatalError(
            FailureReason.OUT_OF_MEMORY,
            f"The runtime ran out of memory ({words}). Give it more, or quantize the model.",
        )
    logger.error("The runtime crashed.", exc_info=error)
    return FatalError(
        FailureReason.RUNTIME_CRASHED, f"The runtime crashed ({words}). Its log has the traceback."
    )
