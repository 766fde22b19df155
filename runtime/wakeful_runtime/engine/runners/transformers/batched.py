"""Batches a transformers model, whatever its family.

All of a step's tokens go through the model as one long sequence with explicit positions. Only
attention and the recurrent scans could tell that they belong to several sequences, and those are
replaced with ones over the engine's KV cache and its slots of state.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE, InputBatch
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, buffer
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool
from wakeful_runtime.engine.ops.interface import AttentionSpec
from wakeful_runtime.engine.ops.state_layout import Shape, StateShapes, state_bytes
from wakeful_runtime.engine.ops.torch.attention import Attend, PagedAttention
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.sparse_attention import PagedLayer, attend_selected
from wakeful_runtime.engine.ops.torch.state_pool import Advance, TorchStatePool
from wakeful_runtime.engine.ops.torch.transfer import as_floats
from wakeful_runtime.engine.runner import AdapterFiles, ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.cpu import CpuRunnerBase
from wakeful_runtime.engine.runners.inputs import prepare_inputs
from wakeful_runtime.engine.runners.transformers.architecture import takes
from wakeful_runtime.engine.runners.transformers.latent import latent_attentions
from wakeful_runtime.engine.runners.transformers.lora import LoRAHooks
from wakeful_runtime.engine.runners.transformers.probe import Probe, prepare_for_batches
from wakeful_runtime.engine.runners.transformers.step import running
from wakeful_runtime.engine.runners.transformers.unbatched import model_inputs


class _PagedStep:
    """A `Step` over the runner's KV cache and states."""

    def __init__(self, batch: DeviceBatch, attend: Attend, specs: Sequence[AttentionSpec]) -> None:
        self.positions, self.lora_scales = batch.positions, batch.lora_scales
        self.sizes, self._attend, self._state = batch.sizes, attend, batch.state
        self._attentions, self._scans = enumerate(specs), count()

    def attend(self, module: Any, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
        layer, spec = next(self._attentions)
        keys_values = [k] if spec.is_latent else [k, v]
        sinks, selected = options.get("s_aux"), options.get("indices")
        if selected is None:
            return self._attend(layer, torch.cat([q, *keys_values], dim=1), sinks)
        paged = self._layer(layer)
        paged.write(self._seq_indices, self.positions, torch.cat(keys_values, dim=1))
        # A row's choices are padded to the indexer's budget, which may exceed every length.
        longest = max(length for _, length in self.sizes)
        selected = selected[0].topk(min(longest, selected.shape[2])).values.long()
        return attend_selected(spec, paged, self._seq_indices, q.contiguous(), selected, sinks)

    def next_layer(self, size: int) -> PagedLayer:
        return self._layer(next(self._attentions)[0])

    def scan(self, shape: Shape, advance: Advance, *inputs: Tensor) -> Tensor:
        assert self._state is not None
        (slots,) = self._state.states[next(self._scans)]
        return self._state.scan(slots, advance, *inputs)

    def _layer(self, layer: int) -> PagedLayer:
        assert isinstance(self._attend, PagedAttention), "sparse attention needs torch's cache"
        return self._attend.layer(layer)

    @cached_property
    def _seq_indices(self) -> Tensor:
        counts = torch.tensor([count for count, _ in self.sizes])
        return torch.repeat_interleave(counts).to(self.positions.device)


class TransformersModel:
    """A `TorchModel`. Its layers are numbered by the order of their calls."""

    def __init__(self, model: Any) -> None:
        """Raises `CannotBatch`."""
        probe, latents = prepare_for_batches(model), latent_attentions(model)
        self.specs: Sequence[AttentionSpec] = probe.specs
        self.state_shapes: StateShapes = {n: (x,) for n, x in enumerate(probe.state_shapes)}
        self.is_sparse = probe.is_sparse
        """Whether it has sparse attention, which runs eagerly and only over torch's cache."""
        self.device: torch.device = model.device
        self.copied_bytes = sum(each.copied_bytes for each in latents)
        """The memory of the weights that batching needs in another form."""
        self._model = model
        self._lora = LoRAHooks(model, latents)
        self._can_skip_logits = takes(model, "logits_to_keep")
        # Some families read the tokens on the host for this warning, which no graph could replay.
        model.base_model.warn_if_padding_and_no_attention_mask = lambda *_: None

    def add_adapter(self, name: str, files: AdapterFiles, info: ModelInfo) -> ModelInfo:
        return self._lora.add_adapter(name, files, info, lambda: len(Probe(self._model).positions))

    def remove_adapter(self, name: str, info: ModelInfo) -> ModelInfo:
        return self._lora.remove_adapter(name, info)

    def prepare(self, batch: InputBatch) -> bool:
        self._lora.activate(batch.lora_scales, batch.logits_rows if self._can_skip_logits else None)
        return not (batch.uses_lora or self.is_sparse)

    @torch.inference_mode()
    def __call__(self, batch: DeviceBatch, attend: Attend) -> tuple[Tensor, Tensor | None]:
        rows, kept = batch.hidden_state_rows, batch.logits_rows
        inputs = model_inputs(self._model, batch.token_ids[None], batch.images)
        if kept is not None and self._can_skip_logits:
            inputs["logits_to_keep"], kept = kept, None
        with running(_PagedStep(batch, attend, self.specs)):
            output = self._model(
                **inputs,
                position_ids=batch.positions[None],
                output_hidden_states=rows is not None,
                use_cache=False,
            )
        logits = output.logits[0] if kept is None else output.logits[0, kept]
        return logits, None if rows is None else output.hidden_states[-1][0, rows]


class TransformersRunner(CpuRunnerBase):
    """Runs a `TransformersModel` with the CPU kernels' attention."""

    def __init__(self, model: TransformersModel, info: ModelInfo, pool: ThreadPool) -> None:
        info = replace(info, state_bytes=state_bytes(model.state_shapes))
        super().__init__(model.specs, info, pool)
        self._model = model
        self._qkv, self._out = cache(buffer), cache(buffer)

    def add_adapter(self, name: str, files: AdapterFiles) -> None:
        self.info = self._model.add_adapter(name, files, self.info)

    def remove_adapter(self, name: str) -> None:
        self.info = self._model.remove_adapter(name, self.info)

    def allocate(self, block_count: int, state_count: int = 0) -> None:
        super().allocate(block_count, state_count)
        self._states = TorchStatePool(self._model.state_shapes, state_count, self._model.device)
        self._state_arrays = [each.numpy() for each in self._states.tensors]
        self._programs: dict[int, Program] = {}

    def forward(self, scheduled: Sequence[ScheduledTokens]) -> NDArray[np.float32]:
        batch = prepare_inputs(scheduled, self.info, self._num_blocks, self._num_states)

        def attend(layer: int, heads: Tensor, sinks: Tensor | None = None, *_: object) -> Tensor:
            """transformers' layers have normed and rotated the heads already."""
            spec = self._model.specs[layer]
            qkv, out = self._qkv(spec.qkv_size), self._out(spec.output_size)
            if layer not in self._programs:
                own_sinks = None if sinks is None else as_floats(sinks).copy()
                calls = self._kv_cache.attention_calls(layer, qkv, out, sinks=own_sinks)
                self._programs[layer] = Program(calls)
            inputs = heads.flatten(1).numpy()
            result = np.empty((len(inputs), out.shape[1]), np.float32)
            for first in range(0, len(inputs), MAX_ROWS):
                size = min(MAX_ROWS, len(inputs) - first)
                rows = slice(first, first + size)
                qkv[:size] = inputs[rows]
                self._kv_cache.select_rows(batch, rows, layer)
                self._pool.run(self._programs[layer], size)
                result[rows] = out[:size]
            return torch.from_numpy(result).view(len(heads), -1, spec.head_dim)

        self._model.prepare(batch)
        tensors = DeviceBatch.of(batch, BLOCK_SIZE, self._model.device)
        if self.info.state_bytes:
            tensors = replace(tensors, state=self._states.begin(batch))
        logits, states = self._model(tensors, attend)
        self._hidden_states = [] if states is None else [as_floats(states)]
        return as_floats(logits)
