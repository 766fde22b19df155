"""Loads LoRA adapters into a runner: at the start, and later between the engine's steps.

It imports what reads an adapter only when there is one, since most wakes have none.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from wakeful_api.contract.adapters import AdapterSource
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.distributed.validation import cannot_shard_adapters
from wakeful_runtime.engine.runner import AdapterFiles, ModelRunner
from wakeful_runtime.engine.startup import budget
from wakeful_runtime.model_store.adapters import StoredAdapter, fetch_peft
from wakeful_runtime.model_store.store import ModelStore

if TYPE_CHECKING:
    from wakeful_runtime.engine.distributed.runner import ShardedRunner

_FLOAT32_BYTES = 4


def fetch_adapter(store: ModelStore, source: AdapterSource) -> StoredAdapter:
    from wakeful_runtime.engine.lora.weights import check_adapter

    return fetch_peft(store, source, lambda folder, _: check_adapter(source.name, folder))


class RunnerAdapters:
    """An `AdapterLoader`. It reads files on the caller's thread, while the engine goes on."""

    def __init__(self, runner: ModelRunner, settings: RuntimeSettings) -> None:
        self.between_steps: Callable[[Callable[[], None]], None] = lambda work: work()
        """Runs work on the engine's thread, and waits for it. That thread also starts the model."""
        self._runner, self._settings = runner, settings
        self._plan: budget.KVCachePlan | None = None
        self._planned_bytes = 0

    def limit_to(self, plan: budget.KVCachePlan) -> None:
        """The KV cache has made room for the adapters so far. Later ones get what it has left."""
        self._plan, self._planned_bytes = plan, self._runner.info.weight_bytes

    @property
    def added_bytes(self) -> int:
        """How much more the adapters take than at the start."""
        return self._runner.info.weight_bytes - self._planned_bytes

    def load(self, digest: str, name: str, path: Path) -> None:
        from wakeful_runtime.engine.lora.weights import count_parameters, read_adapter

        runner, info = self._runner, self._runner.info
        if info.shards > 1 and info.fallback_reason:
            raise cannot_shard_adapters(self._settings)
        if self._plan:
            budget.check_adapter_fits(
                name,
                count_parameters(path) * _FLOAT32_BYTES,
                info,
                self._plan,
                added_bytes=self.added_bytes,
                on_gpu=self._settings.gpus > 0,
            )
        files: AdapterFiles = path
        if info.shards > 1:
            cast("ShardedRunner", runner).read_adapter_ahead(name, path)
        else:
            files = read_adapter(name, path)
        try:
            self.between_steps(partial(runner.add_adapter, digest, files))
        except FatalError as error:
            message = error.failure.message.replace(digest, name)
            raise FatalError(error.failure.reason, message) from None

    def unload(self, digest: str) -> None:
        self.between_steps(partial(self._runner.remove_adapter, digest))
