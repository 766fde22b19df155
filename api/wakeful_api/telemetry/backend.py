"""Traces the calls to a backend in `wakeful serve`, where there is no gateway to trace them."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from wakeful_api.contract.backend import Backend, Info
from wakeful_api.contract.generation import Event, GenerateRequest
from wakeful_api.contract.tokens import Detokenized, DetokenizeRequest, Tokenized, TokenizeRequest
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_api.telemetry.calls import EMBEDDINGS, RERANK, CallTrace, operation_of

_Request = TypeVar("_Request")
_Result = TypeVar("_Result", Embeddings, Ranking)


@dataclass(frozen=True, slots=True)
class TracedBackend:
    backend: Backend
    name: str
    model: str

    def generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        events = self.backend.generate(request)
        if not (trace := CallTrace.begin(operation_of(request), self.name)):
            return events
        trace.work(model=self.model)
        return trace.follow(request, events)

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
            trace.work(model=self.model)
            result = await call(request)
            trace.count_input(result.prompt_tokens)
        return result
