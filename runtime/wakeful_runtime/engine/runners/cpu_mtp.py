"""Runs a native model and its multi-token prediction head on the CPU kernels."""

from collections.abc import Sequence
from dataclasses import replace

from wakeful_runtime.engine.models.base import CausalLM
from wakeful_runtime.engine.ops.batch import BLOCK_SIZE
from wakeful_runtime.engine.ops.cpu.hidden_states import CpuHiddenStateCache, hidden_state_dtype
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool
from wakeful_runtime.engine.ops.cpu.kv_cache import CpuKVCache
from wakeful_runtime.engine.ops.cpu.ops import Floats, Workspace
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.cpu import CpuModelRunner, Recording
from wakeful_runtime.engine.runners.inputs import prepare_mtp_inputs


class CpuMtpRunner(CpuModelRunner):
    def __init__(self, model: CausalLM, info: ModelInfo, pool: ThreadPool) -> None:
        super().__init__(model, info, pool)
        hidden_bytes = BLOCK_SIZE * info.mtp_hidden_size * hidden_state_dtype(info.dtype).itemsize
        self.info = replace(self.info, block_bytes=self.info.block_bytes + hidden_bytes)

    def allocate(self, block_count: int, state_count: int = 0) -> None:
        super().allocate(block_count, state_count)
        assert self._model.mtp_head
        workspace = Workspace(self._pool, self._kv_cache)
        self._head = Recording(self._model.mtp_head, workspace, num_adapters=0)

    def forward_mtp(self, scheduled: Sequence[ScheduledTokens]) -> Floats:
        return self._run(self._head, prepare_mtp_inputs(scheduled, self.info, self._num_blocks))

    def _new_kv_cache(self, num_blocks: int) -> CpuKVCache:
        kv_cache, info = super()._new_kv_cache(num_blocks), self.info
        kv_cache.hidden_states = CpuHiddenStateCache(num_blocks, info.mtp_hidden_size, info.dtype)
        return kv_cache
