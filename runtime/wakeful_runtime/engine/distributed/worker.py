"""What each rank does, the leader too: it loads its share of a model, and runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.distributed.group import ProcessGroup
from wakeful_runtime.engine.distributed.transformers.plan import read_plan
from wakeful_runtime.engine.distributed.transformers.weight_sharding import cutting
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.multimodal.families import language_config
from wakeful_runtime.engine.runner import ModelInfo, ModelRunner, ScheduledTokens
from wakeful_runtime.engine.runners.load import start_pool, translate_host_oom
from wakeful_runtime.engine.runners.transformers.load import load_transformers_runner
from wakeful_runtime.engine.sample.device_logits import Logits
from wakeful_runtime.model_store.config import read_config
from wakeful_runtime.tuning import Tuning


@dataclass(frozen=True, slots=True)
class LoadRequest:
    folder: Path
    settings: RuntimeSettings
    tuning: Tuning
    threads: int
    """For each rank."""


class Worker:
    runner: ModelRunner

    def __init__(self, rank: int, on_progress: Callable[[], None]) -> None:
        self._rank, self._on_progress = rank, on_progress
        self.group: ProcessGroup | None = None

    def join(self, meeting_file: str, size: int, on_gpus: bool) -> None:
        self.group = ProcessGroup.join(meeting_file, self._rank, size, on_gpus=on_gpus)

    def load(self, job: LoadRequest) -> ModelInfo:
        """The facts of its share."""
        assert self.group is not None, "a rank joins before it loads"
        config, ranks = read_config(job.folder), self.group.size
        plan = read_plan(config, job.settings, ranks)
        options = LoadOptions.of(language_config(config), job.settings, job.tuning)
        options = replace(options, shards=ranks)
        with translate_host_oom(), cutting(plan, self.group, self._on_progress):
            pool = start_pool(options, job.threads)
            self.runner = load_transformers_runner(job.folder, options, pool, job.threads)
        return self.runner.info

    def free_device_bytes(self) -> int | None:
        return self.runner.free_device_bytes()

    def allocate(self, block_count: int) -> None:
        self.runner.allocate(block_count)

    def forward(self, released: Sequence[int], spans: Sequence[ScheduledTokens]) -> Logits:
        for sequence_id in released:
            self.runner.release(sequence_id)
        return self.runner.forward(spans)

    def close(self) -> None:
        if self.group:
            self.group.leave()
