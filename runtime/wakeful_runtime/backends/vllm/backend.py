"""A replica on vLLM, which schedules and samples. All that is text stays in the adapter."""

import asyncio
import hashlib
import json
from collections.abc import AsyncGenerator

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError
from wakeful_api.contract.generation import Event, GenerateRequest
from wakeful_api.contract.tokens import Detokenized, DetokenizeRequest, Tokenized, TokenizeRequest
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.running import Dtype
from wakeful_api.resource.status import LoadedModel, Task
from wakeful_runtime.backends.servers.backend import ServerAddress, ServerBackend
from wakeful_runtime.backends.servers.process import LaunchSpec, ServerExit
from wakeful_runtime.backends.servers.relay import Relay, ServedFacts, check_adapter
from wakeful_runtime.backends.vllm import arguments as flags
from wakeful_runtime.backends.vllm import logs as output
from wakeful_runtime.backends.vllm.checkpoint import fetch
from wakeful_runtime.backends.vllm.completions import VllmCompletions
from wakeful_runtime.backends.vllm.pooling import VllmPooling
from wakeful_runtime.processing.defaults import RequestDefaults
from wakeful_runtime.processing.input.hf import HfPreprocessor
from wakeful_runtime.processing.pooling.inputs import PoolingInputProcessor
from wakeful_runtime.processing.pooling.pipeline import PoolingPipeline
from wakeful_runtime.processing.renderers.chat_template import check_template
from wakeful_runtime.processing.renderers.endpoint_prompt import EndpointPrompt
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

_DECIDE_THE_TOKENS = {
    *("engine_args", "quantize", "dtype", "rope_scaling", "trust_remote_code"),
    *("chat_template", "prompt", "defaults"),
}


class VllmBackend(ServerBackend):
    ENGINE = Engine.VLLM
    HOW_TO_GET = (
        "Install it with `pip install vllm` into an environment of its own, and put that"
        " environment's bin folder on PATH. On a cluster, name an image that has it."
    )

    def _prepare(self, address: ServerAddress) -> LaunchSpec:
        settings = self._settings
        self._given = flags.read_arguments(settings)
        self._ranks = flags.tensor_parallel_size(settings, self._given)
        self._capacity = flags.capacity(self._given, self._tuning)
        if settings.chat_template:
            check_template(settings.chat_template)
        is_pooling = self._given.value("--runner") == "pooling"
        self._fetched = fetch(self._store, settings, is_pooling=is_pooling)
        return flags.build_order(settings, self._given, self._fetched, self._tuning, address)

    def _prepare_meanwhile(self) -> None:
        folder, checkpoint = self._fetched.model.folder, self._fetched.checkpoint
        self._vocab_size: int = checkpoint.text_config["vocab_size"]
        self._tokenizer = HfTokenizer(folder, trust_remote_code=self._settings.trust_remote_code)
        self._defaults = RequestDefaults.read(folder, self._settings.defaults, self._vocab_size)
        if checkpoint.task is not Task.GENERATE:
            self._pipeline = PoolingPipeline.read(folder, checkpoint.config, checkpoint.task)

    async def _describe(self) -> Info:
        settings, tokenizer, size = self._settings, self._tokenizer, self._vocab_size
        listed = (await self._client.call("/v1/models"))["data"]
        length = next(each["max_model_len"] for each in listed if each["id"] == flags.BASE_MODEL)
        self._prompts = await asyncio.to_thread(
            HfPreprocessor,
            tokenizer,
            ServedFacts(size, self._fetched.weight_bytes),
            length,
            chat_template=settings.chat_template,
            prompt=settings.prompt,
            limits=self._limits,
        )
        self._info = info = Info(
            engine=Engine.VLLM,
            model=self._loaded_model(length),
            pins=self._store.pins,
            capacity=self._capacity,
            is_batched=True,
            fingerprint=self._fingerprint(),
            adapters=[adapter.name for adapter in settings.adapters],
            chat_template=self._prompts.chat_template,
            # Some dialects ban it, which would keep a model that ends with it from ever ending.
            bos_id=None if tokenizer.bos_id in tokenizer.eos_ids else tokenizer.bos_id,
            sampling=self._defaults.spec,
            speculates=bool(settings.speculate),
            signature=EndpointPrompt(settings.prompt).signature,
        )
        if info.model.task is Task.GENERATE:
            draw = VllmCompletions(self._client, settings, tokenizer, self._limits).draw
            self._relay = Relay(
                self._prompts, draw, info, self.metrics, defaults=self._defaults, vocab_size=size
            )
        else:
            texts = PoolingInputProcessor(
                tokenizer, self._pipeline, vocab_size=size, max_length=length
            )
            self._pooling = VllmPooling(self._client, texts, self._pipeline, self._limits)
        return info

    def _explain(self, ending: ServerExit) -> FatalError | None:
        return output.explain(ending.lines)

    def _generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        self._check_task(Task.GENERATE)
        return self._relay.generate(request)

    async def _embed(self, request: EmbedRequest) -> Embeddings:
        self._check_task(Task.EMBED)
        check_adapter(request.adapter, self._info)
        reply = await self._pooling.embed(request)
        self.metrics.count_prompt(reply.prompt_tokens)
        return reply

    async def _rerank(self, request: RerankRequest) -> Ranking:
        self._check_task(Task.RERANK)
        reply = await self._pooling.rerank(request)
        self.metrics.count_prompt(reply.prompt_tokens)
        return reply

    async def _tokenize(self, request: TokenizeRequest) -> Tokenized:
        return await self._prompts.tokenize(request)

    async def _detokenize(self, request: DetokenizeRequest) -> Detokenized:
        return await self._prompts.detokenize(request)

    def _check_task(self, asked: Task) -> None:
        if (task := self._info.model.task) is not asked:
            raise RequestError(
                ErrorCode.NOT_SUPPORTED,
                f"vLLM runs a model for one task, and {self._info.model.name} to {task} text."
                f" Send this to an endpoint that can {asked}.",
            )

    def _loaded_model(self, context_length: int) -> LoadedModel:
        settings, fetched, lines = self._settings, self._fetched, self._server.lines
        checkpoint, config = fetched.checkpoint, fetched.checkpoint.text_config
        dtype, copies = settings.dtype, max(settings.gpus, self._ranks)
        quantization = checkpoint.quantization or self._given.value("--quantization", "-q")
        is_as_stored = checkpoint.method or not quantization
        stored_dtype = config.get("dtype") or config.get("torch_dtype") or ""
        return LoadedModel(
            name=settings.model,
            commit=fetched.model.commit,
            task=checkpoint.task,
            dtype=output.loaded_dtype(lines) or str(stored_dtype if dtype is Dtype.AUTO else dtype),
            quantization=quantization or checkpoint.method,
            checkpoint_quantization=checkpoint.method,
            original_weight_bytes=fetched.weight_bytes,
            weight_bytes=output.weight_bytes(lines) * copies
            or (fetched.weight_bytes if is_as_stored else 0),
            cache_bytes=output.cache_bytes(lines) * copies,
            context_length=context_length,
            shards=self._ranks if self._ranks > 1 else 0,
        )

    def _fingerprint(self) -> str:
        settings, fetched = self._settings, self._fetched
        adapters = zip(settings.adapters, fetched.adapters, strict=True)
        parts = [
            Engine.VLLM,
            fetched.model.identity,
            sorted((adapter.name, stored.identity) for adapter, stored in adapters),
            settings.model_dump(mode="json", include=_DECIDE_THE_TOKENS, exclude_defaults=True),
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
