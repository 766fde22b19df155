"""The spans of one call to a model, with OpenTelemetry's GenAI attributes and no prompt text.

The process that relays the events makes them, not the pod. So a wake imports nothing for tracing,
every engine is traced, and no span is lost when a pod is killed.
"""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

from wakeful_api.contract.backend import Backend, Info
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import (
    Event,
    Finished,
    FinishReason,
    GenerateRequest,
    Started,
    Token,
)
from wakeful_api.contract.tokens import Detokenized, DetokenizeRequest, Tokenized, TokenizeRequest
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_api.telemetry import tracing
from wakeful_api.telemetry.context import current_context

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

EMBEDDINGS = "embeddings"
RERANK = "rerank"
_CHAT, _COMPLETION = "chat", "text_completion"
_SAMPLING = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
_MAX_INT64 = 2**63 - 1
_Request = TypeVar("_Request")
_Result = TypeVar("_Result", Embeddings, Ranking)


def operation_of(request: GenerateRequest) -> str:
    return _COMPLETION if request.messages is None else _CHAT


class CallTrace:
    """A call's span has a child for each phase: hold, prefill and decode, or hold and compute.

    After a replica is lost, a `resume` span covers the phases up to the next token.
    """

    def __init__(self, tracer: "Tracer", parent: "Span", operation: str, model: str) -> None:
        self._tracer = tracer
        self._began = time.perf_counter()
        self._generates = operation in (_CHAT, _COMPLETION)
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": "wakeful",
            "gen_ai.request.model": model,
        }
        self._call = self._start(f"{operation} {model}", parent, attributes)
        self._resume: Span | None = None
        self._phase: Span | None = None
        self._pod_attributes: dict[str, Any] = {}
        self._is_decoding = False
        self._tokens = 0

    @classmethod
    def begin(cls, operation: str, model: str) -> Self | None:
        """None unless the request is being traced."""
        if tracing.tracer and (context := current_context()) and context.span:
            return cls(tracing.tracer, context.span, operation, model)
        return None

    @contextmanager
    def ending(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            code = error.problem.code if isinstance(error, RequestError) else ErrorCode.INTERNAL
            for span in filter(None, (self._phase, self._resume, self._call)):
                tracing.mark_failed(span, code)
            raise
        finally:
            for span in filter(None, (self._phase, self._resume, self._call)):
                span.end()

    def hold(self, since_ns: int, *, slept_until_ns: int | None = None) -> None:
        """Records a wait at the gateway after it has ended, since most requests do not wait."""
        self._enter("hold", {}, since_ns)
        if slept_until_ns:
            assert self._phase
            self._start("wake", self._phase, {}, since_ns).end(slept_until_ns)

    def on_dispatch(
        self, *, model: str | None, pod: str | None = None, node: str | None = None
    ) -> None:
        """A replica has been given the request."""
        self._pod_attributes = _valid_attributes({"k8s.pod.name": pod, "k8s.node.name": node})
        self._set_attributes({"gen_ai.response.model": model})
        self._enter("prefill" if self._generates else "compute", self._pod_attributes)

    def on_replica_lost(self, cause: str, *, is_resumed: bool) -> None:
        """The replica has refused or failed, and another will be tried."""
        if self._phase:
            tracing.mark_failed(self._phase, cause)
            self._phase.end()
        self._phase, self._is_decoding = None, False
        if is_resumed and not self._resume:
            attributes = {"wakeful.resume.after_tokens": self._tokens}
            self._resume = self._start("resume", self._call, attributes)

    def count_input(self, tokens: int) -> None:
        self._call.set_attribute("gen_ai.usage.input_tokens", tokens)

    async def record_events(
        self, request: GenerateRequest, events: AsyncGenerator[Event, None]
    ) -> AsyncGenerator[Event, None]:
        """Yields the events, records them, and ends the spans when they end."""
        self._set_attributes(_request_attributes(request))
        with self.ending():
            async with aclosing(events):
                async for event in events:
                    if type(event) is Token:
                        self._on_token()
                    elif isinstance(event, Started):
                        self._set_attributes(_start_attributes(event))
                    elif isinstance(event, Finished):
                        self._set_attributes(_finish_attributes(event))
                    yield event

    def _set_attributes(self, attributes: dict[str, Any]) -> None:
        self._call.set_attributes(_valid_attributes(attributes))

    def _on_token(self) -> None:
        if not self._tokens:
            waited_s = time.perf_counter() - self._began
            self._call.set_attribute("gen_ai.response.time_to_first_chunk", waited_s)
        self._tokens += 1
        if not self._is_decoding:
            for span in filter(None, (self._phase, self._resume)):
                span.end()
            self._phase, self._resume, self._is_decoding = None, None, True
            self._enter("decode", self._pod_attributes)

    def _enter(self, name: str, attributes: dict[str, Any], at_ns: int | None = None) -> None:
        if self._phase:
            self._phase.end(at_ns)
        self._phase = self._start(name, self._resume or self._call, attributes, at_ns)

    def _start(
        self, name: str, parent: "Span", attributes: dict[str, Any], at_ns: int | None = None
    ) -> "Span":
        from opentelemetry.trace import set_span_in_context

        context = set_span_in_context(parent)
        return self._tracer.start_span(name, context, attributes=attributes, start_time=at_ns)


def _valid_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """OTLP has no null, and one integer over 64 bits would spoil a whole batch of spans."""
    return {
        name: value
        for name, value in attributes.items()
        if value is not None and not (isinstance(value, int) and abs(value) > _MAX_INT64)
    }


def _request_attributes(request: GenerateRequest) -> dict[str, Any]:
    is_json = request.constraint is not None and request.constraint.kind == "json"
    return {
        "gen_ai.request.max_tokens": request.max_tokens,
        "gen_ai.output.type": "json" if is_json else None,
        "wakeful.adapter": request.adapter,
    }


def _start_attributes(started: Started) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": started.prompt_tokens,
        "gen_ai.request.seed": started.seed,
        **{f"gen_ai.request.{name}": getattr(started.sampling, name) for name in _SAMPLING},
    }


def _finish_attributes(finished: Finished) -> dict[str, Any]:
    reason = FinishReason.STOP if finished.reason is FinishReason.EOS else finished.reason
    return {
        "gen_ai.response.finish_reasons": [reason.value],
        "gen_ai.usage.input_tokens": finished.late_prompt_tokens,
        "gen_ai.usage.output_tokens": finished.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": finished.cached_tokens,
        "gen_ai.usage.reasoning.output_tokens": finished.reasoning_tokens or None,
        "wakeful.engine.queue_seconds": finished.queue_s,
    }


@dataclass(frozen=True, slots=True)
class TracedBackend:
    """Traces a backend's calls in `wakeful serve`, where there is no gateway to trace them."""

    backend: Backend
    name: str
    model: str

    def generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        events = self.backend.generate(request)
        if not (trace := CallTrace.begin(operation_of(request), self.name)):
            return events
        trace.on_dispatch(model=self.model)
        return trace.record_events(request, events)

    async def embed(self, request: EmbedRequest) -> Embeddings:
        return await self._compute(EMBEDDINGS, self.backend.embed, request)

    async def rerank(self, request: RerankRequest) -> Ranking:
        return await self._compute(RERANK, self.backend.rerank, request)

    async def tokenize(self, request: TokenizeRequest) -> Tokenized:
        return await self.backend.tokenize(request)

    async def detokenize(self, request: DetokenizeRequest) -> Detokenized:
        return await self.backend.detokenize(request)

    async def info(self) -> Info:
        return await self.backend.info()

    async def _compute(
        self, operation: str, call: Callable[[_Request], Awaitable[_Result]], request: _Request
    ) -> _Result:
        if not (trace := CallTrace.begin(operation, self.name)):
            return await call(request)
        with trace.ending():
            trace.on_dispatch(model=self.model)
            result = await call(request)
            trace.count_input(result.prompt_tokens)
        return result
