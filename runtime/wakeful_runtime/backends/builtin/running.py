"""A loaded model at work: the calls that its task allows, and the thread that computes them."""

import asyncio
from collections.abc import AsyncGenerator

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Event, GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_api.resource.status import Task
from wakeful_runtime.backends.builtin.async_engine import AsyncEngine
from wakeful_runtime.engine.pooling.batcher import EncoderBatcher
from wakeful_runtime.engine.startup.loading import LoadedEncoder, LoadedGenerator
from wakeful_runtime.processing.pooling.inputs import PoolingInputProcessor
from wakeful_runtime.processing.pooling.pipeline import PoolingPipeline
from wakeful_runtime.processing.pooling.service import PoolingService
from wakeful_runtime.server.metrics import RuntimeMetrics

_ROUTES = {
    Task.GENERATE: "/v1/chat/completions",
    Task.EMBED: "/v1/embeddings",
    Task.RERANK: "/v1/rerank",
}
_KINDS = {
    Task.GENERATE: "a language model",
    Task.EMBED: "an embedding model",
    Task.RERANK: "a cross-encoder",
}


class RunningModel:
    def __init__(
        self,
        loaded: LoadedGenerator | LoadedEncoder,
        metrics: RuntimeMetrics,
        loop: asyncio.AbstractEventLoop,
        limits: Limits,
    ) -> None:
        self.info, self.prompts = loaded.info, loaded.preprocessor
        self._task, self._metrics, self._limits = loaded.info.model.task, metrics, limits
        self.worker: AsyncEngine | EncoderBatcher
        if isinstance(loaded, LoadedEncoder):
            self.worker, self._vectors = loaded.batcher, loaded.pooling
            return
        metrics.watch(loaded.engine)
        self.worker = AsyncEngine(
            loaded.engine,
            loaded.preprocessor,
            metrics,
            loop,
            defaults=loaded.defaults,
            limits=limits,
        )
        texts = PoolingInputProcessor(
            loaded.preprocessor.tokenizer,
            PoolingPipeline(),
            vocab_size=loaded.engine.info.vocab_size,
            max_length=loaded.info.model.context_length,
        )
        self._vectors = PoolingService.of_decoder(texts, self.worker)

    def generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        if not isinstance(self.worker, AsyncEngine):
            raise self._cannot(Task.GENERATE)
        return self.worker.generate(request)

    async def embed(self, request: EmbedRequest) -> Embeddings:
        if self._task is Task.RERANK:
            raise self._cannot(Task.EMBED)
        self._check_count(len(request.inputs), "inputs")
        reply = await self._vectors.embed(request)
        # The service counts a decoder's.
        if self._task is Task.EMBED:
            self._metrics.count_prompt(reply.prompt_tokens)
        return reply

    async def rerank(self, request: RerankRequest) -> Ranking:
        if self._task is not Task.RERANK:
            raise self._cannot(Task.RERANK)
        self._check_count(len(request.documents), "documents")
        reply = await self._vectors.rerank(request)
        self._metrics.count_prompt(reply.prompt_tokens)
        return reply

    def _check_count(self, count: int, field: str) -> None:
        if count > (most := self._limits.max_inputs):
            message = f"There are {count}, and one request may have {most} (WAKEFUL_MAX_INPUTS)."
            raise RequestError(ErrorCode.INVALID_REQUEST, message, field=field)

    def _cannot(self, asked: Task) -> RequestError:
        return RequestError(
            ErrorCode.NOT_SUPPORTED,
            f"{self.info.model.name} is {_KINDS[self._task]}, and cannot {asked} text. Call"
            f" {_ROUTES[self._task]}, or send this to an endpoint with {_KINDS[asked]}.",
        )
