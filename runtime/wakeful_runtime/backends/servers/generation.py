"""Implements `generate` over a server that takes token ids and returns token ids.

Templates, detokenizing, stop strings and tool calls use the same code as the built-in engine, and
depend only on the tokens. So the output reads the same on every backend, and another replica can
resume it.
"""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.generation import (
    LEAST_LOGPROB,
    Candidate,
    Event,
    Finished,
    FinishReason,
    GenerateRequest,
    PromptScored,
    Token,
    TokenLogprobs,
)
from wakeful_runtime.processing.input.preprocessor import ProcessedPrompt
from wakeful_runtime.processing.input.processor import InputProcessor
from wakeful_runtime.processing.output.processor import OutputDelta
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.server.backend import STOPPED
from wakeful_runtime.server.metrics import EngineStats, RuntimeMetrics


@dataclass(frozen=True, slots=True)
class ServerModelTraits:
    """The `ModelTraits` of a model that runs in a server."""

    vocab_size: int
    original_weight_bytes: int
    is_encoder_decoder: bool = False


@dataclass(slots=True, eq=False)
class RequestState:
    request: GenerateRequest
    """The request with its defaults filled in."""
    prompt: ProcessedPrompt
    seed: int
    max_tokens: int
    output_ids: list[int]
    """The tokens so far, including another replica's. The generator appends each new one."""

    # The completions client fills in the rest.
    sent_at: float | None = None
    """A `perf_counter` time, for a server that shows acceptance only with its first token."""
    prompt_tokens: int | None = None
    """The server's count of a prompt with images, where it may join the tokens around them."""
    cached_tokens: int = 0
    draft_tokens: int = 0
    accepted_tokens: int = 0

    @property
    def needs_seed(self) -> bool:
        """The ids of tool calls follow from the seed, and must be the same after a resume."""
        return self.request.sampling.seed is not None or self.request.toolbox is not None

    @property
    def max_length(self) -> int:
        return len(self.prompt.tokens) + self.max_tokens

    @property
    def remaining_tokens(self) -> int:
        return self.max_tokens - len(self.output_ids)


SampledToken = tuple[int, TokenLogprobs | None]
TokenStream = AsyncGenerator[SampledToken | PromptScored | None, None]
"""Yields None once the server accepts the request, the prompt's logprobs if wanted, then tokens."""


class ServerGenerator:
    def __init__(
        self,
        inputs: InputProcessor,
        stream: Callable[[RequestState], TokenStream],
        metrics: RuntimeMetrics,
        *,
        weight_bytes: int,
        always_seeds: bool = True,
        cache_stats: Callable[[], EngineStats] = dict,
    ) -> None:
        """Without `always_seeds`, `stream` uses a seed only if the request needs one."""
        self._inputs, self._stream, self._metrics = inputs, stream, metrics
        self._weight_bytes, self._always_seeds = weight_bytes, always_seeds
        self._waiting: set[RequestState] = set()
        self._running: set[RequestState] = set()
        self._draft_tokens = self._accepted_tokens = 0
        metrics.watch(lambda: self._stats() | cache_stats())

    async def generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        arrived_at, metrics = time.perf_counter(), self._metrics
        processed = await self._inputs.process(request)
        request, prompt, started = processed.request, processed.prompt, processed.started
        output_ids, output_processor = list(request.produced), prompt.output_processor
        state = RequestState(request, prompt, processed.seed, processed.max_tokens, output_ids)
        if not (self._always_seeds or state.needs_seed):
            started = started.model_copy(update={"seed": None})
        queued_at, delta = time.perf_counter(), OutputDelta()
        metrics.tgi.count_accepted(
            validation_s=queued_at - arrived_at,
            prompt_tokens=len(prompt.tokens),
            max_tokens=state.max_tokens,
        )
        finished = await processed.replay()
        if finished or not (state.remaining_tokens or request.prompt_logprobs is not None):
            yield started
            yield finished or _finished(state, delta)
            return
        self._waiting.add(state)
        try:
            async with aclosing(self._stream_within_budget(state)) as stream:
                await anext(stream)
                self._waiting.remove(state)
                self._running.add(state)
                if state.prompt_tokens:
                    started = started.model_copy(update={"prompt_tokens": state.prompt_tokens})
                metrics.count_prompt(started.prompt_tokens)
                began_at = first_at = last_at = state.sent_at or time.perf_counter()
                yield started
                async for item in stream:
                    if type(item) is not tuple:
                        assert isinstance(item, PromptScored)
                        yield item
                        continue
                    if not state.remaining_tokens:
                        break
                    token, logprobs = item
                    output_ids.append(token)
                    delta = output_processor.push(token, is_at_limit=not state.remaining_tokens)
                    now = time.perf_counter()
                    if last_at == began_at:
                        first_at = now
                        metrics.first_token_seconds.observe(now - arrived_at)
                    else:
                        metrics.token_gap_seconds.observe(now - last_at)
                    last_at = now
                    metrics.count_generated(1)
                    yield Token(
                        index=len(output_ids) - 1,
                        id=token,
                        text=delta.text,
                        reasoning=delta.reasoning,
                        tool_calls=delta.tool_calls,
                        odds=logprobs,
                        is_last=True if delta.reason else None,
                    )
                    if delta.reason:
                        break
        finally:
            self._waiting.discard(state)
            self._running.discard(state)
        if state.remaining_tokens and not delta.reason:
            raise RequestError.from_problem(STOPPED)
        finished = _finished(
            state,
            delta,
            queue_s=began_at - queued_at,
            prefill_s=first_at - began_at,
            decode_s=last_at - first_at,
        )
        self._draft_tokens += state.draft_tokens
        self._accepted_tokens += state.accepted_tokens
        metrics.cached_tokens.inc(finished.cached_tokens)
        metrics.tgi.count_finished(finished, last_at - arrived_at, state.accepted_tokens)
        yield finished

    async def _stream_within_budget(self, state: RequestState) -> TokenStream:
        """Once the thinking budget is spent, ends the thought itself and makes a new call."""
        output_processor, tokenizer = state.prompt.output_processor, self._inputs.tokenizer
        cached_tokens: int | None = None
        while True:
            async with aclosing(self._stream(state)) as stream:
                async for item in stream:
                    if type(item) is tuple and output_processor.forced_token is not None:
                        break
                    if cached_tokens is not None:
                        # A later call finds the whole prompt in the cache, which is no saving.
                        state.cached_tokens = cached_tokens
                    if cached_tokens is None or item is not None:
                        yield item
                else:
                    return
            cached_tokens = state.cached_tokens
            state.request = state.request.model_copy(update={"prompt_logprobs": None})
            while (token := output_processor.forced_token) is not None:
                logprobs = TokenLogprobs(chosen=to_candidate(tokenizer, token, None))
                yield token, None if state.request.logprobs is None else logprobs

    def _stats(self) -> EngineStats:
        return {
            "running_requests": len(self._running),
            "waiting_requests": len(self._waiting),
            "running_max_tokens": sum(state.max_length for state in self._running),
            "weight_bytes": self._weight_bytes,
            "speculation_proposed_tokens": self._draft_tokens,
            "speculation_accepted_tokens": self._accepted_tokens,
        }


def to_candidate(tokenizer: BaseTokenizer, token: int, logprob: float | None) -> Candidate:
    clamped = None if logprob is None else max(logprob, LEAST_LOGPROB)
    return Candidate(**vars(tokenizer.piece(token)), logprob=clamped)


def _finished(state: RequestState, last: OutputDelta, **durations_s: float) -> Finished:
    return Finished(
        reason=last.reason or FinishReason.LENGTH,
        stop=last.stop,
        completion_tokens=len(state.output_ids),
        reasoning_tokens=state.prompt.output_processor.reasoning_tokens,
        cached_tokens=min(state.cached_tokens, state.prompt_tokens or len(state.prompt.tokens)),
        **durations_s,
    )
