"""Causal attention that reads the cache blocks where they are.

The queries that share a key head and a sequence go in tiles, and a tile reads the cache once: in
decoding that is a row's grouped heads, and in a prompt several rows' as well.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import BLOCK_SIZE
from wakeful_runtime.engine.ops.cpu.kernels import vector
from wakeful_runtime.engine.ops.cpu.kernels.cache import LayerCache, Places, page_size
from wakeful_runtime.engine.ops.cpu.kernels.kernel import (
    Bytes,
    Call,
    Float,
    Floats,
    Int,
    Ints,
    Kernel,
    Task,
    round_up,
    stride,
)
from wakeful_runtime.engine.ops.cpu.kernels.pool import Pool
from wakeful_runtime.engine.ops.cpu.kernels.staging import (
    F32,
    I32,
    I64,
    Pointer,
    Value,
    Variable,
    as_long_as,
    bits,
    loop,
    select,
    specialized,
    when,
)
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.ops.cpu.kernels.vector import fma, maximum, minimum, zeros
from wakeful_runtime.engine.ops.interface import AttentionSpec

_NO_WINDOW = 2**30


def score_memory(pool: Pool, context_length: int) -> NDArray[np.float32]:
    """Room for a tile's scores on each thread. All layers may share it."""
    size = round_up(context_length, BLOCK_SIZE) * pool.target.attention_tile
    return np.empty((pool.threads, size), np.float32)


def attention(
    spec: AttentionSpec,
    cache: LayerCache,
    places: Places,
    rows: NDArray[np.float32],
    out: NDArray[np.float32],
    scores: NDArray[np.float32],
) -> Call:
    """Follows the cache's `store` of the same rows."""
    group, tile = spec.num_heads // spec.num_kv_heads, cache.target.attention_tile
    return _attend(
        cache.target,
        cache.format,
        spec.head_dim,
        bool(spec.soft_cap),
        parts=spec.num_kv_heads,
        rows_per_task=math.lcm(group, tile) // group,
        rows=rows,
        row_stride=stride(rows),
        group=group,
        scale=spec.scale,
        window=min(spec.sliding_window or _NO_WINDOW, _NO_WINDOW),
        soft_cap=spec.soft_cap or 0.0,
        positions=places.positions,
        tables=places.tables,
        pages=cache.pages,
        head_stride=stride(cache.pages),
        scores=scores,
        score_stride=stride(scores),
        out=out,
        out_stride=stride(out),
    )


@dataclass(frozen=True, slots=True)
class _Tile:
    target: Target
    format: str
    dim: int
    pages: Pointer
    table: Pointer
    start: Value
    """The first position that any of its queries sees, rounded down to a block."""
    stop: Value
    memory: Pointer
    """Scores, shaped (block, query, position)."""

    def blocks(self) -> Iterator[Value]:
        return loop(self.start, self.stop, BLOCK_SIZE)

    def page(self, position: Value) -> Pointer:
        return self.pages + self.table[position >> BLOCK_SIZE.bit_length() - 1] * page_size(
            self.dim
        )

    def scores(self, block_start: Value, query: Value | int) -> Pointer:
        return self.memory + block_start * self.target.attention_tile + query * BLOCK_SIZE

    def add_products(self, sums: list[Variable], factors: list[Value], cached: Pointer) -> None:
        numbers = vector.widen(cached.load(BLOCK_SIZE), self.format, self.target)
        for total, factor in zip(sums, factors, strict=True):
            total.value = fma(factor, numbers, total.value)


@Kernel
def _attend(
    task: Task,
    format_: str,
    dim: int,
    is_capped: bool,
    *,
    rows: Floats,
    row_stride: Int,
    group: Int,
    scale: Float,
    window: Int,
    soft_cap: Float,
    positions: Ints,
    tables: Ints,
    pages: Bytes,
    head_stride: Int,
    scores: Floats,
    score_stride: Int,
    out: Floats,
    out_stride: Int,
) -> None:
    most = task.target.attention_tile
    queries, totals = Pointer.on_stack(F32, most * dim), Pointer.on_stack(F32, most)

    def head_in(array: Pointer, array_stride: Value, query: Value) -> Pointer:
        return array + query // group * array_stride + (task.part * group + query % group) * dim

    for first, count in _tiles(task, tables, group, most):
        tile = _Tile(
            target=task.target,
            format=format_,
            dim=dim,
            pages=pages.view(vector.STORED_AS[format_]) + task.part * head_stride,
            table=Pointer.at(tables[first // group], I64),
            start=maximum(positions[first // group] + 1 - window, 0) & -BLOCK_SIZE,
            stop=positions[(first + count - 1) // group] + 1,
            memory=scores + task.thread * score_stride,
        )
        for i in loop(0, count):
            (queries + i * dim).store(head_in(rows, row_stride, first + i).load(dim) * scale)
        for height in specialized(count, most):
            _score(tile, queries, height)
        for i in loop(0, count):
            position = positions[(first + i) // group]
            totals[i] = _soften(tile, i, position, window, soft_cap if is_capped else None)
        results = Pointer.on_stack(F32, most * round_up(dim, BLOCK_SIZE))
        for height in specialized(count, most):
            _mix(tile, results, height)
        for i in loop(0, count):
            result = (results + i * round_up(dim, BLOCK_SIZE)).load(dim)
            head_in(out, out_stride, first + i).store(result * (1.0 / totals[i]))


def _tiles(task: Task, tables: Pointer, group: Value, most: int) -> Iterator[tuple[Value, Value]]:
    """The first query and the count of each tile. Query `q` is of row `q // group`."""
    row = Variable(task.first)
    with as_long_as(lambda: row.value < task.end):
        first, table = row.value, tables[row.value]
        for other in loop(first, task.end):
            with when(tables[other].equals(table)):
                row.value = other + 1
        for query in loop(first * group, row.value * group, most):
            yield query, minimum(row.value * group - query, most)


def _score(tile: _Tile, queries: Pointer, height: int) -> None:
    per_line = vector.CACHE_LINE * 8 // bits(tile.pages.element)
    for start in tile.blocks():
        keys, coming = tile.page(start), tile.page(minimum(start + BLOCK_SIZE, tile.stop - 1))
        sums = [Variable(zeros(BLOCK_SIZE)) for _ in range(height)]
        for d in loop(0, tile.dim):
            # Blocks are scattered, so the processor cannot guess the next. Its values come too.
            for offset in range(0, 2 * BLOCK_SIZE, per_line):
                vector.prefetch(coming + d * (2 * BLOCK_SIZE) + offset)
            factors = [(queries + d)[i * tile.dim] for i in range(height)]
            tile.add_products(sums, factors, keys + d * BLOCK_SIZE)
        for i, total in enumerate(sums):
            tile.scores(start, i).store(total.value)


def _soften(tile: _Tile, query: Value, position: Value, window: Value, cap: Value | None) -> Value:
    """Turns a query's scores into weights, and gives their sum."""
    largest, total = Variable(zeros(BLOCK_SIZE) - math.inf), Variable(zeros(BLOCK_SIZE))
    for start in tile.blocks():
        scores = tile.scores(start, query).load(BLOCK_SIZE)
        if cap is not None:
            scores = vector.tanh(scores / cap) * cap
        age = position.to(I32) - vector.lane_numbers(BLOCK_SIZE, start)
        scores = select((age >= 0) & (age < window.to(I32)), scores, -math.inf)
        tile.scores(start, query).store(scores)
        largest.value = maximum(largest.value, scores)
    peak = vector.fold(largest.value, maximum)
    for start in tile.blocks():
        weights = vector.exp(tile.scores(start, query).load(BLOCK_SIZE) - peak)
        tile.scores(start, query).store(weights)
        total.value += weights
    return vector.fold(total.value)


def _mix(tile: _Tile, results: Pointer, height: int) -> None:
    padded = round_up(tile.dim, BLOCK_SIZE)
    for d in loop(0, padded, BLOCK_SIZE):
        sums = [Variable(zeros(BLOCK_SIZE)) for _ in range(height)]
        for start in tile.blocks():
            values = tile.page(start) + (padded + d) * BLOCK_SIZE
            # The rest of the last block is another sequence's leavings, which may not be numbers.
            for slot in loop(0, minimum(tile.stop - start, BLOCK_SIZE)):
                factors = [tile.scores(start, i)[slot] for i in range(height)]
                tile.add_products(sums, factors, values + slot * BLOCK_SIZE)
        for i, total in enumerate(sums):
            (results + d + i * padded).store(total.value)
