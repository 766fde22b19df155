"""From settings to a model that has run once. Call it on the thread that will go on to run it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import FailureReason, Task
from wakeful_runtime.engine.core import EngineCore
from wakeful_runtime.engine.distributed.launch import (
    launch_workers,
    load_sharded,
    worker_process_bytes,
)
from wakeful_runtime.engine.multimodal.families import takes_images
from wakeful_runtime.engine.pooling.batcher import EncoderBatcher
from wakeful_runtime.engine.pooling.loading import load_encoder
from wakeful_runtime.engine.runner import ModelRunner
from wakeful_runtime.engine.runners.load import load_runner
from wakeful_runtime.engine.startup.building import build_engine
from wakeful_runtime.engine.startup.description import describe, fingerprint
from wakeful_runtime.engine.startup.sources import check_settings, fetch_sources
from wakeful_runtime.model_store.config import read_config, task_of
from wakeful_runtime.model_store.store import ModelStore, StoredModel
from wakeful_runtime.processing.defaults import RequestDefaults
from wakeful_runtime.processing.input.hf import HfPreprocessor
from wakeful_runtime.processing.pooling.inputs import PoolingInputProcessor
from wakeful_runtime.processing.pooling.service import PoolingService
from wakeful_runtime.processing.renderers.endpoint_prompt import EndpointPrompt
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.machine import thread_count
from wakeful_runtime.utils.watchdog import StepWatchdog

if TYPE_CHECKING:
    from wakeful_runtime.engine.distributed.executor import MultiprocExecutor

logger = logging.getLogger(__name__)

_ENCODER_CAPACITY = 256
_ENCODER_STEP_TOKENS = {"cpu": 1024, "gpu": 16384}


@dataclass(frozen=True, slots=True)
class LoadedGenerator:
    engine: EngineCore
    prompts: HfPreprocessor
    info: Info
    defaults: RequestDefaults = field(default_factory=RequestDefaults)


@dataclass(frozen=True, slots=True)
class LoadedEncoder:
    batcher: EncoderBatcher
    vectors: PoolingService
    prompts: HfPreprocessor
    info: Info


def load(
    settings: RuntimeSettings,
    store: ModelStore,
    tuning: Tuning | None = None,
    *,
    limits: Limits | None = None,
    on_fetched: Callable[[], None] = lambda: None,
    on_lost: Callable[[FatalError], None] = lambda _: None,
) -> LoadedGenerator | LoadedEncoder:
    """`on_lost` hears, on another thread, if a rank of a sharded model dies or hangs."""
    tuning, limits = tuning or Tuning(), limits or Limits()
    check_settings(settings)
    with launch_workers(settings, limits, on_lost) as executor:
        sources = fetch_sources(settings, store)
        on_fetched()
        folder = sources.model.folder
        loader = _Loader(settings, sources.model, store.pins, tuning, limits, executor)
        if (task := task_of(folder, read_config(folder))) is Task.GENERATE:
            loaded: LoadedGenerator | LoadedEncoder = loader.generator(
                sources.adapters, sources.drafts
            )
        else:
            loaded = loader.encoder(task)
    _warn_of_idle_tuning(tuning, settings, loaded.info)
    return loaded


class _Loader:
    def __init__(
        self,
        settings: RuntimeSettings,
        stored: StoredModel,
        pins: dict[str, str],
        tuning: Tuning,
        limits: Limits,
        executor: "MultiprocExecutor | None",
    ) -> None:
        self._settings, self._stored, self._tuning, self._limits = settings, stored, tuning, limits
        self._executor = executor
        self._threads = tuning.threads or thread_count()
        self._info = partial(Info, engine="builtin", pins=pins)

    @cached_property
    def _tokenizer(self) -> HfTokenizer:
        return _tokenizer(self._stored, self._settings)

    def generator(
        self, adapters: list[StoredModel], drafts: list[tuple[StoredModel, RuntimeSettings]]
    ) -> LoadedGenerator:
        settings, stored = self._settings, self._stored
        for draft in drafts:
            _check_draft(self._tokenizer, settings, *draft)
        runners = [self._runner(*each) for each in [(stored, settings), *drafts]]
        tokenizer = self._tokenizer  # only now, so that the weights are paged in meanwhile
        for adapter, found in zip(settings.adapters, adapters, strict=True):
            runners[0].add_adapter(adapter.name, found.folder)
        vision, model_info = None, runners[0].info
        if takes_images(read_config(stored.folder)):
            from wakeful_runtime.engine.multimodal.vision_encoder import load_vision_encoder

            vision = load_vision_encoder(
                stored.folder, gpus=settings.gpus, threads=self._threads, limits=self._limits
            )
        weight_bytes, working_bytes = (
            (vision.weight_bytes, vision.working_bytes) if vision else (0, 0)
        )
        # A GPU's free memory is measured, and the tower is there by then.
        other_bytes = working_bytes + (0 if settings.gpus else weight_bytes)
        other_bytes += worker_process_bytes(settings)
        engine, length = build_engine(runners, settings, self._tuning, other_bytes=other_bytes)
        prompts = HfPreprocessor(
            tokenizer,
            model_info,
            length,
            chat_template=settings.chat_template,
            prompt=settings.prompt,
            vision=vision,
            limits=self._limits,
        )
        defaults = RequestDefaults.read(stored.folder, settings.defaults, model_info.vocab_size)
        info = self._info(
            model=describe(
                settings,
                stored,
                Task.GENERATE,
                model_info,
                context_length=length,
                other_weight_bytes=weight_bytes,
                cache_bytes=engine.cache_bytes,
            ),
            capacity=engine.max_running,
            is_batched=model_info.is_batched,
            fingerprint=fingerprint(settings, stored, adapters, model_info),
            adapters=list(model_info.adapters),
            takes_images=vision is not None,
            chat_template=prompts.chat_template,
            # Some dialects ban it, which would keep a model that ends with it from ever ending.
            bos_id=None if tokenizer.bos_id in tokenizer.eos_ids else tokenizer.bos_id,
            sampling=defaults.spec,
            speculates=bool(settings.speculate),
            signature=EndpointPrompt(settings.prompt).signature,
        )
        return LoadedGenerator(engine, prompts, info, defaults)

    def encoder(self, task: Task) -> LoadedEncoder:
        settings, stored, tuning = self._settings, self._stored, self._tuning
        encoder, pipeline, model_info = load_encoder(
            stored.folder, task, settings, threads=self._threads, tuning=tuning
        )
        step = tuning.prefill_tokens or _ENCODER_STEP_TOKENS["gpu" if settings.gpus else "cpu"]
        watchdog, length = StepWatchdog(self._limits.max_step_seconds), model_info.context_length
        batcher = EncoderBatcher(
            encoder, step_tokens=step if encoder.can_pad else 1, watchdog=watchdog
        )
        texts = PoolingInputProcessor(
            self._tokenizer, pipeline, vocab_size=model_info.vocab_size, max_length=length
        )
        info = self._info(
            model=describe(settings, stored, task, model_info, context_length=length),
            capacity=tuning.capacity or _ENCODER_CAPACITY,
            is_batched=encoder.can_pad,
            fingerprint=fingerprint(settings, stored, [], model_info),
        )
        prompts = HfPreprocessor(self._tokenizer, model_info, length, limits=self._limits)
        return LoadedEncoder(
            batcher, PoolingService(texts, pipeline, batcher.compute), prompts, info
        )

    def _runner(self, stored: StoredModel, settings: RuntimeSettings) -> ModelRunner:
        folder, tuning, threads = stored.folder, self._tuning, self._threads
        if self._executor:
            runner = load_sharded(self._executor, folder, settings, tuning, threads)
        else:
            runner = load_runner(folder, settings, threads=threads, tuning=tuning)
        if self._settings.speculate and not runner.info.is_batched:
            raise FatalError(
                FailureReason.INVALID_SPEC,
                f"speculate needs models that can be batched, and {settings.model} runs on the"
                " plain path. Remove speculate.",
            )
        return runner


def _tokenizer(stored: StoredModel, settings: RuntimeSettings) -> HfTokenizer:
    return HfTokenizer(stored.folder, trust_remote_code=settings.trust_remote_code)


def _check_draft(
    target: HfTokenizer, settings: RuntimeSettings, stored: StoredModel, draft: RuntimeSettings
) -> None:
    if (token := target.first_difference(_tokenizer(stored, draft))) is not None:
        raise FatalError(
            FailureReason.INVALID_SPEC,
            f"The draft model {draft.model} has another tokenizer than {settings.model}:"
            f" they differ at token {token}. Name a draft of the same family in speculate.model.",
        )


def _warn_of_idle_tuning(tuning: Tuning, settings: RuntimeSettings, info: Info) -> None:
    """These often come from a command line that is used for any model, so they stop nothing."""
    is_sized = tuning.kv_cache_bytes or tuning.kv_cache_tokens
    on_host = tuning.locks_weights or not tuning.maps_weights
    for is_idle, what, why in (
        (
            tuning.gpu_memory_share and not settings.gpus,
            "The share of GPU memory",
            "no GPU is used",
        ),
        (on_host and settings.gpus, "Locking or reading the weights", "they are on the GPU"),
        (is_sized and info.model.task is not Task.GENERATE, "The KV cache's size", "there is none"),
        (tuning.prefill_tokens and not info.is_batched, "The chunk size", "prompts are read whole"),
    ):
        if is_idle:
            logger.warning("%s has no effect, since %s.", what, why)
