"""A `ModelRunner` that forwards each call to all ranks."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wakeful_api.contract.errors import Failure, FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.distributed.executor import MultiprocExecutor
from wakeful_runtime.engine.runner import AdapterFiles, ModelInfo, ModelRunner, ScheduledTokens
from wakeful_runtime.engine.runners.inputs import prepare_inputs, prepare_mtp_inputs
from wakeful_runtime.engine.sample.device_logits import Logits

_POLL_INTERVAL_S = 0.02


class ShardedRunner:
    """A block or a state slot has the same number on every rank, and holds that rank's heads."""

    def __init__(self, executor: MultiprocExecutor, shards: list[ModelInfo]) -> None:
        """`shards` is the info of what each rank has loaded."""
        self._executor, self.shards = executor, shards
        _check_alike(shards, executor.collective_rpc("fallbacks"))
        self.info = _combined(self.shards)
        self._num_blocks = self._num_states = 0
        self._released: list[int] = []

    def free_device_bytes(self) -> int | None:
        """Returns that of the rank with the least."""
        free = self._executor.collective_rpc("free_device_bytes")
        return None if None in free else int(min(free))

    def read_adapter_ahead(self, name: str, folder: Path) -> None:
        """Has each rank read the next adapter beside its steps. Any thread may call this."""
        self._executor.collective_rpc("start_reading_adapter", name, folder)
        while not all(self._executor.collective_rpc("has_read_adapter")):
            time.sleep(_POLL_INTERVAL_S)

    def add_adapter(self, name: str, files: AdapterFiles) -> None:
        results = self._executor.collective_rpc("add_adapter", name, files)
        if failure := next((each for each in results if isinstance(each, Failure)), None):
            self._executor.collective_rpc("remove_adapter", name)
            raise FatalError(failure.reason, failure.message)
        self.shards, self.info = results, _combined(results)

    def remove_adapter(self, name: str) -> None:
        self.shards = self._executor.collective_rpc("remove_adapter", name)
        self.info = _combined(self.shards)

    def allocate(self, block_count: int, state_count: int = 0) -> None:
        self._executor.collective_rpc("allocate", block_count, state_count)
        self._num_blocks, self._num_states = block_count, state_count
        self._executor.is_serving = True

    def start_graphs(self, max_rows: int) -> None:
        self._executor.collective_rpc("start_graphs", max_rows)

    def capture_next_graph(self) -> bool:
        return all(self._executor.collective_rpc("capture_next_graph"))

    def forward(self, scheduled: Sequence[ScheduledTokens]) -> Logits:
        # Bad input must fail here, because an error after the ranks have begun ends them all.
        if self.info.is_batched:
            prepare_inputs(scheduled, self.info, self._num_blocks, self._num_states)
            scheduled = [_without_unused_vectors(seq) for seq in scheduled]
        else:
            for seq in scheduled:
                seq.check()
        released, self._released = self._released, []
        logits: Logits = self._executor.execute("forward", released, scheduled)
        return logits

    def forward_mtp(self, scheduled: Sequence[ScheduledTokens]) -> Logits:
        prepare_mtp_inputs(scheduled, self.info, self._num_blocks)
        scheduled = [_without_unused_vectors(seq) for seq in scheduled]
        logits: Logits = self._executor.execute("forward_mtp", scheduled)
        return logits

    def hidden_states(self) -> NDArray[np.float32]:
        """Every rank has them whole, so rank 0's will do."""
        runner: ModelRunner = self._executor.driver_worker.runner
        return runner.hidden_states()

    def release(self, sequence_id: int) -> None:
        """The ranks are told with the next step."""
        self._released.append(sequence_id)


def _check_alike(shards: list[ModelInfo], fallbacks: list[set[str]]) -> None:
    """Ranks on different paths would pad different steps, and so differ in their collectives."""
    uneven = sorted(set.union(*fallbacks) - set.intersection(*fallbacks))
    if uneven or len({(x.block_size, x.is_batched, x.quantization) for x in shards}) > 1:
        which = f" ({', '.join(uneven)})" if uneven else ""
        raise FatalError(
            FailureReason.GPU_UNAVAILABLE,
            f"The GPUs differ in the kernels that they can run{which}. Give the replica GPUs of"
            " one kind.",
        )


def _combined(shards: list[ModelInfo]) -> ModelInfo:
    return replace(
        shards[0],
        shards=len(shards),
        block_bytes=max(each.block_bytes for each in shards),
        state_bytes=max(each.state_bytes for each in shards),
        original_weight_bytes=sum(each.original_weight_bytes for each in shards),
        weight_bytes=sum(each.weight_bytes for each in shards),
    )


def _without_unused_vectors(seq: ScheduledTokens) -> ScheduledTokens:
    """An image is megabytes, which would otherwise go to every rank for each token."""
    if not seq.images:
        return seq
    extent = (seq.start, seq.start + len(seq.token_ids))
    # The rest of an image stays, since it can shift the positions of the tokens after it.
    images = [
        x if np.ptp(np.searchsorted(x.positions, extent)) else replace(x, vectors=x.vectors[:0])
        for x in seq.images
    ]
    return replace(seq, images=images)
