"""Traces a backend that is called directly, with no gateway to do it."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from wakeful_api.contract.backend import Backend, Info
from wakeful_api.contract.generation import Event, GenerateRequest
from wakeful_api.contract.tokens import Detokenized, DetokenizeRequest, Tokenized, TokenizeRequest
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_api.telemetry.calls import EMBEDDINGS, RERANK, CallTrace, operation_of

Asked = TypeVar("Asked")
Vectors = TypeVar("Vectors", Embeddings, Ranking)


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
        self, operation: str, call: Callable[[Asked], Awaitable[Vectors]], request: Asked
    ) -> Vectors:
        if not (trace := CallTrace.begin(operation, self.name)):
            return await call(request)
        with trace.ending():
            trace.work(model=self.model)
            reply = await call(request)
            trace.count_input(reply.prompt_tokens)
        return reply
