"""The contract's `generate`, over a server that is given token ids and gives token ids.

Templates, text, stop strings and tool calls are the built-in engine's own, and follow from the
tokens alone. So an answer reads the same on every engine, and another replica can go on with it.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import (
    Event,
    Finished,
    FinishReason,
    GenerateRequest,
    PromptScored,
    Started,
    Token,
    TokenLogprobs,
)
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.processing.defaults import RequestDefaults
from wakeful_runtime.processing.input.preprocessor import InputPreprocessor, ProcessedPrompt
from wakeful_runtime.processing.output.processor import OutputDelta
from wakeful_runtime.server.backend import STOPPED
from wakeful_runtime.server.metrics import RuntimeMetrics

_LARGEST_ADAPTER_SCALE = 1000
_UNREPORTED = {"logit_bias", "text_bias", "bad_words"}


@dataclass(frozen=True, slots=True)
class ServedFacts:
    vocab_size: int
    original_weight_bytes: int
    is_encoder_decoder: bool = False


@dataclass(slots=True, eq=False)
class RequestState:
    request: GenerateRequest
    """With the defaults filled in."""
    prompt: ProcessedPrompt
    seed: int
    most: int
    """The answer's tokens, with those that another replica produced."""
    produced: list[int]
    """The answer so far. The relay adds each token that it is given."""
    begun_at: float | None = None
    """By `perf_counter`, from a server that shows only with a token that it has taken the job."""
    cached_tokens: int = 0
    guessed_tokens: int = 0
    accepted_guesses: int = 0
    """This and the two before are for the engine to fill in."""

    @property
    def max_length(self) -> int:
        return len(self.prompt.tokens) + self.most

    @property
    def room(self) -> int:
        return self.most - len(self.produced)


Drawn = tuple[int, TokenLogprobs | None]
Draws = AsyncGenerator[Drawn | PromptScored | None, None]
"""None once the server has taken the job on, the prompt's scores if asked for, and then tokens."""


class Relay(Collector):
    def __init__(
        self,
        prompts: InputPreprocessor,
        draw: Callable[[RequestState], Draws],
        info: Info,
        metrics: RuntimeMetrics,
        *,
        defaults: RequestDefaults,
        vocab_size: int,
    ) -> None:
        self._prompts, self._draw, self._info = prompts, draw, info
        self._metrics, self._defaults, self._vocab_size = metrics, defaults, vocab_size
        self.waiting: set[RequestState] = set()
        self.running: set[RequestState] = set()
        self._guessed = self._accepted = 0
        metrics.registry.register(self)
        metrics.tgi.scheduler = self

    async def generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        arrived_at, metrics = time.perf_counter(), self._metrics
        job = await self._accept(request)
        output_processor, produced, length = (
            job.prompt.output_processor,
            job.produced,
            len(job.prompt.tokens),
        )
        added_at = time.perf_counter()
        metrics.tgi.count_accepted(
            validation_s=added_at - arrived_at, prompt_tokens=length, max_tokens=job.most
        )
        release = await asyncio.to_thread(_replay, job) if request.produced else OutputDelta()
        if release.reason or not (job.room or job.request.prompt_logprobs is not None):
            yield _started(job)
            yield _finished(job, release)
            return
        self.waiting.add(job)
        try:
            async with aclosing(self._draw(job)) as draws:
                await anext(draws)
                self.waiting.remove(job)
                self.running.add(job)
                metrics.count_prompt(length)
                begun_at = first_at = last_at = job.begun_at or time.perf_counter()
                yield _started(job)
                async for drawn in draws:
                    if type(drawn) is not tuple:
                        assert isinstance(drawn, PromptScored)
                        yield drawn
                        continue
                    if not job.room:
                        break
                    token, odds = drawn
                    produced.append(token)
                    release = output_processor.push(token, is_at_limit=not job.room)
                    now = time.perf_counter()
                    if last_at == begun_at:
                        first_at = now
                        metrics.first_token_seconds.observe(now - arrived_at)
                    else:
                        metrics.token_gap_seconds.observe(now - last_at)
                    last_at = now
                    metrics.count_generated(1)
                    yield Token(
                        index=len(produced) - 1,
                        id=token,
                        text=release.text,
                        reasoning=release.reasoning,
                        tool_calls=release.tool_calls,
                        odds=odds,
                        is_last=True if release.reason else None,
                    )
                    if release.reason:
                        break
        finally:
            self.waiting.discard(job)
            self.running.discard(job)
        if job.room and not release.reason:
            raise RequestError.from_problem(STOPPED)
        finished = _finished(
            job, release, begun_at - added_at, first_at - begun_at, last_at - first_at
        )
        self._guessed += job.guessed_tokens
        self._accepted += job.accepted_guesses
        metrics.cached_tokens.inc(finished.cached_tokens)
        metrics.tgi.count_finished(finished, last_at - arrived_at, job.accepted_guesses)
        yield finished

    def collect(self) -> Iterator[Metric]:
        gauges = {
            "running_requests": ("Requests in the batch.", len(self.running)),
            "waiting_requests": ("Requests that wait for a place in it.", len(self.waiting)),
            "weight_bytes": ("Weights as loaded.", self._info.model.weight_bytes),
        }
        counters = {
            "speculation_proposed_tokens": ("Guesses checked.", self._guessed),
            "speculation_accepted_tokens": ("Guesses that were right.", self._accepted),
        }
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"wakeful_runtime_{name}", meaning, value)
        for name, (meaning, value) in counters.items():
            yield CounterMetricFamily(f"wakeful_runtime_{name}", meaning, value)

    async def _accept(self, request: GenerateRequest) -> RequestState:
        self._check(request)
        request = self._defaults.fill(request)
        if request.produced:  # Whoever resumes has had the scores.
            request = request.model_copy(update={"prompt_logprobs": None})
        # Small enough to survive JSON in any language.
        seed = secrets.randbits(53) if request.sampling.seed is None else request.sampling.seed
        prompt = await self._prompts.prepare(request, seed=seed)
        most = self._prompts.context_length - len(prompt.tokens)
        most = most if request.max_tokens is None else min(most, request.max_tokens)
        if (count := len(request.produced)) > most:
            raise _invalid(f"There are {count} tokens, and room for {most}.", "produced")
        return RequestState(request, prompt, seed, most, [])

    def _check(self, request: GenerateRequest) -> None:
        check_adapter(request.adapter, self._info)
        if not abs(request.adapter_scale) <= (largest := _LARGEST_ADAPTER_SCALE):
            raise _invalid(f"It must be from -{largest} to {largest}.", "adapter_scale")
        least, most = request.sampling.min_tokens, request.max_tokens
        if most is not None and least > most:
            raise _invalid(f"It is {least}, but the answer may have at most {most}.", "min_tokens")
        for field, tokens in [
            ("produced", request.produced),
            ("logit_bias", request.sampling.logit_bias),
        ]:
            if (token := max(tokens, default=0)) >= (size := self._vocab_size):
                raise _invalid(f"Token id {token} is not in the model's 0 to {size - 1}.", field)


def check_adapter(name: str | None, info: Info) -> None:
    if name is not None and name not in info.adapters:
        known = ", ".join(info.adapters) or "none"
        message = f"There is no adapter {name[:200]!r}. The model has: {known}."
        raise RequestError(ErrorCode.MODEL_NOT_FOUND, message, field="adapter")


def _replay(job: RequestState) -> OutputDelta:
    release = OutputDelta()
    for token in job.request.produced:
        if release.reason:
            raise _invalid(f"The answer ended at token {len(job.produced)}.", "produced")
        job.produced.append(token)
        release = job.prompt.output_processor.push(token, is_at_limit=not job.room)
    return release


def _started(job: RequestState) -> Started:
    sampling = job.request.sampling
    reported = {name: getattr(sampling, name) for name in sampling.model_fields_set - _UNREPORTED}
    return Started(
        prompt_tokens=len(job.prompt.tokens),
        seed=job.seed,
        sampling=SamplingParams(**reported),
        is_truncated=job.prompt.is_truncated,
    )


def _finished(
    job: RequestState,
    release: OutputDelta,
    queue_s: float = 0,
    prefill_s: float = 0,
    decode_s: float = 0,
) -> Finished:
    return Finished(
        reason=release.reason or FinishReason.LENGTH,
        stop=release.stop,
        completion_tokens=len(job.produced),
        reasoning_tokens=job.prompt.output_processor.reasoning_tokens,
        cached_tokens=min(job.cached_tokens, len(job.prompt.tokens)),
        queue_s=queue_s,
        prefill_s=prefill_s,
        decode_s=decode_s,
    )


def _invalid(message: str, field: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
