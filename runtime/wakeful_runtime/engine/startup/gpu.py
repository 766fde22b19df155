"""What a start does only on a GPU: it checks, compiles and keeps kernels, and captures graphs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import DraftModel
from wakeful_runtime.engine.batch_limits import MAX_EXTRA_LOGITS, BatchLimits
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.transfer import pinned_buffers
from wakeful_runtime.engine.ops.triton import kernel_cache
from wakeful_runtime.engine.ops.triton.checks import isolated, start_triton
from wakeful_runtime.engine.runner import (
    GraphRunner,
    ModelInfo,
    ModelRunner,
    MtpRunner,
    ScheduledTokens,
)
from wakeful_runtime.model_store.artifact_cache import ArtifactCache
from wakeful_runtime.processing.pooling.inputs import PoolingInput
from wakeful_runtime.utils.background import in_background

if TYPE_CHECKING:
    from wakeful_runtime.engine.pooling.runner import EncoderRunner

logger = logging.getLogger(__name__)

# The replica's own process is rank 0.
_DEVICE = torch.device("cuda", 0)
_ONLY_FOR_TEXT = {"chat_template", "prompt", "defaults"}


def prepare_gpu() -> None:
    """The part of a start that is the same for every model. A standby does it ahead of time."""
    cuda.warm_up()
    pinned_buffers(_DEVICE)


class GpuStartup:
    """Make it before the other ranks start. The GPU is then prepared while the model is fetched."""

    def __init__(self, artifacts: ArtifactCache | None) -> None:
        self._artifacts = None if kernel_cache.is_users_own() else artifacts
        self._archive: Path | None = None
        self._kept: set[str] = set()
        cuda.fallbacks.clear()
        # It imports, which two threads should not do at once.
        cuda.keep_torch_from_triton()
        self._prepared = in_background("gpu", prepare_gpu)

    @contextmanager
    def loading(self, folder: Path) -> Iterator[None]:
        """Surrounds the loading of the model in `folder`, and of any draft model."""
        if self._artifacts:
            name = f"kernels-{kernel_cache.digest(cuda.card_name(_DEVICE))}.zip"
            self._archive = self._artifacts.path(folder, name)
        try:
            self._kept = kernel_cache.unpack(self._archive) if self._archive else set()
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            logger.warning("Compiling again, since %s cannot be used: %s.", self._archive, error)
        start_triton()
        self._prepared.result()
        with isolated():
            yield

    def warm_up(
        self, runners: list[ModelRunner], limits: BatchLimits, settings: RuntimeSettings
    ) -> Callable[[], bool]:
        """Call it after `allocate`. Returns the function that captures one more graph."""
        speculate = settings.speculate
        drafts = speculate.tokens if isinstance(speculate, DraftModel) else speculate or 0
        max_rows = limits.max_num_seqs * (1 + drafts)
        with_graphs = [each for each in runners if isinstance(each, GraphRunner)]

        def capture_next() -> bool:
            return any(each.capture_next_graph() for each in with_graphs)

        def launch_all() -> None:
            for runner in runners:
                _run_every_size(runner, limits, max_rows)
            while capture_next():
                pass

        for runner in with_graphs:
            runner.start_graphs(max_rows)
        key = [each.info for each in runners], limits, settings.model_dump(exclude=_ONLY_FOR_TEXT)
        self._compile_kernels(key, launch_all)
        return capture_next

    def warm_up_encoder(self, encoder: "EncoderRunner", info: ModelInfo, step_tokens: int) -> None:
        """Of an encoder's layers, only quantized ones use our kernels."""

        def launch_all() -> None:
            for count in _powers_of_two(max(step_tokens, info.context_length))[1:]:
                length = min(count, info.context_length)
                encoder([PoolingInput([info.vocab_size // 2] * length)] * (count // length))

        if info.quantization:
            self._compile_kernels((info, step_tokens), launch_all)

    def _compile_kernels(self, key: object, launch_all: Callable[[], None]) -> None:
        """Leaves no kernel for a request to compile. `key` is all that decides which there are."""
        key = kernel_cache.digest(
            key, cuda.card_name(_DEVICE), kernel_cache.release_digest(), sorted(cuda.fallbacks)
        )
        if not kernel_cache.is_complete(key):
            logger.info("Compiling the model's kernels, which later starts will find done.")
            launch_all()
            kernel_cache.mark_complete(key)
        if self._artifacts and self._archive and kernel_cache.file_names() - self._kept:
            packed = kernel_cache.pack()
            self._artifacts.write_later(self._archive, len(packed), [packed], "kernels")

    @property
    def fallbacks(self) -> list[str]:
        return list(cuda.fallbacks)


def _powers_of_two(most: int) -> list[int]:
    """Ends with `most` itself. No two sizes between neighbours here need different kernels."""
    return [min(1 << power, most) for power in range((most - 1).bit_length() + 1)]


def _run_every_size(runner: ModelRunner, limits: BatchLimits, max_decoding_rows: int) -> None:
    """Runs a step of each kind and size that may have kernels of its own, on an empty cache."""
    info = runner.info
    if not info.is_batched:
        for count in _powers_of_two(min(limits.max_chunk_tokens, info.context_length)):
            np.asarray(runner.forward([ScheduledTokens(-1, [0] * count, 0, [], num_logits=1)]))
            runner.release(-1)
        return
    max_logits = max(limits.max_num_seqs + MAX_EXTRA_LOGITS, max_decoding_rows)
    max_rows = max(limits.max_num_tokens, limits.max_image_tokens, max_decoding_rows)

    def step(num_rows: int, length: int, adapter: str | None) -> Iterator[ScheduledTokens]:
        """Every sequence writes to block 0, and what they read there does not matter."""
        for index, first in enumerate(range(0, num_rows, length)[: limits.max_num_seqs]):
            count = min(length, num_rows - first)
            yield ScheduledTokens(
                sequence_id=-1,
                token_ids=[info.vocab_size // 2] * count,
                start=0,
                block_tables=[[0] * count] * len(info.cache_groups),
                num_logits=min(max(max_logits - first, 0), count),
                adapter=adapter,
                state_writes=[(count, index)] if info.state_bytes else [],
            )

    for adapter in [None, *info.adapters[:1]]:
        of_size = partial(step, adapter=adapter)
        for num_rows in _powers_of_two(max_rows):
            runner.forward([*of_size(num_rows, info.context_length)])
        for num_rows in _powers_of_two(limits.max_num_seqs):
            runner.forward([*of_size(num_rows, 1)])
            if info.mtp_hidden_size:
                cast(MtpRunner, runner).forward_mtp([*of_size(num_rows, 1)])
