"""The contract's `embed` and `rerank`, over a model that vLLM runs with its pooling runner."""

import asyncio
from base64 import b64decode
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_runtime.backends.servers.client import ServerClient
from wakeful_runtime.backends.vllm.arguments import BASE_MODEL
from wakeful_runtime.processing.pooling.inputs import PoolingInput, PoolingInputProcessor
from wakeful_runtime.processing.pooling.pipeline import Floats, PoolingPipeline
from wakeful_runtime.processing.pooling.service import PoolingService

T = TypeVar("T")

# Well under the 1,024 that it takes in one call, so that requests take turns.
_INPUTS_AT_ONCE = 256


class VllmPooling:
    def __init__(
        self,
        client: ServerClient,
        texts: PoolingInputProcessor,
        pipeline: PoolingPipeline,
        limits: Limits,
    ) -> None:
        self._client, self._texts, self._pipeline, self._limits = client, texts, pipeline, limits
        self._vectors = PoolingService(texts, pipeline, self._pool)

    async def embed(self, request: EmbedRequest) -> Embeddings:
        self._check_count(len(request.inputs), "inputs")
        return await self._vectors.embed(request)

    async def rerank(self, request: RerankRequest) -> Ranking:
        """vLLM is given the texts, as token ids would not say which of the two each is from."""
        self._check_count(len(request.documents), "documents")
        pairs = await asyncio.to_thread(self._texts.encode_pairs, request)
        squashes = self._pipeline.squashes if request.squashes is None else request.squashes
        body = {
            "queries": self._pipeline.prompt + request.query,
            "truncate_prompt_tokens": -1 if request.truncate else None,
            "use_activation": False,
        }
        logits = []
        for some in _batches(request.documents):
            rows = await self._rows("/v1/score", body | {"documents": some})
            logits += [row["score"] for row in rows]
        scores = np.exp(-np.logaddexp(0, -np.array(logits))).tolist() if squashes else logits
        return Ranking(scores=scores, prompt_tokens=sum(len(each.ids) for each in pairs))

    async def _pool(self, inputs: list[PoolingInput], _adapter: str | None) -> Floats:
        """Not yet normalized, so that any number of dimensions can be kept."""
        body = {"use_activation": False, "encoding_format": "base64"}
        vectors = []
        for some in _batches(inputs):
            rows = await self._rows("/v1/embeddings", body | {"input": [each.ids for each in some]})
            vectors += [np.frombuffer(b64decode(row["embedding"]), np.float32) for row in rows]
        return np.stack(vectors)

    async def _rows(self, path: str, body: dict[str, Any]) -> list[dict[str, Any]]:
        reply = await self._client.call(path, {"model": BASE_MODEL, **body})
        return sorted(reply["data"], key=lambda row: row["index"])

    def _check_count(self, count: int, field: str) -> None:
        if count > (most := self._limits.max_inputs):
            message = f"There are {count}, and one request may have {most} (WAKEFUL_MAX_INPUTS)."
            raise RequestError(ErrorCode.INVALID_REQUEST, message, field=field)


def _batches(items: list[T]) -> Iterator[list[T]]:
    return (items[at : at + _INPUTS_AT_ONCE] for at in range(0, len(items), _INPUTS_AT_ONCE))
