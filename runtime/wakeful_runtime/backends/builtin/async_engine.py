"""The engine's thread, behind the contract's `generate`.

The two threads share only queues. Commands go in between steps, and all that a step yields comes
out in one call to the event loop.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue

from wakeful_api.contract.errors import ErrorCode, Problem, RequestError
from wakeful_api.contract.generation import (
    Aborted,
    Candidate,
    Event,
    Finished,
    GenerateRequest,
    PromptScored,
    Token,
    TokenLogprobs,
)
from wakeful_api.contract.limits import Limits
from wakeful_runtime.engine.core import EngineCore
from wakeful_runtime.engine.outputs import (
    EngineCoreOutput,
    PoolingOutput,
    PromptLogprobs,
    SequenceOutput,
    TokenWithLogprobs,
)
from wakeful_runtime.engine.sample.filters import Floats
from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.engine.sequence_builder import SequenceBuilder
from wakeful_runtime.processing.defaults import RequestDefaults
from wakeful_runtime.processing.input.hf import HfPreprocessor
from wakeful_runtime.processing.output.processor import OutputProcessor
from wakeful_runtime.server.metrics import RuntimeMetrics
from wakeful_runtime.utils.watchdog import StepWatchdog

MAX_UNREAD_TOKENS = 8192
"""Beyond what the socket buffers. A reader so far behind is taken to have gone."""


@dataclass(slots=True)
class _Stream:
    sequence: Sequence
    arrived_at: float
    last_token_at: float | None = None
    results: deque[SequenceOutput] = field(default_factory=deque)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    async def next(self) -> SequenceOutput:
        while not self.results:
            self.has_news.clear()
            await self.has_news.wait()
        if isinstance(result := self.results.popleft(), Aborted):
            raise RequestError.from_problem(result.problem)
        return result


class AsyncEngine:
    def __init__(
        self,
        engine: EngineCore,
        prompts: HfPreprocessor,
        metrics: RuntimeMetrics,
        loop: asyncio.AbstractEventLoop,
        *,
        defaults: RequestDefaults | None = None,
        limits: Limits | None = None,
    ) -> None:
        limits = limits or Limits()
        self._engine = engine
        self._tokenizer = prompts.tokenizer
        self._intake = SequenceBuilder(prompts, engine.info, defaults or RequestDefaults(), limits)
        self._metrics = metrics
        self._loop = loop
        self._watchdog = StepWatchdog(limits.max_step_seconds)
        self._commands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._streams: dict[int, _Stream] = {}
        # A chat must not queue behind thousands of texts to embed.
        self._pooling_places = asyncio.Semaphore(max(engine.max_num_seqs // 4, 1))
        self._closed_by: Problem | None = None

    def run(self) -> None:
        """The engine's thread. It returns after `close`."""
        engine, commands = self._engine, self._commands
        while True:
            while not (engine.has_work and commands.empty()):
                if (command := commands.get()) is None:
                    return
                command()
            self._watchdog.begin_step()
            try:
                outputs = engine.step()
            finally:
                self._watchdog.end_step()
            if engine.last_step:
                self._metrics.tgi.count_step(engine.last_step)
            if outputs:
                self._loop.call_soon_threadsafe(self._deliver, outputs)

    def close(self, problem: Problem) -> None:
        """Ends every open stream with `problem`."""
        self._closed_by = problem
        self._commands.put(None)
        self._deliver([(each, Aborted(problem=problem)) for each in self._streams])

    def is_hung(self) -> bool:
        """It learns from being asked, so ask every few seconds."""
        return self._watchdog.is_hung()

    async def generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        arrived_at = time.perf_counter()
        accepted = await self._intake.accept(request)
        sequence = accepted.sequence
        self._metrics.tgi.count_accepted(
            validation_s=time.perf_counter() - arrived_at,
            prompt_tokens=sequence.num_prompt_tokens,
            max_tokens=sequence.max_length - sequence.num_prompt_tokens,
        )
        if accepted.finished:
            yield accepted.started
            yield accepted.finished
            return
        with self._submit(sequence, accepted.output_processor, arrived_at) as stream:
            yield accepted.started
            while True:
                match result := await stream.next():
                    case Token():
                        yield result
                    case TokenWithLogprobs(token, score):
                        yield token.model_copy(update={"odds": score.to_message(self._tokenizer)})
                    case PromptLogprobs():
                        yield await asyncio.to_thread(self._spell_out, sequence, result)
                    case Finished():
                        yield result
                        return

    async def embed(self, tokens: list[int], *, adapter: str | None = None) -> Floats:
        """The mean of the final hidden states. The tokens must be valid, and fit the context."""
        sequence = self._intake.accept_to_pool(tokens, adapter)
        async with self._pooling_places:
            with self._submit(sequence, None, time.perf_counter()) as stream:
                result = await stream.next()
        assert isinstance(result, PoolingOutput)
        return result.vector

    @contextmanager
    def _submit(
        self, sequence: Sequence, output_processor: OutputProcessor | None, arrived_at: float
    ) -> Iterator[_Stream]:
        if self._closed_by:
            raise RequestError.from_problem(self._closed_by)
        self._metrics.count_prompt(sequence.num_prompt_tokens)
        stream = self._streams[sequence.id] = _Stream(sequence, arrived_at)
        self._commands.put(partial(self._engine.add, sequence, output_processor))
        try:
            yield stream
        finally:
            self._cancel(sequence.id)

    def _spell_out(self, sequence: Sequence, prompt: PromptLogprobs) -> PromptScored:
        first = TokenLogprobs(
            chosen=Candidate(**vars(self._tokenizer.piece(sequence.token_ids[0])))
        )
        rest = (score.to_message(self._tokenizer) for score in prompt.logprobs)
        return PromptScored(tokens=[first, *rest])

    def _deliver(self, outputs: list[EngineCoreOutput]) -> None:
        now, metrics, generated = time.perf_counter(), self._metrics, 0
        for sequence_id, result in outputs:
            if (stream := self._streams.get(sequence_id)) is None:
                continue
            stream.results.append(result)
            stream.has_news.set()
            if isinstance(result, Token | TokenWithLogprobs):
                if stream.last_token_at is None:
                    metrics.first_token_seconds.observe(now - stream.arrived_at)
                else:
                    metrics.token_gap_seconds.observe(now - stream.last_token_at)
                stream.last_token_at = now
                generated += 1
                if len(stream.results) > MAX_UNREAD_TOKENS:
                    self._cancel(sequence_id)
                    stream.results.append(_UNREAD)
            elif not isinstance(result, PromptLogprobs):
                del self._streams[sequence_id]
                if isinstance(result, Finished):
                    metrics.cached_tokens.inc(result.cached_tokens)
                    guessed = stream.sequence.num_accepted_tokens
                    metrics.tgi.count_finished(result, now - stream.arrived_at, guessed)
        metrics.count_generated(generated)

    def _cancel(self, sequence_id: int) -> None:
        if self._streams.pop(sequence_id, None):
            self._commands.put(partial(self._engine.cancel, sequence_id))


_UNREAD = Aborted(
    problem=Problem(
        code=ErrorCode.TOO_LARGE,
        message=f"The answer was ended because over {MAX_UNREAD_TOKENS} of its tokens lay unread.",
    )
)
