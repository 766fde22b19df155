"""What each rank does, the leader too: it loads its share of a model, and runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.distributed.cutting import cutting
from wakeful_runtime.engine.distributed.group import Group
from wakeful_runtime.engine.distributed.plan import read_plan
from wakeful_runtime.engine.models.loader import naming_lack_of_memory, read_config, start_pool
from wakeful_runtime.engine.models.options import Options
from wakeful_runtime.engine.models.pretrained import load_pretrained
from wakeful_runtime.engine.multimodal.families import language_config
from wakeful_runtime.engine.runner import ModelInfo, ModelRunner, ScheduledTokens
from wakeful_runtime.engine.sample.device_logits import Logits
from wakeful_runtime.tuning import Tuning


@dataclass(frozen=True, slots=True)
class Job:
    folder: Path
    settings: RuntimeSettings
    tuning: Tuning
    threads: int
    """For each rank."""


class Rank:
    runner: ModelRunner

    def __init__(self, rank: int, on_progress: Callable[[], None]) -> None:
        self._rank, self._on_progress = rank, on_progress
        self.group: Group | None = None

    def join(self, meeting_file: str, size: int, on_gpus: bool) -> None:
        self.group = Group.join(meeting_file, self._rank, size, on_gpus=on_gpus)

    def load(self, job: Job) -> ModelInfo:
        """The facts of its share."""
        assert self.group is not None, "a rank joins before it loads"
        config, ranks = read_config(job.folder), self.group.size
        plan = read_plan(config, job.settings, ranks)
        options = Options.of(language_config(config), job.settings, job.tuning)
        options = replace(options, shards=ranks)
        with naming_lack_of_memory(), cutting(plan, self.group, self._on_progress):
            pool = start_pool(options, job.threads)
            self.runner = load_pretrained(job.folder, options, pool, job.threads)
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
