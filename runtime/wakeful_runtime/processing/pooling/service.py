"""The contract's `embed` and `rerank`, over an encoder or a decoder."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

import numpy as np

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_runtime.processing.pooling.inputs import PoolingInput, PoolingInputProcessor
from wakeful_runtime.processing.pooling.pipeline import Floats, PoolingPipeline

Compute = Callable[[list[PoolingInput], str | None], Awaitable[Floats]]
"""A row for each input, with an adapter or none."""


class _Decoder(Protocol):
    async def embed(self, tokens: list[int], *, adapter: str | None) -> Floats: ...


class PoolingService:
    def __init__(
        self, texts: PoolingInputProcessor, pipeline: PoolingPipeline, compute: Compute
    ) -> None:
        self._texts = texts
        self._pipeline = pipeline
        self._compute = compute

    @classmethod
    def of_decoder(cls, texts: PoolingInputProcessor, decoder: _Decoder) -> "PoolingService":
        return cls(texts, PoolingPipeline(), partial(_one_by_one, decoder))

    async def embed(self, request: EmbedRequest) -> Embeddings:
        inputs = await asyncio.to_thread(self._texts.to_embed, request)
        vectors = await self._rows(inputs, request.adapter)
        if (request.dimensions or 0) > vectors.shape[1]:
            message = f"The model's vectors have only {vectors.shape[1]} dimensions."
            raise RequestError(ErrorCode.INVALID_REQUEST, message, field="dimensions")
        vectors = vectors[:, : request.dimensions or self._pipeline.dimensions]
        if self._pipeline.normalizes if request.normalize is None else request.normalize:
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return Embeddings.model_construct(vectors=vectors.tolist(), prompt_tokens=_count(inputs))

    async def rerank(self, request: RerankRequest) -> Ranking:
        pairs = await asyncio.to_thread(self._texts.encode_pairs, request)
        scores = (await self._rows(pairs, None))[:, 0].astype(np.float64)
        if self._pipeline.squashes if request.squashes is None else request.squashes:
            scores = np.exp(-np.logaddexp(0, -scores))
        return Ranking(scores=scores.tolist(), prompt_tokens=_count(pairs))

    async def _rows(self, inputs: list[PoolingInput], adapter: str | None) -> Floats:
        rows = await self._compute(inputs, adapter)
        if not np.isfinite(rows).all():
            raise RequestError(
                ErrorCode.INTERNAL, "The model's output is not finite. Try dtype: float32."
            )
        return rows


async def _one_by_one(decoder: _Decoder, inputs: list[PoolingInput], adapter: str | None) -> Floats:
    """The scheduler batches them, with each other and with the streams."""
    tasks = [asyncio.ensure_future(decoder.embed(each.ids, adapter=adapter)) for each in inputs]
    try:
        return np.stack(await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()


def _count(inputs: list[PoolingInput]) -> int:
    return sum(len(each.ids) for each in inputs)
