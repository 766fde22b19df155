"""Runs the Llama layout in our kernels alone: no torch, and two calls from Python for a step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.models.layout import LayerLayout, Layout
from wakeful_runtime.engine.models.llama import Layer, LlamaWeights, Projection
from wakeful_runtime.engine.ops.batch import Batch, picture_rows
from wakeful_runtime.engine.ops.cpu.kernels.attention import attention, score_memory
from wakeful_runtime.engine.ops.cpu.kernels.cache import HeadNorm, LayerCache, Places
from wakeful_runtime.engine.ops.cpu.kernels.inputs import Inputs
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, Call, buffer
from wakeful_runtime.engine.ops.cpu.kernels.linear import project
from wakeful_runtime.engine.ops.cpu.kernels.pool import Pool, Program
from wakeful_runtime.engine.runner import ModelInfo, ScheduledTokens

if TYPE_CHECKING:
    from wakeful_runtime.engine.lora.bank import AdapterBank


@dataclass(frozen=True, slots=True)
class _Programs:
    """Every row goes through the trunk, which ends when the last layer's cache is written."""

    trunk: Program
    crown: Program
    """For the rows that need logits: the rest of that layer, and the head."""
    rest: Program
    """For the rows that need hidden states: the rest of that layer alone."""
    bank: "AdapterBank | None"


class CpuModelRunner:
    """A step in which no span has an adapter runs programs that know nothing of adapters."""

    def __init__(self, layout: Layout, weights: LlamaWeights, info: ModelInfo, pool: Pool) -> None:
        self.info = info
        self._layout, self._weights, self._pool = layout, weights, pool
        self._head = Projection([weights.head], None)
        self._bank: AdapterBank | None = None
        self._block_count = 0
        self._places = Places()
        self._scores = score_memory(pool, info.context_length)
        self._turns = np.zeros((MAX_ROWS, 2, layout.heads.dim // 2), np.float32)
        self._hidden = buffer(layout.hidden)
        self._qkv = buffer(layout.heads.width)
        self._attended = buffer(layout.heads.queries * layout.heads.dim)
        self._gate_up = buffer(2 * layout.intermediate)
        self._logits = buffer(layout.vocab_size)
        self._states: list[NDArray[np.float32]] = []
        self._inputs_for = cache(partial(Inputs.for_weights, target=pool.target))

    def free_device_bytes(self) -> int | None:
        return None

    def add_adapter(self, name: str, folder: Path) -> None:
        from wakeful_runtime.engine.lora.bank import AdapterBank

        self._bank = self._bank or AdapterBank(self._weights, self._head, self._pool.target)
        self.info = self._bank.add(name, folder, self.info)

    def allocate(self, block_count: int) -> None:
        layers = zip(self._weights.layers, self._layout.layers, strict=True)
        attentions = [self._attend(*layer, block_count) for layer in layers]
        self._base = self._programs(attentions, None)
        self._adapted = self._programs(attentions, self._bank) if self._bank else self._base
        self._block_count = block_count

    def forward(self, spans: Sequence[ScheduledTokens]) -> NDArray[np.float32]:
        batch, programs = Batch.of(spans, self.info, self._block_count), self._base
        if any(span.adapter is not None for span in spans):
            programs = self._adapted
            if not programs.bank:
                raise ValueError("a span names an adapter, and none is loaded")
            programs.bank.begin(spans, batch.span_of_row, self.info)
        images = list(picture_rows(spans))
        pieces: list[NDArray[np.float32]] = []
        self._states = []
        for first in range(0, len(batch.tokens), MAX_ROWS):
            rows = slice(first, min(first + MAX_ROWS, len(batch.tokens)))
            self._run_trunk(programs, batch, rows, images)
            if len(batch.state_rows) and len(wanted := _within(batch.state_rows, rows)):
                self._states.append(self._final_states(programs, wanted, first))
            if len(wanted := _within(batch.logit_rows, rows)):
                self._run_some(programs.crown, programs.bank, wanted, first)
                logits = self._logits[: len(wanted)]
                pieces.append(logits if len(wanted) == len(batch.logit_rows) else logits.copy())
        return pieces[0] if len(pieces) == 1 else np.concatenate([self._logits[:0], *pieces])

    def hidden_states(self) -> NDArray[np.float32]:
        return np.concatenate([self._hidden[:0], *self._states])

    def release(self, sequence_id: int) -> None:
        """All of a sequence's state is in its blocks."""

    def _run_trunk(
        self,
        programs: _Programs,
        batch: Batch,
        rows: slice,
        images: list[tuple[NDArray[np.int64], NDArray[np.float32]]],
    ) -> None:
        count = rows.stop - rows.start
        self._places.point_at(batch, rows.start, rows.stop)
        self._hidden[:count] = self._weights.embedding.take(batch.tokens[rows])
        if programs.bank:
            programs.bank.embed(batch.tokens[rows], rows, self._hidden)
            programs.bank.point_at(rows)
        for places, vectors in images:
            is_here = (rows.start <= places) & (places < rows.stop)
            self._hidden[places[is_here] - rows.start] = vectors[is_here]
        angles = batch.positions[rows, None].astype(np.float32) * self._layout.frequencies
        np.cos(angles, out=self._turns[:count, 0])
        np.sin(angles, out=self._turns[:count, 1])
        self._pool.run(programs.trunk, count)

    def _run_some(
        self, program: Program, bank: "AdapterBank | None", rows: NDArray[np.int64], first: int
    ) -> None:
        """Moves some rows of the trunk's last run, which began at `first`, to the front."""
        if rows[-1] - first >= len(rows):
            self._hidden[: len(rows)] = self._hidden[rows - first]
            self._attended[: len(rows)] = self._attended[rows - first]
        if bank:
            bank.point_at(rows)
        self._pool.run(program, len(rows))

    def _final_states(
        self, programs: _Programs, rows: NDArray[np.int64], first: int
    ) -> NDArray[np.float32]:
        """Leaves the buffers as they were, for the crown."""
        hidden, attended = self._hidden[: len(rows)], self._attended[: len(rows)]
        kept = hidden.copy(), attended.copy()
        self._run_some(programs.rest, programs.bank, rows, first)
        norms = np.sqrt(np.square(hidden).mean(axis=1, keepdims=True) + self._layout.epsilon)
        states: NDArray[np.float32] = hidden / norms * self._weights.final_norm
        hidden[:], attended[:] = kept
        return states

    def _programs(self, attentions: list[list[Call]], bank: "AdapterBank | None") -> _Programs:
        def apply(
            projection: Projection, prepare: Callable[[Inputs], Call], out: NDArray[np.float32]
        ) -> list[Call]:
            """What goes to the hidden state is added to it."""
            matrices, adds = projection.matrices, out is self._hidden
            inputs = self._inputs_for(matrices[0].format, matrices[0].depth)
            return [
                prepare(inputs),
                *project(inputs, matrices, out, bias=projection.bias, accumulate=adds),
                *(bank.calls(projection, prepare, out) if bank else ()),
            ]

        def normed(gains: NDArray[np.float32]) -> Callable[[Inputs], Call]:
            return lambda inputs: inputs.rms_norm(self._hidden, gains, self._layout.epsilon)

        trunk: list[Call] = []
        rest: list[Call] = []
        for layer, attend in zip(self._weights.layers, attentions, strict=True):
            trunk += [*rest, *apply(layer.qkv, normed(layer.attention_norm), self._qkv), *attend]
            rest = [
                *apply(layer.output, lambda inputs: inputs.copy(self._attended), self._hidden),
                *apply(layer.gate_up, normed(layer.mlp_norm), self._gate_up),
                *apply(layer.down, lambda inputs: inputs.swiglu(self._gate_up), self._hidden),
            ]
        head = apply(self._head, normed(self._weights.final_norm), self._logits)
        return _Programs(Program(trunk), Program(rest + head), Program(rest), bank)

    def _attend(self, layer: Layer, layout: LayerLayout, block_count: int) -> list[Call]:
        target, heads, epsilon = self._pool.target, self._layout.heads, self._layout.epsilon
        cache_ = LayerCache(target, heads, target.cache_format(self.info.dtype), block_count)
        norm = None if layer.head_norms is None else HeadNorm(layer.head_norms, epsilon)
        return [
            cache_.store(self._places, self._qkv, self._turns if layout.rotates else None, norm),
            attention(
                cache_,
                self._places,
                self._qkv,
                self._attended,
                self._scores,
                scale=layout.scale,
                window=layout.window,
            ),
        ]


def _within(wanted: NDArray[np.int64], rows: slice) -> NDArray[np.int64]:
    inside: NDArray[np.int64] = wanted[(rows.start <= wanted) & (wanted < rows.stop)]
    return inside
