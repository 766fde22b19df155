"""A replica of the built-in engine. A pod and `wakeful serve` both run one."""

import asyncio
import logging
import os
import tempfile
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.generation import Event, GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import ReplicaState, RuntimeSettings, Stage
from wakeful_api.contract.tokens import Detokenized, DetokenizeRequest, Tokenized, TokenizeRequest
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_api.resource.status import Download
from wakeful_runtime.model_store.artifact_cache import ArtifactCache
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.server.backend import STOPPED, BaseBackend, as_fatal
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.imports import importing
from wakeful_runtime.utils.machine import thread_count

if TYPE_CHECKING:
    from wakeful_runtime.backends.builtin.running import RunningModel

logger = logging.getLogger(__name__)

# A step cannot be interrupted, and is waited for only this long.
_LAST_STEP_S = 1.0
# A replica that only proved its revision is stopped at once. The kubelet allows 15 s more.
_LAST_CHORES_S = 8.0


class BuiltinBackend(BaseBackend):
    def __init__(
        self,
        settings: RuntimeSettings,
        cache: ModelCache,
        *,
        pins: Mapping[str, str],
        tuning: Tuning | None = None,
        limits: Limits | None = None,
        queue_size: int = 0,
        max_requests: int | None = None,
        on_download: Callable[[Download], None] = lambda _: None,
        on_ready: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(queue_size=queue_size, max_requests=max_requests)
        tuning = tuning or Tuning()
        self._settings = settings
        self._cache = cache
        self._pins = pins
        self._threads = tuning.threads or thread_count()
        self._artifact_cache = ArtifactCache(cache)
        artifact_cache = self._artifact_cache if tuning.keeps_weights else None
        self._tuning = replace(tuning, threads=self._threads, artifact_cache=artifact_cache)
        self._limits = limits or Limits()
        self._on_download = on_download
        self._on_ready = on_ready
        self._loop = asyncio.get_running_loop()
        self._model: RunningModel | None = None
        self._lost: asyncio.Future[FatalError] = self._loop.create_future()

    def is_hung(self) -> bool:
        """It learns from being asked, so ask every few seconds."""
        return self._model is not None and self._model.worker.is_hung()

    async def _serve(self) -> None:
        prepare_libraries(self._cache, self._threads, runs_code=self._settings.trust_remote_code)
        chores = asyncio.create_task(self._do_chores(), name="chores")
        engine = asyncio.wrap_future(in_background("engine", self._load_and_serve))
        try:
            # The engine's thread may wait for ever on a rank that is lost.
            ends: list[asyncio.Future[Any]] = [engine, self._lost]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if error := self._lost.result() if self._lost.done() else engine.exception():
                self.has_crashed = True
                raise as_fatal(error)
        finally:
            self._begin_draining()
            if self._model:
                self._model.worker.close(STOPPED)
                # After a crash a wait would let a drain end first, and the cause would be lost.
                if not self.has_crashed:
                    last_s = _LAST_CHORES_S if self._artifact_cache.has_work else _LAST_STEP_S
                    await asyncio.wait([engine], timeout=last_s)
            engine.cancel()
            chores.cancel()

    async def _do_chores(self) -> None:
        """What can wait until the first token is out."""
        await self.startup_timer.is_over.wait()
        from wakeful_runtime.processing.tokenizer import cache as tokenizer_cache

        tokenizer_cache.clear()
        await asyncio.wrap_future(in_background("annex", self._artifact_cache.flush))

    @property
    def _running(self) -> "RunningModel":
        assert self._model is not None, "the shell admits no call before it is opened"
        return self._model

    def _generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        return self._running.generate(request)

    async def _embed(self, request: EmbedRequest) -> Embeddings:
        return await self._running.embed(request)

    async def _rerank(self, request: RerankRequest) -> Ranking:
        return await self._running.rerank(request)

    async def _tokenize(self, request: TokenizeRequest) -> Tokenized:
        return await self._running.prompts.tokenize(request)

    async def _detokenize(self, request: DetokenizeRequest) -> Detokenized:
        return await self._running.prompts.detokenize(request)

    def _load_and_serve(self) -> None:
        """The engine's thread. Kernel libraries keep their settings by thread, so it loads too."""
        # Imported here so that the server listens meanwhile.
        with importing():
            from wakeful_runtime.backends.builtin.running import RunningModel
            from wakeful_runtime.engine.startup.loading import load

        try:
            loaded = load(
                self._settings,
                ModelStore(self._cache, self._pins, partial(self._tell, self._show_download)),
                self._tuning,
                limits=self._limits,
                on_lost=partial(self._tell, self._lost.set_result),
                on_fetched=lambda: self._tell(self._set_state, ReplicaState(stage=Stage.LOADING)),
            )
            model = RunningModel(loaded, self.metrics, self._loop, self._limits)
            self._tell(self._open_model, model)
            model.worker.run()
            self._artifact_cache.flush()  # if it is stopped before its chores are done
        finally:
            self._cache.close()

    def _tell(self, callback: Callable[..., object], *arguments: object) -> None:
        self._loop.call_soon_threadsafe(callback, *arguments)

    def _show_download(self, download: Download) -> None:
        if self._set_state(ReplicaState(stage=Stage.DOWNLOADING, download=download)):
            self._on_download(download)

    def _open_model(self, model: "RunningModel") -> None:
        self._model, info = model, model.info
        if (load_s := self._mark_ready(info)) is not None:
            logger.info(
                "%s is ready after %.1f s, on %d threads and with a context of %d tokens.",
                *(info.model.name, load_s, self._threads, info.model.context_length),
            )
            self._on_ready()


def prepare_libraries(cache: ModelCache, threads: int, *, runs_code: bool) -> None:
    """They read their variables once, on import."""
    os.environ.setdefault("WAKEFUL_KERNEL_CACHE_DIR", str(cache.root / "kernels"))
    if runs_code and "HF_MODULES_CACHE" not in os.environ:
        # transformers copies a repository's code before it runs it. The home folder may be
        # read-only, and other endpoints can write to the model cache.
        os.environ["HF_MODULES_CACHE"] = tempfile.mkdtemp(prefix="wakeful-code-")
    # These two would size a pool of threads by the whole node.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(threads))
    # The Hub client would log every address that it fetches, signed ones too.
    logging.getLogger("httpx2").setLevel(logging.WARNING)
