"""Runs a model in torch over the paged KV cache, as a CUDA graph where it can."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from wakeful_runtime.engine.batch_limits import MAX_EXTRA_LOGITS, BatchLimits
from wakeful_runtime.engine.kv_cache.memory import KVMemory
from wakeful_runtime.engine.layers.gated_delta_net import GatedDeltaNet
from wakeful_runtime.engine.layers.moe import SparseMoE
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.models.base import CausalLM
from wakeful_runtime.engine.ops.batch import InputBatch
from wakeful_runtime.engine.ops.interface import AttentionSpecs
from wakeful_runtime.engine.ops.kv_layout import KVCacheLayout
from wakeful_runtime.engine.ops.state_layout import StateShapes, state_bytes
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.activation import choose_gate
from wakeful_runtime.engine.ops.torch.attention import (
    Attend,
    TorchKVCache,
    choose_attention_backend,
    token_size,
)
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.moe import is_grouped
from wakeful_runtime.engine.ops.torch.ops import TorchOps
from wakeful_runtime.engine.ops.torch.pool_memory import pool_memory
from wakeful_runtime.engine.ops.torch.recurrent import choose_gated_delta_net
from wakeful_runtime.engine.ops.torch.rope import device_ropes
from wakeful_runtime.engine.ops.torch.state_pool import TorchStatePool, working_bytes
from wakeful_runtime.engine.ops.torch.transfer import as_floats
from wakeful_runtime.engine.runner import AdapterFiles, ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.cuda_graphs import CudaGraphs
from wakeful_runtime.engine.runners.inputs import prepare_inputs
from wakeful_runtime.engine.runners.token_table import TokenTable
from wakeful_runtime.engine.sample.device_logits import DeviceLogits, Logits
from wakeful_runtime.engine.sample.torch_sampler import (
    TorchLogits,
    can_sample_on,
    largest_sampling_batch,
)
from wakeful_runtime.utils.units import MIB

# For the graphs themselves and their logits.
_GRAPH_BYTES = 256 * MIB


class TorchModel(Protocol):
    """A native model or one of transformers'. The runner supplies its attention."""

    state_shapes: StateShapes
    device: torch.device

    @property
    def specs(self) -> AttentionSpecs: ...

    def add_adapter(self, name: str, files: AdapterFiles, info: ModelInfo) -> ModelInfo: ...

    def remove_adapter(self, name: str, info: ModelInfo) -> ModelInfo: ...

    def prepare(self, batch: InputBatch) -> bool:
        """Called before each step. Returns whether a CUDA graph may be captured for it."""

    def __call__(
        self, batch: DeviceBatch, attend: Attend
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Returns the logits, and the hidden states if any are wanted."""


class NativeTorchModel:
    def __init__(self, model: CausalLM, dtype: torch.dtype, device: torch.device) -> None:
        self.specs = model.attention_specs()
        self.state_shapes = model.state_shapes()
        self.device = device
        self._model, self._dtype = model, dtype
        self._never_waits = all(is_grouped(each.experts) for each in model.modules(SparseMoE))
        self._gate = choose_gate(dtype, device)
        self._ropes = device_ropes(self.specs.values(), device)
        self._delta_nets = {
            each.layer: choose_gated_delta_net(each.spec, each.weights, dtype, device)
            for each in model.modules(GatedDeltaNet)
        }

    def add_adapter(self, name: str, files: AdapterFiles, info: ModelInfo) -> ModelInfo:
        return self._model.add_adapter(name, files, info)

    def remove_adapter(self, name: str, info: ModelInfo) -> ModelInfo:
        return self._model.remove_adapter(name, info)

    def prepare(self, batch: InputBatch) -> bool:
        return self._never_waits

    def __call__(
        self, batch: DeviceBatch, attend: Attend
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        ops = TorchOps(
            batch, attend, self.specs, self._ropes, self._delta_nets, self._gate, self._dtype
        )
        hidden = self._model.forward(ops)
        wanted = None if batch.hidden_state_rows is None else hidden[batch.hidden_state_rows]
        if batch.logits_rows is not None:
            hidden = ops.select_rows(hidden, batch.logits_rows)
        return self._model.compute_logits(ops, hidden), wanted


class TorchModelRunner:
    def __init__(self, model: TorchModel, info: ModelInfo, options: LoadOptions) -> None:
        self.model, self._device = model, model.device
        self._dtype: torch.dtype = getattr(torch, info.dtype)
        self._layout = KVCacheLayout(model.specs)
        self._specs = self._layout.specs.values()
        self._cache_dtype: torch.dtype = getattr(torch, options.kv_cache_dtype or info.dtype)
        self.attention = choose_attention_backend(
            self._specs, self._dtype, self._cache_dtype, self._device
        )
        per_token = sum(self._layout.page_sizes(token_size))
        self._limits = BatchLimits.of(options.tuning, on_gpu=options.device == "cuda")
        self.info = replace(
            info,
            block_size=self.attention.block_size,
            block_bytes=self.attention.block_size * per_token * self._cache_dtype.itemsize,
            cache_groups=self._layout.groups,
            state_bytes=state_bytes(model.state_shapes),
            max_placeholders=self._limits.max_num_seqs,
        )
        self._token_table = TokenTable(self.info, self._device, options.tp)
        self._capture, self._tp = cuda.graph_capturer(self._device), options.tp
        self._all_graphs: list[CudaGraphs] = []
        self._samples_on_device = can_sample_on(self._device, info.vocab_size, self._dtype)
        self._graphs: CudaGraphs | None = None
        self._num_blocks = self._num_states = 0
        self._hidden_states: torch.Tensor | None = None

    def free_device_bytes(self) -> int | None:
        if cuda.free_device_bytes(self._device) is None:
            return None
        remedy = "Set quantize, or use a larger GPU"
        with cuda.translate_gpu_oom("a step beside the weights", remedy):
            needed = cuda.peak_bytes(self._device, self.profile_run)
        context = self.info.context_length
        needed += max(self.attention.working_bytes(spec, context) for spec in self._specs)
        if self.model.state_shapes:
            needed += working_bytes(self.model.state_shapes, self._limits.max_num_seqs)
        if self._capture:
            # Graphs work in a memory pool of their own.
            needed += needed + _GRAPH_BYTES
        return max((cuda.free_device_bytes(self._device) or 0) - needed, 0)

    def add_adapter(self, name: str, files: AdapterFiles) -> None:
        try:
            with cuda.translate_gpu_oom(f"the adapter {name}", "Serve fewer adapters"):
                self.info = self.model.add_adapter(name, files, self.info)
        finally:  # Even an attempt that failed may have moved the other adapters' weights.
            self._on_adapters_changed()

    def remove_adapter(self, name: str) -> None:
        self.info = self.model.remove_adapter(name, self.info)
        self._on_adapters_changed()

    def _on_adapters_changed(self) -> None:
        if self._graphs:
            self._graphs.reset_adapters(self.info)

    @torch.inference_mode()
    def allocate(self, block_count: int, state_count: int = 0) -> None:
        remedy = "Ask for a smaller one (WAKEFUL_KV_CACHE_BYTES, --kv-cache-size), or for no size"
        with cuda.translate_gpu_oom("the KV cache", remedy):
            self.kv_cache = self._new_kv_cache(block_count + 1)
            self.states = self._new_states(state_count)
        self._num_blocks, self._num_states = block_count, state_count
        self._graphs = self._new_graphs(self.model, self.states)

    @torch.inference_mode()
    def start_graphs(self, max_rows: int) -> None:
        for graphs in self._all_graphs:
            graphs.start(max_rows)

    @torch.inference_mode()
    def capture_next_graph(self) -> bool:
        return any(graphs.capture_next() for graphs in self._all_graphs)

    @torch.inference_mode()
    def forward(self, scheduled: Sequence[ScheduledTokens]) -> Logits:
        batch = prepare_inputs(scheduled, self.info, self._num_blocks, self._num_states)
        with cuda.translate_gpu_failure(self._device):
            self._token_table.share(batch)
            return self._run(self.model, batch, self.kv_cache, self.states, self._graphs)

    def hidden_states(self) -> NDArray[np.float32]:
        states = self._hidden_states
        return np.zeros((0, 0), np.float32) if states is None else as_floats(states)

    def release(self, sequence_id: int) -> None:
        """All of a sequence's state is in its blocks and its slots."""

    def kv_memory(self) -> KVMemory:
        blocks, states = self._block_tensors(), self.states.tensors if self.states else []
        layout = [(each.dtype, *each.shape[1:]) for each in (*blocks, *states)]
        backend = type(self.model).__name__, type(self.attention).__name__, self._device.type
        format_ = repr((backend, torch.__version__, self._layout.groups, layout))
        return KVMemory(format_, pool_memory(blocks), pool_memory(states))

    @torch.inference_mode()
    def profile_run(self) -> None:
        """Runs and samples the largest possible step, over a KV cache of one block."""
        info, max_num_seqs = self.info, self._limits.max_num_seqs
        num_tokens, num_logits = self._limits.max_num_tokens, max_num_seqs + MAX_EXTRA_LOGITS
        scheduled: list[ScheduledTokens] = []
        while num_tokens:
            count = min(num_tokens, info.context_length)
            prompt = ScheduledTokens(
                sequence_id=-1,
                token_ids=[info.vocab_size // 2] * count,
                start=0,
                block_tables=[[0] * count] * len(info.cache_groups),
                num_logits=min(num_logits, count),
                adapter=info.adapters[0] if info.adapters else None,
                state_writes=[(count, len(scheduled))],
            )
            scheduled.append(prompt)
            num_tokens, num_logits = num_tokens - count, num_logits - prompt.num_logits
        batch = prepare_inputs(scheduled, info, 1, len(scheduled))
        kv_cache, states = self._new_kv_cache(1), self._new_states(len(scheduled))
        logits = self._run(self.model, batch, kv_cache, states, None)
        if isinstance(logits, DeviceLogits):
            logits.source.sample(largest_sampling_batch(logits.rows)).result()

    def _block_tensors(self) -> list[torch.Tensor]:
        return self.kv_cache.pages

    def _new_kv_cache(self, num_blocks: int) -> TorchKVCache:
        return TorchKVCache(
            self.attention, self._layout, num_blocks, self._cache_dtype, self._device
        )

    def _new_states(self, num_slots: int) -> TorchStatePool | None:
        shapes = self.model.state_shapes
        return TorchStatePool(shapes, num_slots, self._device) if shapes else None

    def _new_graphs(self, model: TorchModel, states: TorchStatePool | None) -> CudaGraphs | None:
        if not self._capture:
            return None
        kv_cache, resolve = self.kv_cache, self._token_table.resolve
        graphs = CudaGraphs(
            prepare=model.prepare,
            compute_logits=lambda batch: model(resolve(batch), kv_cache.begin(batch))[0],
            capture=self._capture,
            attention=self.attention,
            states=states,
            info=self.info,
            padding_block=self._num_blocks,
            device=self._device,
            communicator=self._tp.communicator,
        )
        self._all_graphs.append(graphs)
        return graphs

    def _run(
        self,
        model: TorchModel,
        batch: InputBatch,
        kv_cache: TorchKVCache,
        states: TorchStatePool | None,
        graphs: CudaGraphs | None,
    ) -> Logits:
        logits = self._hidden_states = None
        model.prepare(batch)
        if graphs:
            logits, rows = graphs.run(batch), batch.logits_rows.tolist()
        if logits is None:
            on_device = DeviceBatch.of(batch, self.info.block_size, self._device)
            on_device = self._token_table.resolve(on_device)
            if states:
                on_device = replace(on_device, state=states.begin(batch))
            logits, self._hidden_states = model(on_device, kv_cache.begin(on_device))
            rows = list(range(len(logits)))
        source = TorchLogits(logits, self._token_table.tensor)
        return DeviceLogits(source, rows) if self._samples_on_device else source.fetch(rows)
