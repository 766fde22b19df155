"""Paged causal attention, which reads the KV cache's blocks in place.

Queries that share a KV head and a sequence form tiles. In decoding a tile is one token's grouped
query heads, and in a prefill it spans several tokens as well. As in FlashAttention, the keys are
taken a span at a time, with a running softmax, so the span stays in the processor's cache for all
of a task's tiles. Spans start at fixed positions, so no result depends on the rows beside it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE
from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.dsl import (
    F32,
    I32,
    I64,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    select,
    when,
    while_loop,
)
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    BytePtr,
    Float,
    FloatPtr,
    Int,
    IntPtr,
    Kernel,
    KernelCall,
    KernelTask,
    round_up,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.paged_cache import (
    AttentionMetadata,
    LayerCache,
    page_size,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma, maximum, minimum, zeros
from wakeful_runtime.engine.ops.interface import AttentionSpec

_NO_WINDOW = 2**30
_SPAN = 256
# The padding is for a block past the span's end, and keeps the rows out of one set of the cache.
_SCORE_STRIDE = _SPAN + BLOCK_SIZE
_QUERIES_PER_TASK = 96
# A tile is compiled for these numbers of queries, and repeats its last to reach the next one.
_TILE_SIZES = (1, 2, 3, 4, 6, 8, 12)
# With more queries than this, a step is slow enough for the hardware's own prefetching.
_MAX_PREFETCHING_QUERIES = 8
_LOWEST = -3e38


def attention(
    spec: AttentionSpec,
    cache: LayerCache,
    metadata: AttentionMetadata,
    rows: NDArray[np.float32],
    out: NDArray[np.float32],
    sinks: NDArray[np.float32] | None = None,
) -> KernelCall:
    """Must run after the cache's `store` of the same rows. `out` is (MAX_ROWS, output_size)."""
    group = spec.num_heads // spec.num_kv_heads
    # A large group is shared out, so that several threads can work on a model with one KV head.
    heads = max(count for count in range(1, _TILE_SIZES[-1] + 1) if group % count == 0)
    return _attend(
        cache.target,
        cache.format,
        spec.head_dim,
        bool(spec.soft_cap),
        sinks is not None,
        spec.is_chunked,
        parts=spec.num_heads // heads,
        rows_per_task=1,
        rows=rows,
        row_stride=stride(rows),
        group=group,
        heads=heads,
        scale=spec.scale,
        window=min(spec.sliding_window or _NO_WINDOW, _NO_WINDOW),
        soft_cap=spec.soft_cap or 0.0,
        sinks=rows if sinks is None else sinks,
        positions=metadata.positions,
        last_visible=metadata.last_visible if spec.has_bidirectional_images else metadata.positions,
        tables=metadata.tables,
        pages=cache.pages,
        head_stride=cache.head_stride,
        block_stride=cache.block_stride,
        out=out,
        out_stride=stride(out),
    )


@dataclass(frozen=True, slots=True)
class _Pages:
    """One KV head of one sequence."""

    target: Target
    format: str
    head_dim: int
    memory: Pointer
    block_stride: Value
    table: Pointer
    last: Value
    """The last position that the task attends to. A later one has no page."""

    def keys(self, position: Value) -> Pointer:
        block = minimum(position, self.last) >> BLOCK_SIZE.bit_length() - 1
        return self.memory + self.table[block] * self.block_stride

    def values(self, position: Value) -> Pointer:
        return self.keys(position) + page_size(self.head_dim) // 2

    def load(self, start: Pointer) -> Value:
        return vector.widen(start.load(BLOCK_SIZE), self.format, self.target)


class _Queries:
    """A task's queries and the state of their softmax."""

    def __init__(self, head_dim: int) -> None:
        self.width = round_up(head_dim, BLOCK_SIZE)
        self.numbers, self.sums = (
            Pointer.on_stack(F32, _QUERIES_PER_TASK * self.width) for _ in range(2)
        )
        self.peaks = Pointer.on_stack(F32, _QUERIES_PER_TASK)
        self.totals = Pointer.on_stack(F32, _QUERIES_PER_TASK * BLOCK_SIZE)
        self.first_visible, self.last_visible = (
            Pointer.on_stack(I64, _QUERIES_PER_TASK) for _ in range(2)
        )

    def begin(self, query: Value, sink: Value | None) -> None:
        """A sink is a score with no value."""
        (self.sums + query * self.width).store(zeros(self.width))
        self.peaks[query] = constant(_LOWEST, F32) if sink is None else sink
        total = [int(sink is not None)] + [0] * (BLOCK_SIZE - 1)
        (self.totals + query * BLOCK_SIZE).store(constant(total, F32))

    def result(self, query: Value, head_dim: int) -> Value:
        total = vector.reduce((self.totals + query * BLOCK_SIZE).load(BLOCK_SIZE))
        return (self.sums + query * self.width).load(head_dim) * (1.0 / total)


@Kernel
def _attend(
    task: KernelTask,
    format_: str,
    head_dim: int,
    has_soft_cap: bool,
    has_sinks: bool,
    is_chunked: bool,
    *,
    rows: FloatPtr,
    row_stride: Int,
    group: Int,
    heads: Int,
    scale: Float,
    window: Int,
    soft_cap: Float,
    sinks: FloatPtr,
    positions: IntPtr,
    last_visible: IntPtr,
    tables: IntPtr,
    pages: BytePtr,
    head_stride: Int,
    block_stride: Int,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    """A part is `heads` query heads. Query `q` is the head `q % heads` of the row `q // heads`."""
    tile_size, _ = task.target.attention_tile
    sizes, queries = [size for size in _TILE_SIZES if size <= tile_size], _Queries(head_dim)

    def place(query: Value) -> tuple[Value, Value]:
        return task.first + query // heads, task.part * heads + query % heads

    for end in _rows_of_task(tables, task.first, constant(_QUERIES_PER_TASK) // heads):
        count = (end - task.first) * heads
        padded = count - count % tile_size + _next_size(count % tile_size, sizes)
        for query in loop(0, padded):
            row, head = place(minimum(query, count - 1))
            numbers = (rows + row * row_stride + head * head_dim).load(head_dim)
            (queries.numbers + query * queries.width).store(numbers * scale)
            position = positions[row]
            first = position - position % window if is_chunked else position + 1 - window
            queries.first_visible[query] = maximum(first, 0)
            queries.last_visible[query] = last_visible[row]
            queries.begin(query, sinks[head] if has_sinks else None)
        cached = _Pages(
            target=task.target,
            format=format_,
            head_dim=head_dim,
            memory=pages.view(vector.STORED_AS[format_]) + task.part * heads // group * head_stride,
            block_stride=block_stride,
            table=Pointer.at(tables[task.first], I64),
            last=last_visible[end - 1],
        )
        for span in loop(queries.first_visible[0] & -_SPAN, cached.last + 1, _SPAN):
            for first in loop(0, padded, tile_size):
                tile = _Tile(cached, queries, span, first, minimum(padded - first, tile_size))
                with when(tile.start < tile.stop):
                    tile.attend(sizes, soft_cap if has_soft_cap else None)
        for query in loop(0, count):
            row, head = place(query)
            (out + row * out_stride + head * head_dim).store(queries.result(query, head_dim))


def _rows_of_task(tables: Pointer, row: Value, max_rows: Value) -> Iterator[Value]:
    """Yields the end of the rows that the task of `row` computes, unless it has none.

    Each row is a task, so that decoding spreads over all threads. Of a prompt's rows, one in
    `max_rows` takes those after it too.
    """

    def is_joined(other: Value) -> Value:
        return (other % max_rows > 0) & tables[other].equals(tables[maximum(other - 1, 0)])

    with when(is_joined(row).equals(0)):
        end = Variable(row + 1)
        with while_loop(lambda: is_joined(end.value)):
            end.value += 1
        yield end.value


def _next_size(count: Value, sizes: list[int]) -> Value:
    size = constant(0)
    for smaller, larger in pairwise([0, *sizes]):
        size = select(count > smaller, larger, size)
    return size


class _Tile:
    """Some of a task's queries, and the positions of one span that any of them sees."""

    def __init__(
        self, pages: _Pages, queries: _Queries, span: Value, first: Value, size: Value
    ) -> None:
        self._pages, self._queries, self._first, self._size = pages, queries, first, size
        self.start = maximum(queries.first_visible[first] & -BLOCK_SIZE, span)
        self.stop = minimum(queries.last_visible[first + size - 1] + 1, span + _SPAN)
        max_size, self._width = pages.target.attention_tile
        self._memory = Pointer.on_stack(F32, max_size * _SCORE_STRIDE)
        self._corrections = Pointer.on_stack(F32, max_size)

    def attend(self, sizes: list[int], soft_cap: Value | None) -> None:
        for size in sizes:
            with when(self._size.equals(size)):
                self._compute_scores(size)
        for query in loop(0, self._size):
            self._softmax(query, soft_cap)
        for size in sizes:
            with when(self._size.equals(size)):
                self._sum_values(size)

    def _scores(self, query: Value | int, position: Value) -> Pointer:
        return self._memory + (position - self.start) + query * _SCORE_STRIDE

    def _compute_scores(self, size: int) -> None:
        pages, width = self._pages, self._queries.width
        numbers = (self._queries.numbers + self._first * width).opaque()
        for start in loop(self.start, self.stop, self._width):
            blocks = [start + at for at in range(0, self._width, BLOCK_SIZE)]
            keys = [pages.keys(block) for block in blocks]
            # The hardware cannot predict the next block.
            ahead = [pages.keys(block + self._width) for block in blocks]
            ahead += [pages.values(block) for block in blocks]
            sums = [[Variable(zeros(BLOCK_SIZE)) for _ in blocks] for _ in range(size)]
            for d in loop(0, pages.head_dim):
                for each in ahead if size <= _MAX_PREFETCHING_QUERIES else ():
                    vector.prefetch(each + d * BLOCK_SIZE)
                _add_products(
                    sums, numbers + d, width, [pages.load(x + d * BLOCK_SIZE) for x in keys]
                )
            for query, query_sums in enumerate(sums):
                for block, total in zip(blocks, query_sums, strict=True):
                    self._scores(query, block).store(total.value)

    def _softmax(self, query: Value, soft_cap: Value | None) -> None:
        """Turns a query's scores into unnormalized weights, relative to its highest so far."""
        queries, index = self._queries, self._first + query
        first, last = queries.first_visible[index], queries.last_visible[index]

        def blocks(start: Value, stop: Value) -> Iterator[tuple[Value, Pointer]]:
            for block in loop(maximum(start, self.start), minimum(stop, self.stop), BLOCK_SIZE):
                yield block, self._scores(query, block)

        if soft_cap is not None:
            for _, scores in blocks(self.start, self.stop):
                scores.store(vector.tanh(scores.load(BLOCK_SIZE) / soft_cap) * soft_cap)
        for edge in ((self.start, first), (last & -BLOCK_SIZE, self.stop + BLOCK_SIZE)):
            for block, scores in blocks(*edge):
                keys = vector.lane_numbers(BLOCK_SIZE, block)
                is_visible = (keys >= first.to(I32)) & (keys <= last.to(I32))
                scores.store(select(is_visible, scores.load(BLOCK_SIZE), -math.inf))
        previous = queries.peaks[index].splat(BLOCK_SIZE)
        largest = Variable(previous)
        for _, scores in blocks(self.start, self.stop):
            largest.value = maximum(largest.value, scores.load(BLOCK_SIZE))
        peak = queries.peaks[index] = vector.reduce(largest.value, maximum)
        correction = vector.exp(previous - peak)
        self._corrections[query] = correction[0]
        totals, total = queries.totals + index * BLOCK_SIZE, Variable(zeros(BLOCK_SIZE))
        for _, scores in blocks(self.start, self.stop):
            weights = vector.exp(scores.load(BLOCK_SIZE) - peak)
            scores.store(weights)
            total.value += weights
        totals.store(fma(totals.load(BLOCK_SIZE), correction, total.value))

    def _sum_values(self, size: int) -> None:
        pages, width = self._pages, self._queries.width
        step = math.gcd(self._width, width)
        for d in loop(0, width, step):
            parts = [d + at for at in range(0, step, BLOCK_SIZE)]
            memory = (self._queries.sums + self._first * width).opaque()
            results = [[memory + part + query * width for part in parts] for query in range(size)]
            sums = [
                [Variable(each.load(BLOCK_SIZE) * self._corrections[query]) for each in row]
                for query, row in enumerate(results)
            ]
            for start in loop(self.start, self.stop, BLOCK_SIZE):
                values = (pages.values(start) + d * BLOCK_SIZE).opaque()
                ahead, weights = pages.keys(start + _SPAN) + d * BLOCK_SIZE, self._scores(0, start)
                # The rest of the last block holds another sequence's old values, which may be NaN.
                for slot in loop(0, minimum(self.stop - start, BLOCK_SIZE)):
                    if size <= _MAX_PREFETCHING_QUERIES:
                        vector.prefetch(ahead + slot * step)
                    offsets = ((slot + at) * BLOCK_SIZE for at in range(0, step, BLOCK_SIZE))
                    _add_products(
                        sums,
                        weights + slot,
                        _SCORE_STRIDE,
                        [pages.load(values + x) for x in offsets],
                    )
            for result, total in zip(chain(*results), chain(*sums), strict=True):
                result.store(total.value)


def _add_products(
    sums: list[list[Variable]], factors: Pointer, factor_stride: int, vectors: list[Value]
) -> None:
    for query, query_sums in enumerate(sums):
        factor = factors[query * factor_stride]
        for total, numbers in zip(query_sums, vectors, strict=True):
            total.value = fma(factor, numbers, total.value)
