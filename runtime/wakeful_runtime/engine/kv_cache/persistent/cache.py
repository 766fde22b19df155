"""Decides which blocks go to the disk and which come back. It runs beside the scheduler.

A sequence is saved when its prompt has been computed, as its answer grows, and when it ends. So the
disk has what memory later evicts, and most of what a killed replica had. A save holds a reference
to its blocks until they are written, but gives them up as soon as a running sequence needs memory.

A sequence that is admitted with much left to compute is first looked up. It takes part in no step
while its blocks are loaded. They then enter the prefix cache, where it finds them as any hit.
"""

import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from wakeful_runtime.engine.kv_cache.block_pool import BlockPool
from wakeful_runtime.engine.kv_cache.manager import KVCacheManager, SequenceBlocks
from wakeful_runtime.engine.kv_cache.persistent.jobs import (
    RUN_BLOCKS,
    STATES,
    Blocks,
    Job,
    Load,
    Lookup,
    Result,
    Save,
    Transfers,
)
from wakeful_runtime.engine.kv_cache.recurrent import CHECKPOINTS

logger = logging.getLogger(__name__)

MIN_BLOCKS = 4
"""A shorter sequence is computed in about the time that a file takes."""
# A checkpoint is as large as a hundred blocks, so a growing answer saves one less often.
_STATE_INTERVAL_BLOCKS = 4 * RUN_BLOCKS
# How long a new sequence waits for memory that only a save holds.
_SAVE_PATIENCE_S = 1.0
# How long a sequence waits for the disk: this, and then as long as a slow disk would need.
_RESTORE_PATIENCE_S = 2.0
_SLOW_DISK_BYTES_PER_S = 50e6
_COUNTS = ("read_bytes", "written_bytes", "damaged_files", "dropped_saves")


@dataclass(slots=True)
class _Tracked:
    """A running sequence."""

    blocks: SequenceBlocks
    prompt_blocks: int
    saved: int = 0
    """How many of its blocks have been handed to a save."""
    restoring: int | None = None
    """The job that it waits for."""


@dataclass(slots=True)
class _Pending:
    job: Job
    sequence_id: int
    deadline: float


class PersistentPrefixCache:
    def __init__(
        self,
        kv_cache: KVCacheManager,
        transfers: Transfers,
        *,
        block_bytes: int,
        state_bytes: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.counts = Counter(dict.fromkeys(_COUNTS, 0))
        self._kv_cache, self._transfers, self._clock = kv_cache, transfers, clock
        self._block_bytes, self._state_bytes = block_bytes, state_bytes
        self._block_size = kv_cache.block_size
        self._windows = dict(enumerate(kv_cache.windows)) | ({STATES: 1} if kv_cache.states else {})
        self._resume_interval = _STATE_INTERVAL_BLOCKS if kv_cache.states else RUN_BLOCKS
        self._tracked: dict[int, _Tracked] = {}
        self._pending: dict[int, _Pending] = {}
        self._job_ids = itertools.count()
        self._restored: list[int] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._pending)

    def is_restoring(self, sequence_id: int) -> bool:
        tracked = self._tracked.get(sequence_id)
        return tracked is not None and tracked.restoring is not None

    def admit(self, sequence_id: int, blocks: SequenceBlocks, length: int, max_tokens: int) -> None:
        """Tracks a sequence that has its blocks, and looks for its first `max_tokens` on disk."""
        size = self._block_size
        tracked = self._tracked[sequence_id] = _Tracked(blocks, max(length // size, MIN_BLOCKS))
        start, limit = blocks.num_computed_tokens // size, max_tokens // size
        if limit - start >= MIN_BLOCKS:
            lookup = Lookup(blocks.hashes[:limit], start, self._windows)
            tracked.restoring = self._submit(lookup, sequence_id, _RESTORE_PATIENCE_S)

    def release(self, sequence_id: int) -> None:
        """Saves what a sequence has computed. Call it before its blocks are freed."""
        if not (tracked := self._tracked.pop(sequence_id, None)):
            return
        if tracked.restoring is not None:
            self._cancel(tracked.restoring)
        else:
            # It covers the beginning again, which must not be evicted before the end.
            self._save(sequence_id, tracked, 0, self._computed(tracked), is_resumable=True)

    def save_progress(self, *, is_draining: bool = False) -> None:
        """Saves the running sequences that have got far enough since their last save."""
        for sequence_id, tracked in self._tracked.items():
            start, end = tracked.saved, self._computed(tracked)
            if end <= start or tracked.restoring is not None:
                continue
            is_answering = end >= tracked.prompt_blocks
            if not (is_draining or start < tracked.prompt_blocks <= end):
                if end // RUN_BLOCKS == start // RUN_BLOCKS:
                    continue
                if not is_answering:
                    end -= end % RUN_BLOCKS  # The next chunk would split the last run in two.
            is_far = end // self._resume_interval > start // self._resume_interval
            is_resumable = is_draining or (is_answering and is_far)
            self._save(sequence_id, tracked, start, end, is_resumable=is_resumable)

    def poll(self, timeout_s: float = 0) -> None:
        """Acts on the jobs that have ended, and stops waiting for a disk that is too slow."""
        if not self._pending:
            return
        for job_id, result in self._transfers.poll(timeout_s).items():
            self._finish(self._pending.pop(job_id), result)
        now = self._clock()
        for job_id, pending in list(self._pending.items()):
            if now > pending.deadline and not isinstance(pending.job, Save):
                logger.warning("The prefix cache's disk is too slow, so a prompt is computed anew.")
                self._cancel(job_id)
                self._tracked[pending.sequence_id].restoring = None

    def take_restored(self) -> list[int]:
        """The sequences whose load has ended. Each must free its blocks and match its prefix anew.

        That is because the blocks that it was given may now hold other parts of the prefix.
        """
        restored, self._restored = self._restored, []
        return restored

    def give_up_save(self, *, is_urgent: bool) -> bool:
        """Cancels one save for the memory that it holds. Returns False if there is none to cancel.

        Unless it `is_urgent`, a save gets some time to finish first.
        """
        now = self._clock()
        saves = [
            (pending.sequence_id in self._tracked, -job_id)
            for job_id, pending in self._pending.items()
            if isinstance(pending.job, Save) and (is_urgent or now > pending.deadline)
        ]
        if not saves:
            return False
        # That of a running sequence goes last, since few of its blocks would come free.
        self._cancel(-min(saves)[1])
        self.counts["dropped_saves"] += 1
        return True

    def _computed(self, tracked: _Tracked) -> int:
        return tracked.blocks.num_computed_tokens // self._block_size

    def _save(
        self, sequence_id: int, tracked: _Tracked, start: int, end: int, *, is_resumable: bool
    ) -> None:
        """With `is_resumable`, it adds the windows and the checkpoint to go on from `end`."""
        if end < MIN_BLOCKS:
            return
        tracked.saved, hashes, states = end, tracked.blocks.hashes, self._kv_cache.states
        last = {end} if is_resumable else set()
        wanted = (n + 1 for n in range(start, end) if states.is_wanted(hashes[n])) if states else ()
        checkpoints = last.union(wanted)
        points = checkpoints.union(n for n in tracked.blocks.branch_points if start < n <= end)
        blocks: Blocks = {}
        for group, window in self._windows.items():
            indices: Iterable[int]
            if group == STATES:
                indices = [n - 1 for n in checkpoints]
            elif window is None:
                indices = range(start, end)
            else:
                # As in memory, it keeps one block more than the window before each such point.
                indices = {i for n in points for i in range(max(n - window - 1, 0), n)}
            pool, cached_as = self._pool_of(group)
            found = ((index, pool.find(cached_as, hashes[index])) for index in indices)
            blocks[group] = {index: block for index, block in found if block is not None}
            pool.share(blocks[group].values())
        self._submit(Save(hashes[:end], blocks), sequence_id, _SAVE_PATIENCE_S)

    def _finish(self, pending: _Pending, result: Result) -> None:
        job, counts = pending.job, self.counts
        counts["read_bytes"] += result.read_bytes
        counts["written_bytes"] += result.written_bytes
        counts["damaged_files"] += result.damaged_files
        if isinstance(job, Save):
            counts["dropped_saves"] += bool(result.missed)
            self._free(job.blocks)
            return
        tracked = self._tracked[pending.sequence_id]
        tracked.restoring = None
        if isinstance(job, Lookup):
            self._kv_cache.note_branch(tracked.blocks, result.shared_end)
            if result.end > job.start:
                self._load(pending.sequence_id, tracked, job.start, result.end)
            return
        for group, blocks in job.blocks.items():
            pool, cached_as = self._pool_of(group)
            for index, block in blocks.items():
                if (group, index) not in result.missed:
                    pool.cache(block, cached_as, job.hashes[index])
        self._free(job.blocks)
        self._restored.append(pending.sequence_id)

    def _load(self, sequence_id: int, tracked: _Tracked, start: int, end: int) -> None:
        """It loads into the blocks that the sequence has yet to fill, and so needs few others."""
        kv_cache, hashes = self._kv_cache, tracked.blocks.hashes
        blocks: Blocks = {}
        missing: list[tuple[int, int]] = []
        for group, window in self._windows.items():
            pool, cached_as = self._pool_of(group)
            blocks[group] = {}
            for index in range(start if window is None else max(start, end - window), end):
                if pool.find(cached_as, hashes[index]) is None:
                    missing.append((group, index))
        empty = [block for table in tracked.blocks.tables for block in table[start:]]
        needed = sum(group != STATES for group, _ in missing)
        if needed > len(empty) + kv_cache.pool.free_count:
            return
        if kv_cache.states and (STATES, end - 1) in missing:
            if (slot := kv_cache.states.take_spare()) is None:
                return
            blocks[STATES][end - 1] = slot
        kv_cache.pool.share(empty := empty[:needed])
        empty += [kv_cache.pool.allocate() for _ in range(needed - len(empty))]
        for (group, index), block in zip(missing, empty, strict=False):  # The checkpoint is last.
            blocks[group][index] = block
        if not missing:
            self._restored.append(sequence_id)
            return
        size = needed * self._block_bytes + self._state_bytes
        patience_s = _RESTORE_PATIENCE_S + size / _SLOW_DISK_BYTES_PER_S
        tracked.restoring = self._submit(Load(hashes[:end], blocks), sequence_id, patience_s)

    def _submit(self, job: Job, sequence_id: int, patience_s: float) -> int:
        job_id = next(self._job_ids)
        self._pending[job_id] = _Pending(job, sequence_id, self._clock() + patience_s)
        self._transfers.submit(job_id, job)
        return job_id

    def _cancel(self, job_id: int) -> None:
        self._transfers.cancel(job_id)
        if not isinstance(job := self._pending.pop(job_id).job, Lookup):
            self._free(job.blocks)

    def _free(self, blocks: Blocks) -> None:
        """Keeps the order of eviction, in which a prefix outlives what follows it."""
        for group, own in blocks.items():
            self._pool_of(group)[0].free(own[index] for index in sorted(own, reverse=True))

    def _pool_of(self, group: int) -> tuple[BlockPool, int]:
        """Returns the pool, and the group under which that pool caches."""
        if group != STATES:
            return self._kv_cache.pool, group
        assert self._kv_cache.states
        return self._kv_cache.states.pool, CHECKPOINTS
