"""What every rank does, rank 0 too: it loads its shard of a model, and runs it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch

from wakeful_api.contract.errors import Failure
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.distributed.group import ProcessGroup
from wakeful_runtime.engine.distributed.validation import check_transformers_layers
from wakeful_runtime.engine.kv_cache.persistent.jobs import Transfers
from wakeful_runtime.engine.lora.weights import read_adapter
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.triton import checks
from wakeful_runtime.engine.runner import (
    AdapterFiles,
    GraphRunner,
    ModelInfo,
    ModelRunner,
    MtpRunner,
    PagedRunner,
    PeftAdapter,
    ScheduledTokens,
)
from wakeful_runtime.engine.runners.load import load_runner
from wakeful_runtime.engine.sample.device_logits import Logits
from wakeful_runtime.model_store.config import read_config
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.errors import as_fatal


class Worker:
    runner: ModelRunner

    def __init__(self, rank: int, on_progress: Callable[[], None]) -> None:
        self._rank, self._on_progress = rank, on_progress
        self.group: ProcessGroup | None = None
        self._adapter: Future[PeftAdapter] | None = None

    def join(self, store_path: str, size: int, on_gpus: bool) -> None:
        self.group = ProcessGroup.join(store_path, self._rank, size, on_gpus=on_gpus)

    def load(
        self, folder: Path, settings: RuntimeSettings, tuning: Tuning, threads: int
    ) -> ModelInfo:
        """Returns the info of this rank's shard."""
        group = self.group
        assert group is not None, "a rank joins before it loads"
        # Even beside the CPU kernels, torch copies what the ranks exchange.
        torch.set_num_threads(threads)

        def shard_transformers() -> AbstractContextManager[None]:
            from wakeful_runtime.engine.distributed.transformers.plan import read_plan
            from wakeful_runtime.engine.distributed.transformers.weight_sharding import sharding

            config = read_config(folder)
            check_transformers_layers(config, settings)
            plan = read_plan(config, settings, group.size)
            return sharding(plan, group, self._on_progress)

        # Rank 0 is already within the replica's own start.
        with checks.isolated() if settings.gpus and self._rank else nullcontext():
            self.runner = load_runner(
                folder,
                settings,
                threads=threads,
                tuning=tuning,
                tp=replace(group.tp, on_progress=self._on_progress),
                shard_transformers=shard_transformers,
            )
        return self.runner.info

    def fallbacks(self) -> set[str]:
        """The fast paths that this rank's GPU does not have."""
        return set(cuda.fallbacks.values())

    def start_reading_adapter(self, name: str, folder: Path) -> None:
        self._adapter = in_background("adapter", partial(read_adapter, name, folder))

    def has_read_adapter(self) -> bool:
        return self._adapter is None or self._adapter.done()

    def add_adapter(self, name: str, files: AdapterFiles) -> ModelInfo | Failure:
        """Takes what it has read ahead, if anything. To raise an error would end all ranks."""
        reading, self._adapter = self._adapter, None
        try:
            self.runner.add_adapter(name, reading.result() if reading else files)
        except Exception as error:
            return as_fatal(error).failure
        return self.runner.info

    def remove_adapter(self, name: str) -> ModelInfo:
        if name in self.runner.info.adapters:
            self.runner.remove_adapter(name)
        return self.runner.info

    def free_device_bytes(self) -> int | None:
        return self.runner.free_device_bytes()

    def allocate(self, block_count: int, state_count: int = 0) -> None:
        self.runner.allocate(block_count, state_count)

    def start_transfers(self, start: Callable[[PagedRunner, int], Transfers]) -> None:
        self._transfers = start(cast(PagedRunner, self.runner), self._rank)

    def transfers(self, method: str, *arguments: object) -> Any:
        return getattr(self._transfers, method)(*arguments)

    def start_graphs(self, max_rows: int) -> None:
        if isinstance(self.runner, GraphRunner):
            self.runner.start_graphs(max_rows)

    def capture_next_graph(self) -> bool:
        return isinstance(self.runner, GraphRunner) and self.runner.capture_next_graph()

    def forward(self, released: Sequence[int], scheduled: Sequence[ScheduledTokens]) -> Logits:
        for sequence_id in released:
            self.runner.release(sequence_id)
        return self.runner.forward(scheduled)

    def forward_mtp(self, scheduled: Sequence[ScheduledTokens]) -> Logits:
        return cast(MtpRunner, self.runner).forward_mtp(scheduled)

    def close(self) -> None:
        if self.group:
            self.group.leave()
