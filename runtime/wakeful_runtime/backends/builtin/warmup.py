"""Warms a standby up: does the part of a wake that does not depend on the model."""

import asyncio
import gc
import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wakeful_api.contract.chat import ChatMessage
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.replica import Assignment, ReplicaState, RuntimeSettings, Stage
from wakeful_runtime.backends.builtin.backend import configure_libraries
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.server.backend import STOPPED
from wakeful_runtime.server.metrics import RuntimeMetrics
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.background import to_daemon_thread
from wakeful_runtime.utils.imports import importing

logger = logging.getLogger(__name__)

_RESCAN_INTERVAL_S = 5
_MAX_MODELS_SCANNED = 32
# On a GPU, each size of step up to this may have kernels to compile.
_PREFILL_TOKENS = 16
_REQUEST = GenerateRequest(messages=[ChatMessage(role="user", content="Wake up.")], max_tokens=2)


@dataclass(frozen=True)
class Warmup:
    cache: ModelCache
    threads: int
    gpus: int
    wants_transformers: bool
    tokenizer_bytes: int

    async def __call__(self, is_assigned: asyncio.Event, on_warm: Callable[[], None]) -> None:
        """Finishes the step in progress when assigned, so that no two threads import at once."""
        configure_libraries(self.cache, self.threads, runs_code=self.wants_transformers)
        for step in (self._preload_engine, self._run_dummy_model, self._preload_tokenizers):
            if is_assigned.is_set():
                return
            try:
                with importing():
                    await step()
                    if self.gpus:
                        # Frozen, the dummy model's cycles would hold GPU memory for good.
                        gc.collect()
            except Exception:
                # If the failure matters, loading the real model fails too and reports it in status.
                logger.warning("A warm-up step failed.", exc_info=True)
        on_warm()
        while not await _is_set_within(is_assigned, _RESCAN_INTERVAL_S):
            with suppress(OSError):
                await self._preload_tokenizers()

    async def _preload_engine(self) -> None:
        def work() -> None:
            from wakeful_runtime.backends.builtin import async_engine  # noqa: F401
            from wakeful_runtime.engine.startup.preloading import preload
            from wakeful_runtime.processing.tool_parsers import learning  # noqa: F401

            preload(gpus=self.gpus, wants_transformers=self.wants_transformers)

        await to_daemon_thread("warm-up", work)

    async def _run_dummy_model(self) -> None:
        """Serves a request on a tiny model, which triggers all first-use initialization.

        On a GPU that includes Triton, its launcher, and the kernels that CUDA loads lazily. Rank 0
        of a sharded model uses the same GPU.
        """
        from wakeful_runtime.backends.builtin.async_engine import AsyncEngine
        from wakeful_runtime.engine.startup.loading import LoadedGenerator, load
        from wakeful_runtime.engine.startup.preloading import write_dummy

        with tempfile.TemporaryDirectory(prefix="wakeful-dummy-") as folder:
            write_dummy(Path(folder))
            settings = RuntimeSettings(model=folder, gpus=min(self.gpus, 1))
            assignment = Assignment(endpoint="", settings=settings)
            settings = Assignment.model_validate_json(assignment.to_line()).settings
            store = ModelStore(self.cache, {})
            tuning = Tuning(threads=1, capacity=1, prefill_tokens=_PREFILL_TOKENS)
            loaded = await to_daemon_thread("warm-up", load, settings, store, tuning)
        assert isinstance(loaded, LoadedGenerator)
        loop = asyncio.get_running_loop()
        engine = AsyncEngine(loaded.engine, loaded.preprocessor, RuntimeMetrics(), loop)
        ReplicaState(stage=Stage.READY, info=loaded.info).to_line()
        thread = to_daemon_thread("warm-up", engine.run)
        thread.add_done_callback(lambda _: engine.close(STOPPED))
        try:
            async for event in engine.generate(_REQUEST.model_validate_json(_REQUEST.to_line())):
                event.to_line()
        finally:
            engine.close(STOPPED)
            await thread

    async def _preload_tokenizers(self) -> None:
        from wakeful_runtime.processing.tokenizer import cache as tokenizer_cache

        def work() -> None:
            folders = self.cache.recent_folders()[:_MAX_MODELS_SCANNED]
            tokenizer_cache.preload(folders, self.tokenizer_bytes)

        await to_daemon_thread("warm-up", work)


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
