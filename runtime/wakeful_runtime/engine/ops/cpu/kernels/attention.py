"""Paged causal attention, which reads the KV cache's blocks in place.

Queries that share a KV head and a sequence form tiles, and a tile reads the cache once. In decoding
a tile is one token's grouped query heads. In a prefill it spans several tokens as well.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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
    bits,
    loop,
    select,
    specialized,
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
from wakeful_runtime.engine.ops.cpu.kernels.paged_cache import AttentionMetadata, LayerCache
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma, maximum, minimum, zeros
from wakeful_runtime.engine.ops.interface import AttentionSpec

_NO_WINDOW = 2**30


def score_memory(pool: ThreadPool, context_length: int) -> NDArray[np.float32]:
    """Returns room for a tile's attention scores on each thread. All layers may share it."""
    size = round_up(context_length, BLOCK_SIZE) * pool.target.attention_tile
    return np.empty((pool.threads, size), np.float32)


def attention(
    spec: AttentionSpec,
    cache: LayerCache,
    metadata: AttentionMetadata,
    rows: NDArray[np.float32],
    out: NDArray[np.float32],
    scores: NDArray[np.float32],
    sinks: NDArray[np.float32] | None = None,
) -> KernelCall:
    """Must run after the cache's `store` of the same rows. `out` is (MAX_ROWS, output_size)."""
    group, tile = spec.num_heads // spec.num_kv_heads, cache.target.attention_tile
    return _attend(
        cache.target,
        cache.format,
        spec.head_dim,
        bool(spec.soft_cap),
        sinks is not None,
        spec.is_chunked,
        parts=spec.num_kv_heads,
        rows_per_task=math.lcm(group, tile) // group,
        rows=rows,
        row_stride=stride(rows),
        group=group,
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
        scores=scores,
        score_stride=stride(scores),
        out=out,
        out_stride=stride(out),
    )


@dataclass(frozen=True, slots=True)
class _Tile:
    target: Target
    format: str
    head_dim: int
    pages: Pointer
    block_stride: Value
    table: Pointer
    start: Value
    """The first position that any of its queries sees, rounded down to a block."""
    stop: Value
    memory: Pointer
    """Scores, shaped (block, query, position)."""

    def blocks(self) -> Iterator[Value]:
        return loop(self.start, self.stop, BLOCK_SIZE)

    def page(self, position: Value) -> Pointer:
        return self.pages + self.table[position >> BLOCK_SIZE.bit_length() - 1] * self.block_stride

    def scores(self, block_start: Value, query: Value | int) -> Pointer:
        return self.memory + block_start * self.target.attention_tile + query * BLOCK_SIZE

    def add_products(self, sums: list[Variable], factors: list[Value], cached: Pointer) -> None:
        numbers = vector.widen(cached.load(BLOCK_SIZE), self.format, self.target)
        for total, factor in zip(sums, factors, strict=True):
            total.value = fma(factor, numbers, total.value)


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
    scores: FloatPtr,
    score_stride: Int,
    out: FloatPtr,
    out_stride: Int,
) -> None:
    tile_size = task.target.attention_tile
    queries, totals = Pointer.on_stack(F32, tile_size * head_dim), Pointer.on_stack(F32, tile_size)

    def head_in(array: Pointer, array_stride: Value, query: Value) -> Pointer:
        return (
            array + query // group * array_stride + (task.part * group + query % group) * head_dim
        )

    def first_visible(row: Value) -> Value:
        position = positions[row]
        return position - position % window if is_chunked else position + 1 - window

    for first, count in _tiles(task, tables, group, tile_size):
        tile = _Tile(
            target=task.target,
            format=format_,
            head_dim=head_dim,
            pages=pages.view(vector.STORED_AS[format_]) + task.part * head_stride,
            block_stride=block_stride,
            table=Pointer.at(tables[first // group], I64),
            start=maximum(first_visible(first // group), 0) & -BLOCK_SIZE,
            stop=last_visible[(first + count - 1) // group] + 1,
            memory=scores + task.thread * score_stride,
        )
        for i in loop(0, count):
            (queries + i * head_dim).store(
                head_in(rows, row_stride, first + i).load(head_dim) * scale
            )
        for num_queries in specialized(count, tile_size):
            _compute_scores(tile, queries, num_queries)
        for i in loop(0, count):
            row, head = (first + i) // group, task.part * group + (first + i) % group
            visible = first_visible(row), last_visible[row]
            cap, sink = soft_cap if has_soft_cap else None, sinks[head] if has_sinks else None
            totals[i] = _softmax(tile, i, visible, cap, sink)
        results = Pointer.on_stack(F32, tile_size * round_up(head_dim, BLOCK_SIZE))
        for num_queries in specialized(count, tile_size):
            _sum_values(tile, results, num_queries)
        for i in loop(0, count):
            result = (results + i * round_up(head_dim, BLOCK_SIZE)).load(head_dim)
            head_in(out, out_stride, first + i).store(result * (1.0 / totals[i]))


def _tiles(
    task: KernelTask, tables: Pointer, group: Value, tile_size: int
) -> Iterator[tuple[Value, Value]]:
    """Yields the first query and the size of each tile. Query `q` is of row `q // group`."""
    row = Variable(task.first)
    with while_loop(lambda: row.value < task.end):
        first, table = row.value, tables[row.value]
        for other in loop(first, task.end):
            with when(tables[other].equals(table)):
                row.value = other + 1
        for query in loop(first * group, row.value * group, tile_size):
            yield query, minimum(row.value * group - query, tile_size)


def _compute_scores(tile: _Tile, queries: Pointer, num_queries: int) -> None:
    per_line = vector.CACHE_LINE * 8 // bits(tile.pages.element)
    for start in tile.blocks():
        keys, next_page = tile.page(start), tile.page(minimum(start + BLOCK_SIZE, tile.stop - 1))
        sums = [Variable(zeros(BLOCK_SIZE)) for _ in range(num_queries)]
        for d in loop(0, tile.head_dim):
            # The hardware cannot predict the next block. This prefetches its keys and values.
            for offset in range(0, 2 * BLOCK_SIZE, per_line):
                vector.prefetch(next_page + d * (2 * BLOCK_SIZE) + offset)
            factors = [(queries + d)[i * tile.head_dim] for i in range(num_queries)]
            tile.add_products(sums, factors, keys + d * BLOCK_SIZE)
        for i, total in enumerate(sums):
            tile.scores(start, i).store(total.value)


def _softmax(
    tile: _Tile, query: Value, visible: tuple[Value, Value], cap: Value | None, sink: Value | None
) -> Value:
    """Turns a query's scores into unnormalized weights, and returns their sum.

    `visible` is the first and the last position that it attends to.
    """
    first, last = (each.to(I32) for each in visible)
    largest, total = Variable(zeros(BLOCK_SIZE) - math.inf), Variable(zeros(BLOCK_SIZE))
    for start in tile.blocks():
        scores = tile.scores(start, query).load(BLOCK_SIZE)
        if cap is not None:
            scores = vector.tanh(scores / cap) * cap
        keys = vector.lane_numbers(BLOCK_SIZE, start)
        scores = select((keys >= first) & (keys <= last), scores, -math.inf)
        tile.scores(start, query).store(scores)
        largest.value = maximum(largest.value, scores)
    peak = vector.reduce(largest.value, maximum)
    if sink is not None:
        peak = maximum(peak, sink)
    for start in tile.blocks():
        weights = vector.exp(tile.scores(start, query).load(BLOCK_SIZE) - peak)
        tile.scores(start, query).store(weights)
        total.value += weights
    if sink is None:
        return vector.reduce(total.value)
    return vector.reduce(total.value) + vector.exp((sink - peak).splat(BLOCK_SIZE))[0]


def _sum_values(tile: _Tile, results: Pointer, num_queries: int) -> None:
    padded = round_up(tile.head_dim, BLOCK_SIZE)
    for d in loop(0, padded, BLOCK_SIZE):
        sums = [Variable(zeros(BLOCK_SIZE)) for _ in range(num_queries)]
        for start in tile.blocks():
            values = tile.page(start) + (padded + d) * BLOCK_SIZE
            # The rest of the last block holds another sequence's old values, which may be NaN.
            for slot in loop(0, minimum(tile.stop - start, BLOCK_SIZE)):
                factors = [tile.scores(start, i)[slot] for i in range(num_queries)]
                tile.add_products(sums, factors, values + slot * BLOCK_SIZE)
        for i, total in enumerate(sums):
            (results + d + i * padded).store(total.value)
