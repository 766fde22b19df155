"""A GGUF model at work in a healthy llama-server: what it is, and the calls that it allows."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Event, GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.contract.sampling import SamplingParams
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.status import LoadedModel, Task
from wakeful_runtime.backends.llamacpp.arguments import ServerConfig
from wakeful_runtime.backends.llamacpp.checkpoint import GgufFiles
from wakeful_runtime.backends.llamacpp.completions import LlamacppCompletions
from wakeful_runtime.backends.llamacpp.kv_budget import KvBudget
from wakeful_runtime.backends.llamacpp.pooling import LlamacppPooling
from wakeful_runtime.backends.llamacpp.preprocessor import GgufPreprocessor
from wakeful_runtime.backends.llamacpp.sampling import NO_PARSER
from wakeful_runtime.backends.llamacpp.tokenizer import GgufTokenizer
from wakeful_runtime.backends.servers.client import ServerClient
from wakeful_runtime.backends.servers.relay import Relay, ServedFacts
from wakeful_runtime.processing.defaults import RequestDefaults
from wakeful_runtime.processing.renderers.endpoint_prompt import EndpointPrompt
from wakeful_runtime.server.metrics import RuntimeMetrics

logger = logging.getLogger(__name__)

_ENCODER_CAPACITY = 64
_RECOMMENDED = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}
_KINDS = {
    Task.GENERATE: "a language model",
    Task.EMBED: "an embedding model",
    Task.RERANK: "a cross-encoder",
}


class RunningGguf:
    def __init__(
        self,
        client: ServerClient,
        settings: RuntimeSettings,
        files: GgufFiles,
        plan: ServerConfig,
        limits: Limits,
    ) -> None:
        self._client, self._settings, self._files = client, settings, files
        self._plan, self._limits = plan, limits
        self._tokenizer = GgufTokenizer(files.model.header, client, asyncio.get_running_loop())

    async def open(self, pins: dict[str, str], metrics: RuntimeMetrics) -> None:
        settings, model, tokenizer = self._settings, self._files.model, self._tokenizer
        properties, generates = await self._client.call("/props"), self._plan.task is Task.GENERATE
        room = properties["default_generation_settings"]["n_ctx"]
        context = min(room, settings.max_context or room)
        if context < (settings.max_context or 0):
            logger.warning("The context is cut to %d tokens, which is all that a slot has.", room)
        slots = properties["total_slots"]
        self._room = KvBudget(max(room, self._plan.shared_tokens or room * slots))
        if settings.adapters:
            # Or they apply to embeddings, even with --lora-init-without-apply.
            await self._client.call("/lora-adapters", [])
        if generates:
            tokenizer.eos_ids |= await self._ends()
        facts = ServedFacts(len(tokenizer), model.original_bytes)
        self.prompts = GgufPreprocessor(tokenizer, facts, context, settings, self._limits)
        defaults = self._defaults()
        self.info = Info(
            engine=Engine.LLAMACPP,
            model=LoadedModel(
                name=settings.model,
                commit=model.stored.commit,
                task=self._plan.task,
                dtype=model.dtype,
                quantization=model.quantization,
                original_weight_bytes=model.original_bytes,
                weight_bytes=model.stored.size,
                context_length=context,
            ),
            pins=pins,
            capacity=slots if generates else _ENCODER_CAPACITY,
            is_batched=True,
            fingerprint=self._files.fingerprint(settings),
            adapters=[each.name for each in settings.adapters],
            chat_template=self.prompts.chat_template,
            # Some dialects ban it, which would keep a model that ends with it from ever ending.
            bos_id=None if tokenizer.bos_id in tokenizer.eos_ids else tokenizer.bos_id,
            sampling=defaults.spec,
            speculates=bool(settings.speculate),
            signature=EndpointPrompt(settings.prompt).signature,
        )
        drawer = LlamacppCompletions(
            self._client,
            tokenizer,
            self._room,
            self._limits,
            context_length=context,
            adapters=self.info.adapters,
            orders_samplers=self._plan.orders_samplers,
        )
        self._relay = Relay(
            self.prompts,
            drawer.draw,
            self.info,
            metrics,
            defaults=defaults,
            vocab_size=len(tokenizer),
        )
        self._vectors = LlamacppPooling(
            self._client,
            tokenizer,
            self._limits,
            # The server wants room for one more, as if it were to generate.
            longest=min(context, room - 1, self._plan.step_tokens),
            rank_template=model.header.values.get("tokenizer.chat_template.rerank", ""),
        )
        self._metrics = metrics

    def generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        if self._plan.task is not Task.GENERATE:
            raise self._cannot(Task.GENERATE)
        return self._relay.generate(request)

    async def embed(self, request: EmbedRequest) -> Embeddings:
        if self._plan.task is Task.RERANK:
            raise self._cannot(Task.EMBED)
        if not self._plan.embeds:
            message = (
                "llama.cpp embeds with a language model only given --embeddings in engineArgs."
            )
            raise RequestError(ErrorCode.NOT_SUPPORTED, message)
        is_alone = self._plan.task is Task.EMBED
        async with self._room.taken(0 if is_alone else 2 * self._plan.step_tokens):
            reply = await self._vectors.embed(request)
        self._metrics.count_prompt(reply.prompt_tokens)
        return reply

    async def rerank(self, request: RerankRequest) -> Ranking:
        if self._plan.task is not Task.RERANK:
            raise self._cannot(Task.RERANK)
        reply = await self._vectors.rerank(request)
        self._metrics.count_prompt(reply.prompt_tokens)
        return reply

    async def _ends(self) -> frozenset[int]:
        """The server knows more of them than the file names, and lists them where it bans them."""
        body = {"prompt": [0], "n_predict": 1, "ignore_eos": True, "chat_parser": NO_PARSER}
        reply = await self._client.call("/completion", body)
        return frozenset(each["token"] for each in reply["generation_settings"]["logit_bias"])

    def _defaults(self) -> RequestDefaults:
        spec, recommended = self._settings.defaults, SamplingParams()
        for key, name in _RECOMMENDED.items():
            value: Any = self._files.model.header.values.get(f"general.sampling.{key}")
            with suppress(ValidationError, TypeError):
                one = SamplingParams.model_validate({name: round(value, 6)})
                recommended = recommended.filled_from(one)
        return RequestDefaults(
            spec=SamplingParams(**{name: value for name, value in spec if value is not None}),
            spec_max_tokens=spec.max_tokens,
            stop=spec.stop or [],
            model=recommended,
        )

    def _cannot(self, asked: Task) -> RequestError:
        return RequestError(
            ErrorCode.NOT_SUPPORTED,
            f"{self._settings.model} is {_KINDS[self._plan.task]}, and cannot {asked} text. Send"
            f" this to an endpoint with {_KINDS[asked]}.",
        )
