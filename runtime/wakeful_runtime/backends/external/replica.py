"""A replica that computes nothing, and holds the key to an API that does."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError
from wakeful_api.contract.generation import Event, GenerateRequest, Started
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.vectors import Embeddings, EmbedRequest
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.status import FailureReason, LoadedModel
from wakeful_runtime.backends.external.access import ApiAccess
from wakeful_runtime.backends.external.client import ExternalClient
from wakeful_runtime.backends.external.errors import upstream_error
from wakeful_runtime.backends.external.requests import EMBEDDINGS, RequestBuilder
from wakeful_runtime.backends.external.responses import ResponseParser, embeddings
from wakeful_runtime.processing.renderers.endpoint_prompt import EndpointPrompt
from wakeful_runtime.server.backend import BaseBackend

logger = logging.getLogger(__name__)

_PREFIX = "WAKEFUL_EXTERNAL_"


class _Tuning(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)

    capacity: PositiveInt = 256
    timeout: PositiveFloat = 600
    """Seconds for which the API may be silent."""
    retry_seconds: NonNegativeFloat = 20


class ExternalReplica(BaseBackend):
    def __init__(
        self, settings: RuntimeSettings, access: ApiAccess, model: str, params: Mapping[str, Any]
    ) -> None:
        """`model` is the API's name for it, and `params` are fields for every body."""
        super().__init__()
        try:
            self._tuning = tuning = _Tuning()
        except ValidationError as error:
            first = error.errors()[0]
            message = f"{_PREFIX}{str(first['loc'][0]).upper()}: {first['msg']}."
            raise FatalError(FailureReason.INVALID_SPEC, message) from error
        self._settings = settings
        self._wrapper = EndpointPrompt(settings.prompt)
        self._bodies = RequestBuilder(model, settings.defaults, params)
        self._upstream = ExternalClient(
            access, silence_s=tuning.timeout, patience_s=tuning.retry_seconds
        )

    @classmethod
    def of(cls, settings: RuntimeSettings) -> Self:
        if settings.external is None:
            raise FatalError(FailureReason.INVALID_SPEC, "engine: external needs external.url.")
        return cls(settings, ApiAccess.of(settings.external), settings.model, {})

    def _describe(self) -> Info:
        """With no fingerprint, the gateway never asks another replica to finish an answer."""
        settings = self._settings
        return Info(
            engine=Engine.EXTERNAL,
            model=LoadedModel(name=settings.model, context_length=settings.max_context or 0),
            capacity=self._tuning.capacity,
            is_batched=True,
            # The API has one, and does not show it.
            chat_template="",
            sampling=self._bodies.sampling,
            signature=self._wrapper.signature,
        )

    async def _serve(self) -> None:
        try:
            self._mark_ready(self._describe())
            logger.info("%s is ready, at an outside API.", self._settings.model)
            await asyncio.Event().wait()
        finally:
            await self._upstream.close()

    async def _generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        route, body = self._bodies.to_generate(self._wrapped(request))
        sampling = request.sampling.filled_from(self._bodies.sampling)
        started: Started | None = Started(prompt_tokens=0, seed=sampling.seed, sampling=sampling)
        reading, metrics = ResponseParser(), self.metrics
        began = first_at = last_at = time.perf_counter()
        try:
            async with aclosing(self._upstream.call(route, body)) as chunks:
                async for chunk in chunks:
                    tokens = reading.take(chunk)
                    # Not before, since some APIs say 200 and then refuse in their first event.
                    if started:
                        yield started
                        started = None
                    for token in tokens:
                        now = time.perf_counter()
                        if token.index:
                            metrics.token_gap_seconds.observe(now - last_at)
                        else:
                            metrics.first_token_seconds.observe((first_at := now) - began)
                        last_at = now
                        yield token
        except RequestError:
            # If the answer has ended, only its counts are lost.
            if not reading.is_complete:
                raise
        finally:
            metrics.count_generated(reading.tokens)
        finished = reading.finished(prefill_s=first_at - began, decode_s=last_at - first_at)
        metrics.count_prompt(finished.late_prompt_tokens or 0)
        metrics.count_generated(max(finished.completion_tokens - reading.tokens, 0))
        metrics.cached_tokens.inc(finished.cached_tokens)
        yield finished

    def _wrapped(self, request: GenerateRequest) -> GenerateRequest:
        return request.model_copy(update=dict(self._wrapper.apply(request)))

    async def _embed(self, request: EmbedRequest) -> Embeddings:
        async with aclosing(
            self._upstream.call(EMBEDDINGS, self._bodies.to_embed(request))
        ) as call:
            document = await anext(call, None)
        if document is None:
            raise upstream_error("sent no embeddings.")
        reply = embeddings(document, request)
        self.metrics.count_prompt(reply.prompt_tokens)
        return reply

    def _not_supported(self, deed: str) -> RequestError:
        message = f"This endpoint fronts an outside API, which has no call to {deed}."
        return RequestError(ErrorCode.NOT_SUPPORTED, message)
