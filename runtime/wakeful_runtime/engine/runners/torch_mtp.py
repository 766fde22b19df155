"""Runs a native model and its multi-token prediction head in torch."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.models.base import CausalLM
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.attention import Attend, TorchKVCache
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.inputs import prepare_mtp_inputs
from wakeful_runtime.engine.runners.torch import NativeTorchModel, TorchModelRunner
from wakeful_runtime.engine.sample.device_logits import Logits


class _CachingModel(NativeTorchModel):
    """The model or its head. Both write their hidden states to one cache."""

    hidden_state_cache: torch.Tensor

    def __call__(
        self, batch: DeviceBatch, attend: Attend
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        return super().__call__(replace(batch, hidden_state_cache=self.hidden_state_cache), attend)


class TorchMtpRunner(TorchModelRunner):
    def __init__(
        self, model: CausalLM, info: ModelInfo, options: LoadOptions, device: torch.device
    ) -> None:
        assert model.mtp_head
        dtype: torch.dtype = getattr(torch, info.dtype)
        self._target = _CachingModel(model, dtype, device)
        self._head = _CachingModel(model.mtp_head, dtype, device)
        super().__init__(self._target, info, options)
        hidden_bytes = self.info.block_size * info.mtp_hidden_size * dtype.itemsize
        self.info = replace(self.info, block_bytes=self.info.block_bytes + hidden_bytes)

    def free_device_bytes(self) -> int | None:
        """The head's graphs keep logits of their own."""
        free = super().free_device_bytes()
        logits_bytes = self._limits.max_num_seqs * self.info.vocab_size * self._dtype.itemsize
        return None if free is None else max(free - logits_bytes, 0)

    def allocate(self, block_count: int, state_count: int = 0) -> None:
        super().allocate(block_count, state_count)
        self._head_graphs = self._new_graphs(self._head, None)

    @torch.inference_mode()
    def forward_mtp(self, scheduled: Sequence[ScheduledTokens]) -> Logits:
        batch = prepare_mtp_inputs(scheduled, self.info, self._num_blocks)
        with cuda.translate_gpu_failure(self._device):
            return self._run(self._head, batch, self.kv_cache, None, self._head_graphs)

    def _block_tensors(self) -> list[torch.Tensor]:
        return [*super()._block_tensors(), self._target.hidden_state_cache]

    def _new_kv_cache(self, num_blocks: int) -> TorchKVCache:
        shape = num_blocks, self.info.block_size, self.info.mtp_hidden_size
        cache = torch.empty(shape, dtype=self._dtype, device=self._device)
        self._target.hidden_state_cache = self._head.hidden_state_cache = cache
        return super()._new_kv_cache(num_blocks)
