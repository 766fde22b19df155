"""Replays a decoding step as one CUDA graph, in place of hundreds of launches from Python.

A graph has fixed shapes and addresses. So each row is treated as a sequence of its own, which also
serves a step with draft tokens, and the rows are padded to one of a few sizes. Recurrent layers
must take a sequence's rows in order, so they have a padded plan of their own.

A capture takes as long as several steps, so a wake waits only for a few coarse sizes. A step uses
the smallest graph that holds it, and the other sizes are captured while the engine is idle. If it
never is, a size is captured once its absence has cost about as much as its capture will.

What is captured when depends only on the calls that are made, so tensor-parallel ranks keep step.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wakeful_runtime.engine.ops.batch import InputBatch
from wakeful_runtime.engine.ops.interface import Communicator
from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.torch.attention import AttentionBackend
from wakeful_runtime.engine.ops.torch.batch import DeviceBatch
from wakeful_runtime.engine.ops.torch.state_pool import StateBatch, StatePlan, TorchStatePool
from wakeful_runtime.engine.runner import ModelInfo
from wakeful_runtime.engine.runners.graph_inputs import GraphInputs

_BATCH_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
MAX_GRAPH_ROWS = _BATCH_SIZES[-1]
# A step of few rows waits for the weights to be read, so padding it costs little.
_COARSE_SIZES = (8, 64, MAX_GRAPH_ROWS)
_MAX_MISSES = 64
# Each row reads its sequence's cache for itself, so a prompt is cheaper without a graph.
_MAX_ROWS_PER_SEQ = 16
_MIN_SEQ_LEN = 512
# Rows of padding race for one slot of the cache, so a step of them does not round alike twice.
_TOLERANCE = 0.25


class _Size(NamedTuple):
    num_rows: int
    seq_len: int
    num_adapters: int
    has_mrope_positions: bool
    state_shape: tuple[int, int]
    """With recurrent layers: the most rows of one sequence, and the number of sequences."""

    def holds(self, other: "_Size") -> bool:
        (depth, num_seqs), (other_depth, other_seqs) = self.state_shape, other.state_shape
        return (
            self.num_rows >= other.num_rows
            and self.seq_len >= other.seq_len
            and self.num_adapters == other.num_adapters
            and self.has_mrope_positions == other.has_mrope_positions
            and depth == other_depth
            and num_seqs >= other_seqs
        )


class _Graph(NamedTuple):
    inputs: GraphInputs
    batch: DeviceBatch
    """It has the tensors of `inputs`."""
    replay: cuda.Work


class CudaGraphs:
    def __init__(
        self,
        *,
        prepare: Callable[[InputBatch], bool],
        compute_logits: Callable[[DeviceBatch], torch.Tensor],
        capture: cuda.Capture,
        attention: AttentionBackend,
        states: TorchStatePool | None,
        info: ModelInfo,
        padding_block: int,
        device: torch.device,
        communicator: Communicator | None,
    ) -> None:
        """Rows of padding write to `padding_block`, which belongs to no sequence.

        `prepare` is as in `TorchModel`.
        """
        self._prepare, self._compute_logits, self._capture = prepare, compute_logits, capture
        self._attention, self._states, self._info = attention, states, info
        self._padding_block, self._device, self._communicator = padding_block, device, communicator
        self._graphs: dict[_Size, _Graph] = {}
        self._tried: set[_Size] = set()
        self._planned: list[_Size] = []
        self._max_rows = 0
        self._misses = Counter[_Size]()
        self._is_capturable = True
        # All graphs share these two, which are allocated at the first capture.
        self._block_tables: torch.Tensor | None = None
        self._logits: torch.Tensor | None = None

    def start(self, max_rows: int) -> None:
        """Captures the coarse sizes for steps of up to so many rows, and plans the others."""
        most = self._max_rows = _batch_size(max_rows) or MAX_GRAPH_ROWS
        for num_rows in _COARSE_SIZES:
            if size := self._decoding_size(min(num_rows, most), 0):
                self._add(size)
        self._plan()

    def reset_adapters(self, info: ModelInfo) -> None:
        """Drops the graphs that have the addresses of adapters' weights. The others stay."""
        self._info = info
        self._graphs = {size: it for size, it in self._graphs.items() if not size.num_adapters}
        self._tried = {size for size in self._tried if not size.num_adapters}
        self._misses = Counter(
            {size: n for size, n in self._misses.items() if not size.num_adapters}
        )
        self._plan()

    def _plan(self) -> None:
        sizes = (
            self._decoding_size(num_rows, num_adapters)
            for num_adapters in sorted({0, len(self._info.adapters)})
            for num_rows in _BATCH_SIZES
            if num_rows <= self._max_rows
        )
        self._planned = [size for size in sizes if size]

    def capture_next(self) -> bool:
        """Captures one more size, the most missed first. Returns False if none was left."""
        wanted = [*(size for size, _ in self._misses.most_common()), *self._planned]
        size = next((each for each in wanted if each not in self._tried), None)
        if size is None or not self._is_capturable:
            return False
        self._add(size)
        return True

    def run(self, batch: InputBatch) -> torch.Tensor | None:
        """Returns every row's logits, valid until the next call, or None if no graph suits."""
        plan = self._states.plan(batch) if self._states else None
        if not self._is_capturable or not (size := self._size(batch, plan)):
            return None
        if size not in self._tried:
            self._misses[size] += 1
            if self._misses[size] > _MAX_MISSES:
                self._add(size)
                self._prepare(batch)
        if size not in self._graphs:
            size = min((each for each in self._graphs if each.holds(size)), default=None)
            if not size:
                return None
        graph = self._graphs[size]
        self._fill(graph, size, batch, plan)
        graph.replay()
        return self._logits

    def _size(self, batch: InputBatch, plan: StatePlan | None) -> _Size | None:
        num_rows = _batch_size(len(batch.token_ids))
        _, num_seqs, num_blocks = batch.block_tables.shape
        has_prompt = (
            len(batch.token_ids) > num_seqs
            and np.diff(batch.query_start_loc).max() > _MAX_ROWS_PER_SEQ
        )
        if not num_rows or has_prompt or len(batch.hidden_state_rows) or batch.images:
            return None
        seq_len = self._seq_len(num_rows, num_blocks * self._info.block_size - 1)
        if not seq_len or (plan and plan.prompts):
            return None
        state_shape = (len(plan.widths), _batch_size(len(plan.reads))) if plan else (0, 0)
        has_mrope_positions = batch.mrope_positions is not None
        return _Size(
            num_rows, seq_len, batch.lora_scales.shape[1], has_mrope_positions, state_shape
        )

    def _decoding_size(self, num_rows: int, num_adapters: int) -> _Size | None:
        """For one token of each of some short sequences."""
        if not (seq_len := self._seq_len(num_rows, 0)):
            return None
        state_shape = (1, num_rows) if self._states else (0, 0)
        return _Size(num_rows, seq_len, num_adapters, False, state_shape)

    def _seq_len(self, num_rows: int, last_position: int) -> int | None:
        context = self._info.context_length
        needed = min(max(1 << last_position.bit_length(), _MIN_SEQ_LEN), context)
        return self._attention.graph_seq_len(num_rows, needed, context)

    def _padding(self, size: _Size) -> InputBatch:
        rows, shape = np.arange(size.num_rows), (len(self._info.cache_groups), size.num_rows, 1)
        mrope_positions = np.zeros((3, size.num_rows), np.int64)
        return InputBatch(
            token_ids=np.zeros_like(rows),
            positions=np.zeros_like(rows),
            seq_indices=rows,
            query_start_loc=np.arange(size.num_rows + 1),
            block_tables=np.full(shape, self._padding_block),
            logits_rows=rows,
            hidden_state_rows=rows[:0],
            lora_scales=np.zeros((size.num_rows, size.num_adapters), np.float32),
            mrope_positions=mrope_positions if size.has_mrope_positions else None,
        )

    def _fill(self, graph: _Graph, size: _Size, batch: InputBatch, plan: StatePlan | None) -> None:
        graph.inputs.send(batch, self._state_arrays(size, plan))

    def _state_arrays(self, size: _Size, plan: StatePlan | None) -> list[NDArray[Any]]:
        if not self._states:
            return []
        return self._states.padded(plan, *size.state_shape, size.num_rows).arrays

    def _add(self, size: _Size) -> None:
        """Touches only the padding's block and slot, so sequences may be running."""
        if size in self._tried or not self._is_capturable:
            return
        self._tried.add(size)
        del self._misses[size]
        if not self._is_true_on_all_ranks(self._prepare(padding := self._padding(size))):
            return
        captured: list[_Graph] = []
        # A rank that replayed a graph which another lacks would wait in its collectives for ever.
        is_captured = self._passes(size, lambda: captured.append(self._new_graph(size, padding)))
        if is_captured and self._passes(size, lambda: self._compare(captured[0], size)):
            self._graphs[size] = captured[0]
        # If the very first capture fails, the model is at fault and no other size would work.
        self._is_capturable = bool(self._graphs)

    def _new_graph(self, size: _Size, padding: InputBatch) -> _Graph:
        info = self._info
        if self._block_tables is None:
            width = -(-info.context_length // info.block_size)
            shape = len(info.cache_groups), MAX_GRAPH_ROWS, width
            self._block_tables = torch.zeros(shape, dtype=torch.int32, device=self._device)
        tables = self._block_tables[:, : size.num_rows]
        inputs = GraphInputs(padding, self._state_arrays(size, None), tables, info.block_size)
        state = None
        if self._states:
            plan = self._states.padded(None, *size.state_shape, size.num_rows)
            state = StateBatch(self._states.states, plan, inputs.state_tensors)
        sizes = [(1, size.seq_len)] * size.num_rows
        batch = DeviceBatch(**inputs.tensors, state=state, sizes=sizes)
        replay = self._capture(lambda: self._store(self._compute_logits(batch)))
        return _Graph(inputs, batch, replay)

    def _compare(self, graph: _Graph, size: _Size) -> None:
        """Shows that a replay follows its inputs, on others than it was captured with.

        The capture's warm-up wrote the first slot of the padding's block, and this uses the second.
        All rows write to that slot, so they must be equal.
        """
        others = self._padding(size)
        others.token_ids[:], others.positions[:] = self._info.vocab_size // 2, 1
        if others.mrope_positions is not None:
            others.mrope_positions[:] = 1
        others.lora_scales[:, -1:] = 1  # The last index is never a free one.
        assert self._logits is not None
        before = _ends(self._logits[: size.num_rows])
        self._fill(graph, size, others, None)
        graph.replay()
        replayed = _ends(self._logits[: size.num_rows])
        expected = _ends(self._compute_logits(graph.batch))
        cuda.check_close(replayed - before, expected - before, _TOLERANCE)

    def _passes(self, size: _Size, work: cuda.Work) -> bool:
        """Whether the work succeeds on every rank."""
        what = f"A graph for {size.num_rows} rows of up to {size.seq_len} tokens"
        steps = "such steps use a larger graph or" if self._graphs else "all steps"
        instead = f"{steps} are launched from Python, which is slower"
        failure = None
        try:
            work()
        except Exception as error:
            # Other errors stop all ranks at the same op. After this one, the others have started
            # collectives that this rank never joins.
            if self._communicator and isinstance(error, torch.OutOfMemoryError):
                raise
            cuda.check_alive(self._device)
            failure = cuda.summary(error)
        if not self._is_true_on_all_ranks(not failure):
            failure = failure or "it failed on another rank"
        if failure:
            cuda.fall_back(self._device, what, failure, instead)
        return not failure

    def _is_true_on_all_ranks(self, is_true: bool) -> bool:
        if not self._communicator:
            return is_true
        objections = torch.tensor([float(not is_true)], device=self._device)
        return not self._communicator.all_reduce(objections).item()

    def _store(self, logits: torch.Tensor) -> None:
        """The warm-up run before the first capture allocates the buffer, outside any graph."""
        if self._logits is None:
            self._logits = logits.new_empty(MAX_GRAPH_ROWS, logits.shape[1])
        self._logits[: len(logits)] = logits


def _ends(logits: torch.Tensor) -> torch.Tensor:
    """A copy of the first and last rows. Numbers that overflow are no fault of a graph's."""
    return torch.stack([logits[0], logits[-1]]).float().nan_to_num(0, 0, 0)


def _batch_size(count: int) -> int:
    """The least size that holds so many, or 0 if none does."""
    return next((each for each in _BATCH_SIZES if each >= count), 0)
