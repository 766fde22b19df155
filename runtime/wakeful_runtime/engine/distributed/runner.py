"""The ranks together, as one `Runner`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.distributed.executor import MultiprocExecutor
from wakeful_runtime.engine.distributed.worker import LoadRequest, Worker
from wakeful_runtime.engine.ops.batch import Batch
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.sample.device_logits import Logits


class ShardedRunner:
    """A block has the same number on every rank, and holds that rank's heads."""

    def __init__(self, executor: MultiprocExecutor, job: LoadRequest) -> None:
        """The crew must have joined."""
        self._executor = executor
        self._own: Worker = executor.own
        self.shares: list[ModelInfo] = executor.ask("load", job)
        self.info = _together(self.shares)
        self._block_count = 0
        self._released: list[int] = []

    def free_device_bytes(self) -> int | None:
        """Of the tightest rank."""
        room = self._executor.ask("free_device_bytes")
        return None if None in room else int(min(room))

    def add_adapter(self, name: str, folder: Path) -> None:
        message = f"The adapter {name} cannot be combined with sharding. Merge it into the model."
        raise FatalError(FailureReason.INVALID_SPEC, message)

    def allocate(self, block_count: int) -> None:
        self._executor.ask("allocate", block_count)
        self._block_count = block_count
        self._executor.is_serving = True

    def forward(self, spans: Sequence[ScheduledTokens]) -> Logits:
        # A bad span must fail here, alone. Once the ranks have begun, an error ends them all.
        if self.info.is_batched:
            Batch.of(spans, self.info, self._block_count)
            spans = [_without_idle_pictures(span) for span in spans]
        else:
            for span in spans:
                span.check()
        released, self._released = self._released, []
        logits: Logits = self._executor.lead("forward", released, spans)
        return logits

    def hidden_states(self) -> NDArray[np.float32]:
        """Every rank has them whole."""
        return self._own.runner.hidden_states()

    def release(self, sequence_id: int) -> None:
        """The ranks hear of it with the next step."""
        self._released.append(sequence_id)


def _together(shares: list[ModelInfo]) -> ModelInfo:
    if len({(each.block_size, each.is_batched, each.quantization) for each in shares}) > 1:
        raise FatalError(
            FailureReason.GPU_UNAVAILABLE,
            "The GPUs differ in the kernels that they can run. Give the replica GPUs of one kind.",
        )
    return replace(
        shares[0],
        shards=len(shares),
        block_bytes=max(each.block_bytes for each in shares),
        original_weight_bytes=sum(each.original_weight_bytes for each in shares),
        weight_bytes=sum(each.weight_bytes for each in shares),
    )


def _without_idle_pictures(span: ScheduledTokens) -> ScheduledTokens:
    """A picture is megabytes, which would otherwise go to every rank for each token."""
    if not span.images:
        return span
    reach = (span.start, span.start + len(span.token_ids))
    reached = [each for each in span.images if np.ptp(np.searchsorted(each.positions, reach))]
    return replace(span, images=reached)
