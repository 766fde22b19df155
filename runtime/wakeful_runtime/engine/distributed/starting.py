"""The ranks' part in loading a model. For a single rank it imports next to nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.distributed.rules import count_ranks
from wakeful_runtime.engine.runner import ModelRunner
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.units import MIB

if TYPE_CHECKING:
    from wakeful_runtime.engine.distributed.crew import Crew

# Python, torch and transformers, and a long prompt's activations.
_PROCESS_BYTES = 640 * MIB


@contextmanager
def starting_ranks(
    settings: RuntimeSettings, limits: Limits, on_lost: Callable[[FatalError], None]
) -> Iterator["Crew | None"]:
    """They import while the model is fetched. They stay, unless loading fails."""
    if (ranks := count_ranks(settings)) == 1:
        yield None
        return
    from wakeful_runtime.engine.distributed.crew import Crew

    # Read when torch is imported. Its threads would otherwise spin on the other ranks' cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    crew = Crew(ranks, limits, on_lost)
    try:
        yield crew
    except BaseException:
        crew.close()
        raise


def check_plan(config: dict[str, Any], settings: RuntimeSettings) -> None:
    from wakeful_runtime.engine.distributed.plan import read_plan

    read_plan(config, settings, count_ranks(settings))


def load_sharded(
    crew: "Crew", folder: Path, settings: RuntimeSettings, tuning: Tuning, threads: int
) -> ModelRunner:
    """`threads` is for all ranks together."""
    from wakeful_runtime.engine.distributed.rank import Job
    from wakeful_runtime.engine.distributed.runner import ShardedRunner

    crew.ask("join", crew.meeting_file, crew.size, settings.gpus > 0)
    # What is kept beside the weights is for the whole model, and belongs to this process.
    job = Job(folder, settings, replace(tuning, artifact_cache=None), max(threads // crew.size, 1))
    return ShardedRunner(crew, job)


def other_ranks_bytes(settings: RuntimeSettings) -> int:
    """What their processes take of the memory that the KV cache would have."""
    return 0 if settings.gpus else (count_ranks(settings) - 1) * _PROCESS_BYTES
