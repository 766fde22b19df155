"""What a standby does before it has a model, so that a wake need not."""

import asyncio
import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from wakeful_api.contract.chat import ChatMessage
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import Assignment, ReplicaState, RuntimeSettings, Stage
from wakeful_runtime.backends.builtin.backend import prepare_libraries
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.server.metrics import RuntimeMetrics
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.imports import importing

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LOOK_AGAIN_S = 5
_MODELS_LOOKED_AT = 32
_REQUEST = GenerateRequest(messages=[ChatMessage(role="user", content="Wake up.")], max_tokens=2)


@dataclass(frozen=True)
class Warmup:
    cache: ModelCache
    threads: int
    gpus: int
    wants_transformers: bool
    tokenizer_bytes: int

    async def __call__(self, is_assigned: asyncio.Event, on_warm: Callable[[], None]) -> None:
        """A step is never left half done: a second thread must not meet its imports."""
        prepare_libraries(self.cache, self.threads, runs_code=self.wants_transformers)
        for step in (self._import, self._rehearse, self._read_tokenizers):
            if is_assigned.is_set():
                return
            try:
                with importing():
                    await step()
            except Exception:
                # If it matters, the model's own load fails too, and says why in status.
                logger.warning("A step of warming up has failed.", exc_info=True)
        on_warm()
        while not await _is_set_within(is_assigned, _LOOK_AGAIN_S):
            with suppress(OSError):
                await self._read_tokenizers()

    async def _import(self) -> None:
        def work() -> None:
            import_module("wakeful_runtime.backends.builtin.running")
            preloading = import_module("wakeful_runtime.engine.startup.preloading")
            preloading.preload(gpus=self.gpus, wants_transformers=self.wants_transformers)

        await _off_the_loop(work)

    async def _rehearse(self) -> None:
        """Whatever is set up on first use is found by using it, on a model of a few kilobytes."""
        from wakeful_runtime.backends.builtin.running import RunningModel
        from wakeful_runtime.engine.startup.loading import load
        from wakeful_runtime.engine.startup.preloading import write_dummy
        from wakeful_runtime.server.backend import STOPPED

        with tempfile.TemporaryDirectory(prefix="wakeful-dummy-") as folder:
            write_dummy(Path(folder))
            assignment = Assignment(endpoint="", settings=RuntimeSettings(model=folder))
            settings = Assignment.model_validate_json(assignment.to_line()).settings
            store = ModelStore(self.cache, {}, lambda _: None)
            tuning = Tuning(threads=1, capacity=1)
            loaded = await _off_the_loop(partial(load, settings, store, tuning))
        model = RunningModel(loaded, RuntimeMetrics(), asyncio.get_running_loop(), Limits())
        ReplicaState(stage=Stage.READY, info=model.info).to_line()
        engine = asyncio.wrap_future(in_background("rehearsal", model.worker.run))
        engine.add_done_callback(lambda _: model.worker.close(STOPPED))
        try:
            async for event in model.generate(_REQUEST.model_validate_json(_REQUEST.to_line())):
                event.to_line()
        finally:
            model.worker.close(STOPPED)
            await engine

    async def _read_tokenizers(self) -> None:
        from wakeful_runtime.processing.tokenizer import cache as tokenizer_cache

        await _off_the_loop(
            lambda: tokenizer_cache.preload(
                self.cache.recent_folders()[:_MODELS_LOOKED_AT], self.tokenizer_bytes
            )
        )


async def _off_the_loop(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(in_background("warming", work))


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
