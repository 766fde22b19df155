"""`Ops` that compute nothing, but record a forward pass as kernel calls to replay at each step.

This is to the CPU what a CUDA graph is to a GPU: a step costs two calls from Python, however many
layers there are. A buffer is reused as soon as the model's code drops its tensor, so all layers
share a few buffers, which stay in the processor's cache.

A norm or an activation is not recorded at once. The linear kernels need their input in a format of
their own, and the kernel that converts it applies the norm or the activation on the way.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import ImageRows, InputBatch
from wakeful_runtime.engine.ops.cpu.kernels import elementwise
from wakeful_runtime.engine.ops.cpu.kernels.inputs import LinearInput, input_form
from wakeful_runtime.engine.ops.cpu.kernels.kernel import KernelCall, buffer
from wakeful_runtime.engine.ops.cpu.kernels.linear import permuted_linear
from wakeful_runtime.engine.ops.cpu.kernels.lora import LoRAMapping, apply_lora, scratch_width
from wakeful_runtime.engine.ops.cpu.kernels.matrix import Matrix
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool
from wakeful_runtime.engine.ops.cpu.kv_cache import CpuKVCache
from wakeful_runtime.engine.ops.cpu.lora import CpuLoRAStack
from wakeful_runtime.engine.ops.interface import (
    Activation,
    Communicator,
    GateActivation,
    QKNorm,
    Tensor,
)

if TYPE_CHECKING:
    from wakeful_runtime.engine.ops.cpu.moe import ExpertWorkspace
    from wakeful_runtime.engine.ops.cpu.state_pool import CpuStatePool
    from wakeful_runtime.engine.ops.moe import Experts, Routing
    from wakeful_runtime.engine.ops.recurrent import (
        ConvWeights,
        GatedDeltaNetSpec,
        GatedDeltaNetWeights,
    )

Floats = NDArray[np.float32]

Stage = Callable[[int], None]
"""A part of a replay, which is given the number of rows: a `Program`, or Python code."""


class Workspace:
    """The memory that recordings point to. It holds up to `MAX_ROWS` rows of a batch at a time."""

    batch: InputBatch
    rows: slice

    def __init__(
        self, pool: ThreadPool, kv_cache: CpuKVCache, states: "CpuStatePool | None" = None
    ) -> None:
        self.pool, self.kv_cache, self.states = pool, kv_cache, states
        self.inputs = cache(partial(LinearInput.for_weights, target=pool.target))
        self.free_buffers: dict[int, list[Floats]] = defaultdict(list)
        self.lora_tiles = LoRAMapping()

    @cached_property
    def experts(self) -> "ExpertWorkspace":
        from wakeful_runtime.engine.ops.cpu.moe import ExpertWorkspace

        return ExpertWorkspace(self.pool.target)

    def image_features(self, index: int, width: int) -> ImageRows:
        """Each image's part of the selected rows, with one range of `width` of its columns."""
        found, columns = [], slice(index * width, (index + 1) * width)
        for rows, vectors in self.batch.images:
            first, end = np.searchsorted(rows, (self.rows.start, self.rows.stop))
            found.append((rows[first:end] - self.rows.start, vectors[first:end, columns]))
        return found

    def select_rows(self, batch: InputBatch, rows: slice) -> None:
        self.batch, self.rows = batch, rows
        self.kv_cache.select_rows(batch, rows)
        if self.states:
            self.states.select_rows(batch, rows)
        self.select_lora_rows(rows)

    def token_ids(self, image_token_id: int | None) -> NDArray[np.int64]:
        """Those of the current rows. `image_token_id` replaces the placeholders of images."""
        token_ids = self.batch.token_ids
        if image_token_id is not None and self.batch.images:
            token_ids = token_ids.copy()
            for rows, _ in self.batch.images:
                token_ids[rows] = image_token_id
        return token_ids[self.rows]

    def select_output_rows(self, rows: NDArray[np.int64]) -> None:
        """Selects some of the current rows, for what follows the last write to the KV cache."""
        self.select_lora_rows(rows)
        if self.kv_cache.layout.has_shared_layers:
            self.kv_cache.select_rows(self.batch, rows)

    def select_lora_rows(self, rows: slice | NDArray[np.int64]) -> None:
        if self.batch.uses_lora:
            scales = self.batch.lora_scales[rows]
            adapters = np.where(scales.any(axis=1), (scales != 0).argmax(axis=1), -1)
            self.lora_tiles.update(adapters, scales.sum(axis=1))


@dataclass(slots=True, eq=False)
class CpuTensor:
    buffer: Floats
    """Shaped (MAX_ROWS, width)."""
    free: Callable[[Floats], None]
    version: int = 0
    """Counts the ops that have written to it in place."""
    deferred: "_Deferred | None" = None
    """Set while the values are not in the buffer, but can be computed from another tensor."""

    @property
    def width(self) -> int:
        return int(self.buffer.shape[1])

    def __del__(self) -> None:
        self.free(self.buffer)


@dataclass(slots=True)
class _Deferred:
    source: CpuTensor
    source_version: int
    """Once the source has been overwritten, only `slot` is early enough to read it."""
    write_to: Callable[[LinearInput], KernelCall]
    slot: list[KernelCall | Stage]
    """Where in the recording the call goes, if the values turn out to be needed in the buffer."""


class CpuOps:
    def __init__(self, workspace: Workspace, *, num_adapters: int = 0) -> None:
        """With no adapters the LoRA ops record nothing, and so cost nothing."""
        self._workspace, self._num_adapters = workspace, num_adapters
        self._target = workspace.pool.target
        self._slots: list[list[KernelCall | Stage]] = []
        self._live: dict[int, Floats] = {}
        self.cache_writes_end = 0
        """The position after the last op that writes the KV cache or recurrent state."""
        self.live_after_cache_writes: list[Floats] = []
        """The buffers that may be read after that position."""
        self.image_barriers: list[tuple[int, list[Floats]]] = []
        """The positions that all of an image's rows must reach before any goes on, each with the
        buffers that may be read after it."""

    @property
    def position(self) -> int:
        return len(self._slots)

    def compile(self, start: int, end: int) -> list[Stage]:
        """Returns a range of the recording. Each run of kernel calls becomes one `Program`."""
        recorded = (each for slot in self._slots[start:end] for each in slot)
        stages: list[Stage] = []
        for is_kernel, run in groupby(recorded, lambda each: isinstance(each, KernelCall)):
            items: list[Tensor] = list(run)
            stages += [partial(self._workspace.pool.run, Program(items))] if is_kernel else items
        return stages

    def materialize(self, x: CpuTensor) -> Floats:
        """Returns the tensor's buffer, after making sure that the recording fills it."""
        if x.deferred:
            x.deferred.slot.append(x.deferred.write_to(self._as_inputs(x.buffer, "float32")))
            x.deferred = None
        return x.buffer

    def embedding(
        self, weight: Sequence[Matrix], vocab_range: slice | None, image_token_id: int | None
    ) -> CpuTensor:
        (matrix,), workspace = weight, self._workspace
        out = self._new_tensor(matrix.in_features)
        rows = out.buffer

        def look_up(count: int) -> None:
            token_ids = workspace.token_ids(image_token_id)
            if vocab_range is None:
                rows[:count] = matrix.dequantize_rows(token_ids)
            else:
                own = (token_ids - vocab_range.start).clip(0, matrix.out_features - 1)
                is_own = own + vocab_range.start == token_ids
                rows[:count] = np.where(is_own[:, None], matrix.dequantize_rows(own), 0)

        self._record(look_up)
        return out

    def embedding_lora(
        self, out: CpuTensor, lora: CpuLoRAStack, image_token_id: int | None
    ) -> CpuTensor:
        workspace, rows = self._workspace, self._writable(out)

        def add(count: int) -> None:
            scales = workspace.batch.lora_scales[workspace.rows]
            lora.add_embeddings(rows[:count], workspace.token_ids(image_token_id), scales)

        if self._num_adapters:
            self._record(add)
        return out

    def merge_images(self, x: CpuTensor) -> CpuTensor:
        workspace, rows = self._workspace, self._writable(x)

        def merge(_: int) -> None:
            for local, embeddings in workspace.image_features(0, rows.shape[1]):
                rows[local] = embeddings

        self._record(merge)
        return x

    def add_deepstack(self, x: CpuTensor, level: int) -> CpuTensor:
        workspace, rows = self._workspace, self._writable(x)

        def add(_: int) -> None:
            for local, features in workspace.image_features(1 + level, rows.shape[1]):
                rows[local] += features

        self._record(add)
        return x

    def linear(
        self,
        x: CpuTensor,
        weight: Sequence[Matrix],
        bias: Floats | None,
        residual: CpuTensor | None,
    ) -> CpuTensor:
        by_form = {input_form(each.format, self._target): each.format for each in weight}
        inputs = {form: self._workspace.inputs(each, x.width) for form, each in by_form.items()}
        self._record(*(self._write(x, each) for each in inputs.values()))
        out = residual or self._new_tensor(sum(matrix.out_features for matrix in weight))
        rows, accumulate, end = self._writable(out), residual is not None, 0
        # A quantized model may have matrices of several formats in one layer.
        for (format_, _), run in groupby(weight, lambda each: (each.format, each.order)):
            alike = list(run)
            own = slice(end, end := end + sum(matrix.out_features for matrix in alike))
            own_bias = None if bias is None else bias[own]
            self._record(
                *permuted_linear(
                    inputs[input_form(format_, self._target)],
                    alike,
                    rows[:, own],
                    bias=own_bias,
                    accumulate=accumulate,
                )
            )
        return out

    def lora(self, out: CpuTensor, x: CpuTensor, lora: CpuLoRAStack) -> CpuTensor:
        if self._num_adapters:
            # The input is written again in float32, since the linear layer's copy may be rounded.
            inputs = self._workspace.inputs("float32", x.width)
            table = lora.table(self._num_adapters)
            self._record(self._write(x, inputs))
            scratch, tiles = self._new_tensor(scratch_width(table)), self._workspace.lora_tiles
            rows = self._writable(out)
            self._record(*apply_lora(tiles, inputs, table, lora.widths, scratch.buffer, rows))
        return out

    def rms_norm(self, x: CpuTensor, weight: Floats, eps: float) -> CpuTensor:
        rows = self.materialize(x)
        return self._defer(x, x.width, lambda inputs: inputs.rms_norm(rows, weight, eps))

    def gated_activation(self, x: CpuTensor, activation: Activation) -> CpuTensor:
        rows = self.materialize(x)
        return self._defer(x, x.width // 2, lambda inputs: inputs.gated(rows, activation))

    def add(self, residual: CpuTensor, x: CpuTensor) -> CpuTensor:
        self._record(self._write(x, self._as_inputs(self._writable(residual), "accumulate")))
        return residual

    def scale(self, x: CpuTensor, factor: float) -> CpuTensor:
        self._record(elementwise.scale(self._target, self._writable(x), factor))
        return x

    def soft_cap(self, x: CpuTensor, cap: float) -> CpuTensor:
        self._record(elementwise.soft_cap(self._target, self._writable(x), cap))
        return x

    def multiply(
        self, x: CpuTensor, y: CpuTensor, activation: GateActivation | None = None
    ) -> CpuTensor:
        factors = self.materialize(y)
        self._record(elementwise.multiply(self._target, self._writable(x), factors, activation))
        return x

    def columns(self, x: CpuTensor, *ranges: slice) -> CpuTensor:
        chosen = [range(x.width)[each] for each in ranges]
        out = self._new_tensor(sum(map(len, chosen)))
        self._record(
            elementwise.copy_columns(self._target, self.materialize(x), chosen, out.buffer)
        )
        return out

    def attention(
        self, qkv: CpuTensor, layer: int, qk_norm: QKNorm | None, sinks: Floats | None
    ) -> CpuTensor:
        kv_cache = self._workspace.kv_cache
        spec = kv_cache.layout.specs[layer]
        out, rows = self._new_tensor(spec.output_size), self._writable(qkv)
        store, *attend = kv_cache.attention_calls(layer, rows, out.buffer, qk_norm, sinks)
        self._record(store)
        if spec.has_bidirectional_images and spec.kv_source is None:
            self.image_barriers.append((self.position, list(self._live.values())))
        self._record(*attend)
        # A layer that only reads the cache is needed only for the rows that have outputs.
        if spec.kv_source is None:
            self._mark_cache_write(rows)
        return out

    def short_conv(self, bcx: CpuTensor, layer: int, weights: "ConvWeights") -> CpuTensor:
        assert self._workspace.states
        out, rows = self._new_tensor(bcx.width // 3), self.materialize(bcx)
        self._record(*self._workspace.states.layers[layer].short_conv(weights, rows, out.buffer))
        self._mark_cache_write()
        return out

    def gated_delta_net(
        self,
        qkvz: CpuTensor,
        ba: CpuTensor,
        layer: int,
        spec: "GatedDeltaNetSpec",
        weights: "GatedDeltaNetWeights",
    ) -> CpuTensor:
        assert self._workspace.states
        convolved, out = self._new_tensor(sum(spec.qkv_sizes)), self._new_tensor(spec.value_size)
        buffers = map(self.materialize, (qkvz, ba, convolved, out))
        self._record(*self._workspace.states.layers[layer].gated_delta_net(spec, weights, *buffers))
        self._mark_cache_write(convolved.buffer)
        return out

    def experts(
        self,
        x: CpuTensor,
        logits: CpuTensor,
        routing: "Routing",
        experts: "Experts",
        residual: CpuTensor | None,
    ) -> CpuTensor:
        workspace, write = self._workspace.experts, partial(self._write, x)
        adapters = self._workspace.lora_tiles if self._num_adapters else None
        self._record(*workspace.calls(write, self._writable(logits), routing, experts, adapters))
        out, accumulate = residual or self._new_tensor(x.width), residual is not None
        self._record(workspace.combine(routing, self._writable(out), accumulate=accumulate))
        return out

    def store_hidden_states(self, x: CpuTensor) -> None:
        workspace, rows = self._workspace, self.materialize(x)
        cache = workspace.kv_cache.hidden_states
        self._record(lambda count: cache.store(workspace.batch, workspace.rows, rows[:count]))

    def previous_hidden_states(self, width: int) -> CpuTensor:
        workspace, out = self._workspace, self._new_tensor(width)
        cache, rows = workspace.kv_cache.hidden_states, out.buffer

        def load(count: int) -> None:
            rows[:count] = cache.previous(workspace.batch, workspace.rows)

        self._record(load)
        return out

    def zero_first_position(self, x: CpuTensor) -> CpuTensor:
        workspace, rows = self._workspace, self._writable(x)

        def zero(count: int) -> None:
            rows[:count][workspace.batch.positions[workspace.rows] == 0] = 0

        self._record(zero)
        return x

    def all_reduce(self, x: CpuTensor, communicator: Communicator) -> CpuTensor:
        import torch

        rows = torch.from_numpy(self._writable(x))

        def reduce(count: int) -> None:
            rows[:count] = communicator.all_reduce(rows[:count])

        self._record(reduce)
        return x

    def all_gather(self, x: CpuTensor, width: int, communicator: Communicator) -> CpuTensor:
        import torch

        out = self._new_tensor(width)
        own, rows = torch.from_numpy(self.materialize(x)), torch.from_numpy(out.buffer)

        def gather(count: int) -> None:
            rows[:count] = communicator.all_gather(own[:count], width)

        self._record(gather)
        return out

    def _record(self, *items: KernelCall | Stage) -> None:
        self._slots.append(list(items))

    def _mark_cache_write(self, spent: Floats | None = None) -> None:
        """Follows each op that must see every row. `spent` is a buffer that it has used up."""
        self.cache_writes_end = self.position
        self.live_after_cache_writes = [each for each in self._live.values() if each is not spent]

    def _new_tensor(self, width: int) -> CpuTensor:
        free = self._workspace.free_buffers[width]
        rows = free.pop() if free else buffer(width)
        self._live[id(rows)] = rows
        return CpuTensor(rows, self._free)

    def _free(self, rows: Floats) -> None:
        self._workspace.free_buffers[rows.shape[1]].append(self._live.pop(id(rows)))

    def _defer(
        self, x: CpuTensor, width: int, write_to: Callable[[LinearInput], KernelCall]
    ) -> CpuTensor:
        self._record()
        out = self._new_tensor(width)
        out.deferred = _Deferred(x, x.version, write_to, self._slots[-1])
        return out

    def _write(self, x: CpuTensor, inputs: LinearInput) -> KernelCall:
        """Returns the call that puts the values of `x` into `inputs`."""
        if x.deferred and x.deferred.source.version == x.deferred.source_version:
            return x.deferred.write_to(inputs)
        return inputs.copy(self.materialize(x))

    def _writable(self, x: CpuTensor) -> Floats:
        """Returns the buffer of a tensor that is about to be overwritten."""
        x.version += 1
        return self.materialize(x)

    def _as_inputs(self, rows: Floats, form: str) -> LinearInput:
        return LinearInput(self._target, form, rows.shape[1], rows)
