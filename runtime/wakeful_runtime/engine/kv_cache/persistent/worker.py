"""Runs one rank's jobs on threads of its own, so that no step ever waits for the disk.

Lookups, loads and saves each have their own threads, and so never queue behind one another. A save
that is cancelled may have copied blocks that were being overwritten, so it checks after each copy.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import groupby
from queue import SimpleQueue

from wakeful_runtime.engine.kv_cache.memory import Bytes, KVMemory, PoolMemory
from wakeful_runtime.engine.kv_cache.persistent.files import VERSION, RunFiles
from wakeful_runtime.engine.kv_cache.persistent.jobs import (
    RUN_BLOCKS,
    STATES,
    Job,
    Load,
    Lookup,
    Result,
    Save,
)
from wakeful_runtime.model_store.prefix_cache import PrefixCacheFolder

logger = logging.getLogger(__name__)

_LOOKUP_THREADS = 2
_WARNING_INTERVAL_S = 300.0
# Each run counts as used this much earlier than the one before it, and so is evicted before it.
_AGE_PER_BLOCK_S = 1e-6


@dataclass(slots=True, eq=False)
class _Task:
    id: int
    fence: object
    pieces: int
    results: list[Result] = field(default_factory=list)
    is_cancelled: bool = False
    writers: int = 0
    """How many threads are writing to its blocks."""


_Piece = Callable[[_Task, Result], None]


class TransferWorker:
    """The `Transfers` of one rank."""

    def __init__(
        self,
        memory: KVMemory,
        folder: PrefixCacheFolder,
        model_key: Callable[[], str],
        *,
        load_threads: int,
    ) -> None:
        """`model_key` says what has computed the blocks. The first job calls it, not the start."""
        self._memory, self._folder, self._model_key = memory, folder, model_key
        self._tasks: dict[int, _Task] = {}
        self._ended: dict[int, Result] = {}
        self._changed = threading.Condition()
        self._local = threading.local()
        self._warned_at: dict[str, float] = {}
        self._lookups = self._start_threads("lookup", _LOOKUP_THREADS)
        self._loads = self._start_threads("load", load_threads)
        self._saves = self._start_threads("save", 1)

    def submit(self, job_id: int, job: Job) -> None:
        pieces: list[_Piece]
        match job:
            case Lookup():
                queue, pieces = self._lookups, [lambda _, result: self._look_up(job, result)]
            case Load():
                queue, pieces = self._loads, list(self._split(job))
            case Save():
                queue, pieces = self._saves, [partial(self._save, job)]
        fence = None if isinstance(job, Lookup) else self._fence()
        task = self._tasks[job_id] = _Task(job_id, fence, len(pieces))
        for piece in pieces:
            queue.put((task, piece, job))

    def cancel(self, job_id: int) -> None:
        """It waits at most for a copy within memory, and never for the disk."""
        with self._changed:
            self._ended.pop(job_id, None)
            if task := self._tasks.pop(job_id, None):
                task.is_cancelled = True
                self._changed.wait_for(lambda: not task.writers)

    def poll(self, timeout_s: float) -> dict[int, Result]:
        with self._changed:
            self._changed.wait_for(lambda: self._ended, timeout_s)
            ended, self._ended = self._ended, {}
        return ended

    def _start_threads(self, name: str, count: int) -> "SimpleQueue[tuple[_Task, _Piece, Job]]":
        queue: SimpleQueue[tuple[_Task, _Piece, Job]] = SimpleQueue()

        def run() -> None:
            while True:
                self._run_piece(*queue.get())

        for _ in range(count):
            threading.Thread(target=run, name=f"prefix cache {name}", daemon=True).start()
        return queue

    def _run_piece(self, task: _Task, piece: _Piece, job: Job) -> None:
        result = Result()
        try:
            if not task.is_cancelled:
                piece(task, result)
        except Exception as error:  # The cache only saves time, so no failure of it is fatal.
            self._warn(f"A {type(job).__name__.lower()} of the prefix cache failed", repr(error))
            if not isinstance(job, Lookup):
                result.missed = {(group, i) for group, own in job.blocks.items() for i in own}
        with self._changed:
            task.results.append(result)
            if len(task.results) == task.pieces and not task.is_cancelled:
                del self._tasks[task.id]
                self._ended[task.id] = Result.of_all(task.results)
                self._changed.notify_all()

    def _look_up(self, job: Lookup, result: Result) -> None:
        hashes, start, end = job.hashes, job.start, len(job.hashes)

        @cache
        def stored(group: int, first: int, stop: int) -> set[int]:
            runs = self._files.find(group, hashes, first, min(stop, len(hashes)), result)
            return {index for run in runs for index in range(run.start, run.end)}

        def has(group: int, index: int) -> bool:
            span = 1 if group == STATES else RUN_BLOCKS
            return index in stored(group, first := index - index % span, first + span)

        windows = {group: size for group, size in job.windows.items() if size is not None}
        for group in job.windows.keys() - windows.keys():
            end = result.shared_end = next((i for i in range(start, end) if not has(group, i)), end)
        # Going back, a block that is missing rules out every end whose window holds it.
        widest, index = max(windows.values(), default=0), end - 1
        while index >= max(end - widest, start):
            if not all(has(group, index) for group, size in windows.items() if index >= end - size):
                end = index
            index -= 1
        result.end = end

    def _split(self, job: Load) -> Iterator[_Piece]:
        """Several threads share a load, which is how a network's disk and a GPU get their speed."""
        for group, blocks in job.blocks.items():
            for span in _spans(group, blocks):
                yield partial(self._load, job, group, span)

    def _load(self, job: Load, group: int, span: range, task: _Task, result: Result) -> None:
        memory, missed = self._pool_of(group), set(span)
        for run in self._files.find(group, job.hashes, span.start, span.stop, result):
            buffer = self._buffer(memory, run.size)
            if self._files.read(run, buffer, result):
                wanted = range(max(run.start, span.start), min(run.end, span.stop))
                rows = slice(wanted.start - run.start, wanted.stop - run.start)
                blocks = [job.blocks[group][index] for index in wanted]
                memory.write(blocks, buffer, rows, task.fence, self._writing(task))
                missed -= set(wanted)
        result.missed = {(group, index) for index in missed}

    @contextmanager
    def _writing(self, task: _Task) -> Iterator[bool]:
        with self._changed:
            task.writers += (is_allowed := not task.is_cancelled)
        try:
            yield is_allowed
        finally:
            with self._changed:
                task.writers -= is_allowed
                self._changed.notify_all()

    def _save(self, job: Save, task: _Task, result: Result) -> None:
        now, files = time.time(), self._files
        spans = [(group, span) for group, own in job.blocks.items() for span in _spans(group, own)]
        # If the job is cut short, what it has written is a prefix in every group.
        for group, span in sorted(spans, key=lambda each: each[1].start):
            memory, missing = self._pool_of(group), set(span)
            for run in files.find(group, job.hashes, span.start, span.stop, result):
                files.touch(run, now - run.start * _AGE_PER_BLOCK_S)
                missing -= set(range(run.start, run.end))
            for new in _spans(group, missing):
                buffer = self._buffer(memory, len(new) * memory.block_bytes)
                memory.read([job.blocks[group][index] for index in new], buffer, task.fence)
                if task.is_cancelled:
                    return
                hashes = job.hashes[new.start : new.stop]
                if not files.write(group, hashes, buffer, now - new.start * _AGE_PER_BLOCK_S):
                    self._warn(
                        "A prefix was not saved",
                        "prefixCache.maxSize, the model cache's cap or the disk leaves no room",
                    )
                    result.missed.add((group, new.start))
                    return
                result.written_bytes += len(buffer)

    @cached_property
    def _files(self) -> RunFiles:
        memory = self._memory
        key = repr((VERSION, RUN_BLOCKS, self._model_key(), memory.format))
        return RunFiles(
            self._folder,
            hashlib.sha256(key.encode()).digest(),
            block_bytes=memory.blocks.block_bytes,
            state_bytes=memory.states.block_bytes,
        )

    def _fence(self) -> object:
        """Both pools are on one device, but a model with no attention has no blocks."""
        memory = self._memory
        return (memory.blocks if memory.blocks.block_bytes else memory.states).fence()

    def _pool_of(self, group: int) -> PoolMemory:
        return self._memory.states if group == STATES else self._memory.blocks

    def _buffer(self, memory: PoolMemory, size: int) -> Bytes:
        """Each thread keeps one, since fresh memory costs more than the copy into it."""
        if len(getattr(self._local, "buffer", ())) < size:
            self._local.buffer = memory.new_buffer(size)
        buffer: Bytes = self._local.buffer
        return buffer[:size]

    def _warn(self, what: str, cause: str) -> None:
        now = time.monotonic()
        if now - self._warned_at.get(what, -_WARNING_INTERVAL_S) >= _WARNING_INTERVAL_S:
            self._warned_at[what] = now
            logger.warning("%s: %s.", what, cause)


def _spans(group: int, indices: Iterable[int]) -> list[range]:
    """Divides indices into the ranges that one file each could hold."""
    size = 1 if group == STATES else RUN_BLOCKS
    # Consecutive indices are all equally far from their own place in the list.
    parts = groupby(enumerate(sorted(indices)), lambda each: (each[1] - each[0], each[1] // size))
    lists = ([index for _, index in part] for _, part in parts)
    return [range(each[0], each[-1] + 1) for each in lists]
