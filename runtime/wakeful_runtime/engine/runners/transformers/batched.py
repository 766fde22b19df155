"""Batches any model whose layers call transformers' attention interface.

A step's spans go through the model as one long sequence with explicit positions. Only attention
can tell the difference, and attention is ours.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface

from wakeful_runtime.engine.ops.batch import Batch
from wakeful_runtime.engine.ops.cpu.kernels.attention import attention, score_memory
from wakeful_runtime.engine.ops.cpu.kernels.cache import AttentionShape, Heads, LayerCache, Places
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, buffer
from wakeful_runtime.engine.ops.cpu.kernels.pool import Pool, Program
from wakeful_runtime.engine.ops.torch.transfer import as_floats
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens
from wakeful_runtime.engine.runners.transformers.lora import AdapterHooks
from wakeful_runtime.engine.runners.transformers.unbatched import (
    rope_switch_length,
    token_inputs,
)

_IMPLEMENTATION = "wakeful"
_LAYER_TYPES = {"full_attention", "sliding_attention"}
_KNOWN_ARGUMENTS = {"scaling", "sliding_window", "softcap", "dropout", "position_ids", "use_cache"}


def _interface(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, *, attend: Any, **extra: Any
) -> tuple[torch.Tensor, None]:
    """`attend` comes from the call of the model. It takes and gives (rows, heads, head_dim)."""
    rows = (x[0].transpose(0, 1) for x in (query, key, value))
    return attend(*rows, mask=attention_mask, **extra)[None], None


AttentionInterface.register(_IMPLEMENTATION, _interface)


class _CannotBatch(Exception):
    pass


def adopt_attention(model: Any, context_length: int) -> list[AttentionShape] | None:
    """Runs a token to see what each layer asks of attention, and takes over if ours can do it."""
    config = model.config.get_text_config()
    layer_types = getattr(config, "layer_types", None) or []
    if (
        not model._supports_attention_backend
        or not _LAYER_TYPES.issuperset(layer_types)
        or context_length > (rope_switch_length(config) or context_length)
    ):
        return None
    shapes: list[AttentionShape] = []

    def record(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **extra: Any) -> torch.Tensor:
        asked = {name for name, value in extra.items() if value is not None and value is not False}
        if asked - _KNOWN_ARGUMENTS or k.shape != v.shape or len(k) != 1:
            raise _CannotBatch
        # Some families leave the window to the mask, which is not made for us.
        slides = not layer_types or layer_types[len(shapes)] == "sliding_attention"
        has_window = slides and hasattr(type(config), "sliding_window")
        window = extra.get("sliding_window", config.sliding_window if has_window else 0)
        heads = Heads(queries=q.shape[1], keys=k.shape[1], dim=k.shape[2])
        scale = extra.get("scaling") or heads.dim**-0.5
        shapes.append(AttentionShape(heads, scale, window or 0, extra.get("softcap") or 0.0))
        return torch.zeros_like(q)

    original = model.config._attn_implementation
    model.set_attn_implementation(_IMPLEMENTATION)
    first = torch.zeros(1, dtype=torch.int64, device=model.device)
    try:
        run_rows(model, first, first, first, record)
    except (_CannotBatch, TypeError, IndexError):
        shapes.clear()
    if len(shapes) == config.num_hidden_layers:
        return shapes
    model.set_attn_implementation(original)
    return None


@torch.inference_mode()
def run_rows(
    model: Any,
    tokens: torch.Tensor,
    positions: torch.Tensor,
    logit_rows: torch.Tensor | None,
    attend: Callable[..., torch.Tensor],
    spans: Sequence[ScheduledTokens] = (),
) -> Any:
    """With no `logit_rows`, every row gets logits."""
    return model(
        **token_inputs(model, tokens[None], spans),
        position_ids=positions[None],
        logits_to_keep=0 if logit_rows is None else logit_rows,
        output_hidden_states=any(span.num_hidden_states for span in spans),
        use_cache=False,
        attend=attend,
    )


def run_without_attention(model: Any) -> int:
    """Gives the number of rows that it ran."""
    rows = torch.arange(3, device=model.device)
    run_rows(model, rows, rows, rows, lambda queries, *_, **__: queries)
    return len(rows)


class LayerAttention(Protocol):
    def __call__(
        self, batch: Batch, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> torch.Tensor:
        """Stores the keys and values, then attends."""
        ...


class KernelAttention:
    """Makes each layer's `LayerAttention` from the compiled kernels, on shared buffers."""

    def __init__(self, pool: Pool, dtype: str, context_length: int) -> None:
        self._pool = pool
        self._format = pool.target.cache_format(dtype)
        self._places = Places()
        self._scores = score_memory(pool, context_length)
        self._buffers = cache(
            lambda heads: (buffer(heads.width), buffer(heads.queries * heads.dim))
        )

    def for_layer(self, shape: AttentionShape, block_count: int) -> LayerAttention:
        pool, places, (joined, out) = self._pool, self._places, self._buffers(shape.heads)
        cache_ = LayerCache(pool.target, shape.heads, self._format, block_count)
        limits: dict[str, Any] = {"window": shape.window, "soft_cap": shape.soft_cap}
        attend = attention(cache_, places, joined, out, self._scores, scale=shape.scale, **limits)
        program = Program([cache_.store(places, joined), attend])

        def run(
            batch: Batch, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
        ) -> torch.Tensor:
            rows = torch.cat([queries, keys, values], dim=1).flatten(1).numpy()
            result = np.empty((len(rows), out.shape[1]), np.float32)
            for first in range(0, len(rows), MAX_ROWS):
                end = min(first + MAX_ROWS, len(rows))
                joined[: end - first] = rows[first:end]
                places.point_at(batch, first, end)
                pool.run(program, end - first)
                result[first:end] = out[: end - first]
            return torch.from_numpy(result).view(queries.shape)

        return run


class TransformersRunner:
    def __init__(
        self, model: Any, info: ModelInfo, shapes: list[AttentionShape], pool: Pool
    ) -> None:
        self.info = info
        self._model, self._shapes, self._pool = model, shapes, pool
        self._block_count = 0
        self._layers: list[LayerAttention] = []
        self._hooks = AdapterHooks(model)
        self._states = np.zeros((0, 0), np.float32)

    def free_device_bytes(self) -> int | None:
        return None

    def add_adapter(self, name: str, folder: Path) -> None:
        probe = partial(run_without_attention, self._model)
        self.info = self._hooks.add(name, folder, self.info, probe)

    def allocate(self, block_count: int) -> None:
        kernels = KernelAttention(self._pool, self.info.dtype, self.info.context_length)
        self._layers = [kernels.for_layer(shape, block_count) for shape in self._shapes]
        self._block_count = block_count

    def forward(self, spans: Sequence[ScheduledTokens]) -> NDArray[np.float32]:
        batch = Batch.of(spans, self.info, self._block_count)
        layers = iter(self._layers)

        def attend(*qkv: torch.Tensor, **_: Any) -> torch.Tensor:
            return next(layers)(batch, *qkv)

        self._hooks.begin(spans, self.info, batch)
        tokens, positions, wanted = map(
            torch.from_numpy, (batch.tokens, batch.positions, batch.logit_rows)
        )
        output = run_rows(self._model, tokens, positions, wanted, attend, spans)
        states = output.hidden_states
        self._states = as_floats(states[-1][0, batch.state_rows]) if states else self._states[:0]
        return as_floats(output.logits[0])

    def hidden_states(self) -> NDArray[np.float32]:
        return self._states

    def release(self, sequence_id: int) -> None:
        """All of a sequence's state is in its blocks."""
