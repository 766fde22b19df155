"""Batches any transformers model whose layers call transformers' attention interface.

All of a step's tokens go through the model as one long sequence with explicit positions. Only
attention could tell that they belong to several sequences, and it is replaced with the paged one.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AttentionInterface

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE, InputBatch
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, buffer
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool
from wakeful_runtime.engine.ops.interface import AttentionSpec
from wakeful_runtime.engine.ops.state_layout import StateShapes
from wakeful_runtime.engine.ops.torch.attention import Attend
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.transfer import as_floats
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.cpu import CpuRunnerBase
from wakeful_runtime.engine.runners.inputs import prepare_inputs
from wakeful_runtime.engine.runners.transformers.lora import LoRAHooks
from wakeful_runtime.engine.runners.transformers.unbatched import model_inputs, rope_switch_length

_IMPLEMENTATION = "wakeful"
_LAYER_TYPES = {"full_attention", "sliding_attention"}
_KNOWN_ARGUMENTS = {"scaling", "sliding_window", "softcap", "dropout", "position_ids", "use_cache"}


def _interface(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, *, attend: Any, **extra: Any
) -> tuple[Tensor, None]:
    """The model's caller supplies `attend`, whose tensors are (num_tokens, heads, head_dim)."""
    rows = (x[0].transpose(0, 1) for x in (query, key, value))
    return attend(*rows, mask=attention_mask, **extra)[None], None


AttentionInterface.register(_IMPLEMENTATION, _interface)


class _CannotBatch(Exception):
    pass


def replace_attention(model: Any, context_length: int) -> list[AttentionSpec] | None:
    """Runs one token to learn each layer's attention. Returns None if it cannot be replaced."""
    config = model.config.get_text_config()
    layer_types = getattr(config, "layer_types", None) or []
    if (
        not model._supports_attention_backend
        or not _LAYER_TYPES.issuperset(layer_types)
        or context_length > (rope_switch_length(config) or context_length)
    ):
        return None
    specs: list[AttentionSpec] = []

    def record(q: Tensor, k: Tensor, v: Tensor, **extra: Any) -> Tensor:
        given = {name for name, value in extra.items() if value is not None and value is not False}
        if given - _KNOWN_ARGUMENTS or k.shape != v.shape or len(k) != 1:
            raise _CannotBatch
        # Some families put the window only in the mask, which is not built for this interface.
        is_sliding = not layer_types or layer_types[len(specs)] == "sliding_attention"
        has_window = is_sliding and hasattr(type(config), "sliding_window")
        window = extra.get("sliding_window", config.sliding_window if has_window else None)
        spec = AttentionSpec(
            num_heads=q.shape[1],
            num_kv_heads=k.shape[1],
            head_dim=k.shape[2],
            scale=extra.get("scaling") or k.shape[2] ** -0.5,
            sliding_window=window or None,
            soft_cap=extra.get("softcap") or None,
        )
        specs.append(spec)
        return torch.zeros_like(q)

    original = model.config._attn_implementation
    model.set_attn_implementation(_IMPLEMENTATION)
    try:
        _probe(model, 1, record)
    except (_CannotBatch, TypeError, IndexError):
        specs.clear()
    if len(specs) == config.num_hidden_layers:
        return specs
    model.set_attn_implementation(original)
    return None


@torch.inference_mode()
def _probe(model: Any, num_tokens: int, attend: Callable[..., Tensor]) -> int:
    ids = torch.arange(num_tokens, device=model.device)[None]
    model(input_ids=ids, position_ids=ids, logits_to_keep=ids[0], use_cache=False, attend=attend)
    return num_tokens


class TransformersModel:
    """A model after `replace_attention`, as a `TorchModel`."""

    def __init__(self, model: Any, specs: Sequence[AttentionSpec]) -> None:
        self.state_shapes: StateShapes = {}
        self.specs = specs
        self.device: torch.device = model.device
        self._model = model
        self._lora = LoRAHooks(model)
        # Some families read the tokens on the host for this warning, which no graph could replay.
        model.base_model.warn_if_padding_and_no_attention_mask = lambda *_: None

    def add_adapter(self, name: str, folder: Path, info: ModelInfo) -> ModelInfo:
        def probe() -> int:
            return _probe(self._model, 3, lambda queries, *_, **__: queries)

        return self._lora.add_adapter(name, folder, info, probe)

    def prepare(self, batch: InputBatch) -> bool:
        self._lora.activate(batch.lora_scales, batch.logits_rows)
        return not batch.uses_lora

    @torch.inference_mode()
    def __call__(self, batch: DeviceBatch, attend: Attend) -> tuple[Tensor, Tensor | None]:
        layers, rows = count(), batch.hidden_state_rows

        def attend_next(queries: Tensor, keys: Tensor, values: Tensor, **_: Any) -> Tensor:
            return attend(next(layers), queries.contiguous(), torch.cat([keys, values], dim=1))

        output = self._model(
            **model_inputs(self._model, batch.token_ids[None], batch.images),
            position_ids=batch.positions[None],
            logits_to_keep=0 if batch.logits_rows is None else batch.logits_rows,
            output_hidden_states=rows is not None,
            use_cache=False,
            attend=attend_next,
        )
        return output.logits[0], None if rows is None else output.hidden_states[-1][0, rows]


class TransformersRunner(CpuRunnerBase):
    """Runs a `TransformersModel` with the CPU kernels' attention."""

    def __init__(self, model: TransformersModel, info: ModelInfo, pool: ThreadPool) -> None:
        super().__init__(model.specs, info, pool)
        self._model = model
        self._qkv, self._out = cache(buffer), cache(buffer)

    def add_adapter(self, name: str, folder: Path) -> None:
        self.info = self._model.add_adapter(name, folder, self.info)

    def allocate(self, block_count: int, state_count: int = 0) -> None:
        super().allocate(block_count, state_count)
        self._programs = [
            Program(self._kv_cache.attention_calls(layer, *self._buffers(spec)))
            for layer, spec in enumerate(self._model.specs)
        ]

    def forward(self, scheduled: Sequence[ScheduledTokens]) -> NDArray[np.float32]:
        batch = prepare_inputs(scheduled, self.info, self._num_blocks, self._num_states)

        def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            qkv, out = self._buffers(self._model.specs[layer])
            inputs = torch.cat([queries, keys_values], dim=1).flatten(1).numpy()
            result = np.empty((len(inputs), out.shape[1]), np.float32)
            for first in range(0, len(inputs), MAX_ROWS):
                size = min(MAX_ROWS, len(inputs) - first)
                rows = slice(first, first + size)
                qkv[:size] = inputs[rows]
                self._kv_cache.select_rows(batch, rows, layer)
                self._pool.run(self._programs[layer], size)
                result[rows] = out[:size]
            return torch.from_numpy(result).view(queries.shape)

        self._model.prepare(batch)
        tensors = DeviceBatch.of(batch, BLOCK_SIZE, self._model.device)
        logits, states = self._model(tensors, attend)
        self._hidden_states = [] if states is None else [as_floats(states)]
        return as_floats(logits)

    def _buffers(self, spec: AttentionSpec) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        return self._qkv(spec.qkv_size), self._out(spec.output_size)
