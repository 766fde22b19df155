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
from wakeful_runtime.engine.distributed.validation import tensor_parallel_size
from wakeful_runtime.engine.runner import ModelRunner
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.units import MIB

if TYPE_CHECKING:
    from wakeful_runtime.engine.distributed.executor import MultiprocExecutor

# Python, torch and transformers, and a long prompt's activations.
_PROCESS_BYTES = 640 * MIB


@contextmanager
def launch_workers(
    settings: RuntimeSettings, limits: Limits, on_lost: Callable[[FatalError], None]
) -> Iterator["Crew | None"]:
    """They import while the model is fetched. They stay, unless loading fails."""
    if (ranks := tensor_parallel_size(settings)) == 1:
        yield None
        return
    from wakeful_runtime.engine.distributed.executor import MultiprocExecutor

    # Read when torch is imported. Its threads would otherwise spin on the other ranks' cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    executor = MultiprocExecutor(ranks, limits, on_lost)
    try:
        yield executor
    except BaseException:
        executor.close()
        raise


def check_plan(config: dict[str, Any], settings: RuntimeSettings) -> None:
    from wakeful_runtime.engine.distributed.transformers.plan import read_plan

    read_plan(config, settings, tensor_parallel_size(settings))


def load_sharded(
    executor: "MultiprocExecutor",
    folder: Path,
    settings: RuntimeSettings,
    tuning: Tuning,
    threads: int,
) -> ModelRunner:
    """`threads` is for all ranks together."""
    from wakeful_runtime.engine.distributed.runner import ShardedRunner
    from wakeful_runtime.engine.distributed.worker import LoadRequest

    executor.ask("join", executor.meeting_file, executor.size, settings.gpus > 0)
    # What is kept beside the weights is for the whole model, and belongs to this process.
    job = LoadRequest(
        folder, settings, replace(tuning, artifact_cache=None), max(threads // executor.size, 1)
    )
    return ShardedRunner(executor, job)


def worker_process_bytes(settings: RuntimeSettings) -> int:
    """What their processes take of the memory that the KV cache would have."""
    return 0 if settings.gpus else (tensor_parallel_size(settings) - 1) * _PROCESS_BYTES
