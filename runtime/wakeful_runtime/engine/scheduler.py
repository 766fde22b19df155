"""Chooses what the next step computes. It sees token counts and blocks, and no model.

Every stream that is decoding advances in every step, and prompts fill the rest of it. When the
cache runs out the youngest sequence gives up its blocks and is computed again later, so the
oldest always finishes.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from wakeful_runtime.engine.kv_cache.manager import KVCacheManager
from wakeful_runtime.engine.outputs import MeanPooler, PromptLogprobsCollector
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.sequence import Sequence

MAX_EXTRA_LOGITS = 128
"""Of logits in one step, to score prompts and to replay answers. Each is a vocabulary wide."""
_SPARE_TOKENS = 16


@dataclass(frozen=True, slots=True)
class Chunking:
    """The most prompt tokens in one step."""

    alone: int
    beside_streams: int
    """Smaller, since each stream waits for the whole step."""


@dataclass(slots=True)
class Work:
    sequence: Sequence
    count: int
    guesses: list[int] = field(default_factory=list)

    @property
    def wanted_rows(self) -> int:
        """How many of the span's last positions have an output that is wanted."""
        sequence = self.sequence
        return max(sequence.table.computed + self.count - sequence.wanted, 0) + len(self.guesses)

    def to_span(self) -> ScheduledTokens:
        sequence, start, rows = self.sequence, self.sequence.table.computed, self.wanted_rows
        is_pooled = isinstance(sequence.collector, MeanPooler)
        return ScheduledTokens(
            sequence.id,
            sequence.token_ids[start : start + self.count] + self.guesses,
            start,
            [sequence.table.blocks],
            num_logits=0 if is_pooled else rows,
            num_hidden_states=rows if is_pooled else 0,
            adapter=sequence.adapter,
            adapter_scale=sequence.adapter_scale,
            images=sequence.images,
        )


class Scheduler:
    def __init__(
        self,
        cache: KVCacheManager,
        *,
        max_running: int,
        chunking: Chunking | None,
        has_encoder: bool,
        on_release: Callable[[int], None],
    ) -> None:
        """With no `chunking` a prompt goes whole. What follows an encoder's goes token by token."""
        self._cache = cache
        self._max_running = max_running
        self._chunking = chunking
        self._has_encoder = has_encoder
        self._on_release = on_release
        self.running: list[Sequence] = []
        self.waiting: deque[Sequence] = deque()
        self.preemptions = 0

    def add(self, sequence: Sequence) -> None:
        """The sequence must fit in the cache by itself, at its greatest length."""
        self.waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self._stop(sequence)
        else:
            self.waiting.remove(sequence)

    def schedule(self) -> list[Work]:
        self._grow_running()
        self._admit()
        batch = self._chunked(self._chunking) if self._chunking else self._unchunked()
        self._share_extra_rows(batch)
        return batch

    def _chunked(self, chunking: Chunking) -> list[Work]:
        prompts = [each for each in self.running if each.num_uncomputed_tokens > 1]
        for sequence in prompts:
            # A batch mate may just have computed the same beginning.
            self._reuse(sequence)
        work = [Work(each, 1) for each in self.running if each.num_uncomputed_tokens == 1]
        budget = chunking.beside_streams if work else chunking.alone
        return work + _share(budget, [each for each in prompts if each.num_uncomputed_tokens > 1])

    def _unchunked(self) -> list[Work]:
        begun = [each for each in self.running if each.table.computed]
        new = [each for each in self.running if not each.table.computed][:1]
        if self._has_encoder:
            return [Work(each, 1) for each in begun] + [
                Work(each, each.num_prompt_tokens) for each in new
            ]
        return [Work(each, each.num_uncomputed_tokens) for each in begun + new]

    def _share_extra_rows(self, batch: list[Work]) -> None:
        left = MAX_EXTRA_LOGITS
        for work in batch:
            sequence = work.sequence
            if isinstance(sequence.collector, PromptLogprobsCollector):
                work.count -= max(work.wanted_rows - 1 - left, 0)
                left -= max(work.wanted_rows - 1, 0)
            elif sequence.forced_token_ids and self._chunking and work.wanted_rows:
                ahead = min(left, self._chunking.beside_streams, len(sequence.forced_token_ids) - 1)
                if self._cache.allocate(sequence.table, len(sequence.token_ids) + ahead):
                    work.guesses = list(islice(sequence.forced_token_ids, ahead))
                    left -= ahead

    def _grow_running(self) -> None:
        index = 0
        while index < len(self.running):
            sequence = self.running[index]
            if self._cache.allocate(sequence.table, len(sequence.token_ids)):
                index += 1
            else:
                self.waiting.appendleft(self.running[-1])
                self._stop(self.running[-1])
                self.preemptions += 1

    def _admit(self) -> None:
        while self.waiting and len(self.running) < self._max_running:
            sequence = self.waiting[0]
            self._reuse(sequence)
            # Without some room for each of the others to grow, it would be preempted at once.
            size = self._cache.block_size
            spare = -(-len(self.running) * min(size, _SPARE_TOKENS) // size)
            if not self._cache.allocate(sequence.table, len(sequence.token_ids), spare=spare):
                self._cache.free(sequence.table)
                return
            self.running.append(self.waiting.popleft())

    def _reuse(self, sequence: Sequence) -> None:
        is_counted = sequence.first_token_at is None
        if is_counted and not sequence.table.computed:
            sequence.cached_tokens = 0
        skipped = self._cache.match_prefix(sequence.table, sequence.token_ids, sequence.wanted)
        if is_counted:
            sequence.cached_tokens += skipped

    def _stop(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self._cache.free(sequence.table)
        self._on_release(sequence.id)


def _share(budget: int, prompts: list[Sequence]) -> list[Work]:
    """First come, first served, but a much shorter prompt may take half of the step."""
    if not prompts:
        return []
    shortest = min(prompts, key=lambda each: each.num_uncomputed_tokens)
    counts: dict[Sequence, int] = {}
    if prompts[0].num_uncomputed_tokens > max(budget, 4 * shortest.num_uncomputed_tokens):
        counts[shortest] = min(shortest.num_uncomputed_tokens, budget // 2)
        budget -= counts[shortest]
    for sequence in prompts:
        if sequence not in counts:
            counts[sequence] = min(sequence.num_uncomputed_tokens, budget)
            budget -= counts[sequence]
    return [Work(sequence, count) for sequence, count in counts.items() if count]
