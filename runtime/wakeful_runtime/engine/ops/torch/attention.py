"""The KV cache in torch's memory, and attention over its blocks: fused where it can be."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE, Batch
from wakeful_runtime.engine.ops.cpu.kernels.cache import AttentionShape
from wakeful_runtime.engine.ops.torch import cuda as cuda
from wakeful_runtime.engine.ops.torch.batch import Step
from wakeful_runtime.engine.ops.torch.gather_attention import Gather

Attend = Callable[[int, torch.Tensor, torch.Tensor], torch.Tensor]
"""Takes a layer's number, its queries, and its keys' heads followed by its values'. Stores those
and attends. Tensors are (rows, heads, head_dim)."""

LayerAttention = Callable[[AttentionShape, torch.Tensor, torch.Tensor], torch.Tensor]
"""Takes the queries and the layer's cache, shaped (blocks, block size, 2, heads, head_dim)."""

# From this many rows the GPU is full, and the kernel no longer divides a sequence's keys.
_UNSPLIT_ROWS = 32
_TOLERANCE = 0.05


class Method(Protocol):
    block_size: int

    def begin(self, step: Step) -> LayerAttention: ...

    def reach(self, rows: int, length: int, context_length: int) -> int | None:
        """The length to capture a graph for, to serve one of `length`. None if none should be."""
        ...

    def working_bytes(self, shape: AttentionShape, context_length: int) -> int:
        """What long sequences need beyond what short ones do."""
        ...


class Fused:
    """FlashAttention 2 as torch ships it, which reads the blocks where they lie."""

    block_size = 256

    def begin(self, step: Step) -> LayerAttention:
        most_rows, reach = (max(each) for each in zip(*step.extents, strict=True))

        def attend(
            shape: AttentionShape, queries: torch.Tensor, cache: torch.Tensor
        ) -> torch.Tensor:
            # What `varlen_attn` calls. Its wrapper would add a kernel, and much Python, per layer.
            slides = 0 < shape.window < reach
            result: torch.Tensor = torch.ops.aten._flash_attention_forward(
                *(queries, cache[:, :, 0], cache[:, :, 1], step.row_bounds, step.key_bounds),
                max_q=most_rows,
                max_k=reach,
                dropout_p=0.0,
                is_causal=not slides,
                return_debug_mask=False,
                scale=shape.scale,
                window_size_left=shape.window - 1 if slides else -1,
                window_size_right=0 if slides else -1,
                seqused_k=step.lengths,
                block_table=step.tables,
            )[0]
            return result

        return attend

    def reach(self, rows: int, length: int, context_length: int) -> int | None:
        # The keys are divided among the GPU's processors by the reach, not by their own number.
        return context_length if rows >= _UNSPLIT_ROWS else length

    def working_bytes(self, shape: AttentionShape, context_length: int) -> int:
        return 0


class PagedCache:
    def __init__(
        self,
        method: Method,
        shapes: Sequence[AttentionShape],
        block_count: int,
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self._method, self._shapes = method, shapes
        blocks = (block_count, method.block_size, 2)
        self._layers = [
            torch.empty(*blocks, each.heads.keys, each.heads.dim, dtype=dtype, device=device)
            for each in shapes
        ]
        self._slots = [layer.flatten(0, 1).flatten(1, 2) for layer in self._layers]

    def begin(self, step: Step) -> Attend:
        attention = self._method.begin(step)

        def attend(layer: int, queries: torch.Tensor, keys_values: torch.Tensor) -> torch.Tensor:
            cache = self._layers[layer]
            self._slots[layer].index_copy_(0, step.slots, keys_values.to(cache.dtype))
            return attention(self._shapes[layer], queries, cache)

        return attend


def choose_method(
    shapes: Sequence[AttentionShape], dtype: torch.dtype, device: torch.device
) -> Method:
    def trial() -> None:
        if any(shape.soft_cap for shape in shapes):
            raise NotImplementedError("it has no soft cap")
        for shape in set(shapes):
            _compare(shape, dtype, device)

    slower = "each sequence's blocks are gathered first, which is slower"
    is_usable = cuda.passes_self_test(device, "Fused attention", slower, trial)
    return Fused() if is_usable else Gather(BLOCK_SIZE)


@torch.inference_mode()
def _compare(shape: AttentionShape, dtype: torch.dtype, device: torch.device) -> None:
    """On prompts, then a prompt's rest beside a decoding stream, then decoding alone."""
    heads, size = shape.heads, Fused.block_size
    # The model's own window may be longer than these sequences.
    tried = AttentionShape(heads, heads.dim**-0.5, min(shape.window, 20), 0.0)
    caches = [PagedCache(each, [tried], 3, dtype, device) for each in (Fused(), Gather(size))]
    random = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    tables, starts = np.array([[2, 0], [1, 0]]), np.zeros(2, np.int64)
    for counts in ([size - 2, 3], [5, 1], [1, 1]):
        span_of_row, bounds = np.repeat([0, 1], counts), np.cumsum([0, *counts])
        rows = np.arange(bounds[-1])
        positions = rows + (starts - bounds[:-1])[span_of_row]
        batch = Batch(rows, positions, span_of_row, bounds, tables, rows, rows)
        step = Step.of(batch, np.zeros((len(rows), 0), np.float32), size, device)
        joined = random(len(rows), heads.width // heads.dim, heads.dim).to(device, dtype)
        parts = torch.split(joined, [heads.queries, 2 * heads.keys], dim=1)
        fused, plain = (cache.begin(step)(0, *parts) for cache in caches)
        cuda.check_close(fused, plain, _TOLERANCE)
        starts += counts
