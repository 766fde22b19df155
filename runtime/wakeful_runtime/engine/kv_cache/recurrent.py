"""Gives each sequence a slot for its recurrent state, and keeps checkpoints in the prefix cache.

Recurrent layers overwrite their state with each token, so a prefix can be resumed only where a copy
was kept. Such a *checkpoint* lies at the end of a block, and is found by that block's hash. One can
take as much memory as a hundred blocks, so they are kept only where a prompt is likely to go on:

- near the end of a prompt, for a chat's next turn;
- where a prompt leaves the earlier ones, as after a shared system prompt;
- at a few points within a long prompt, in case its later part is edited;
- at a sequence's last full block. This one moves along, and so stays at the end of the answer.

A running sequence owns one slot, and needs no other to go on. Checkpoints and the states after
draft tokens take what is left, so no sequence is preempted for them.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeful_runtime.engine.kv_cache.block_pool import BlockPool

CHECKPOINTS = 0
"""The one group under which the pool of slots caches."""
# The next turn may render this many of a prompt's last tokens differently, such as `<think>`.
_UNSTABLE_TOKENS = 8
_MIN_INTERVAL_TOKENS = 512
_MAX_INTERVALS = 4
_MAX_KNOWN_BLOCKS = 32_768
# One chat asks for a checkpoint twice: where a turn ends, and where the next turn diverges.
# A third request for it therefore marks a prefix that several chats share.
_SHARED_DEMAND = 3
_MAX_PROTECTED = 8


class StateAccess(NamedTuple):
    """`ScheduledTokens.state_read` and `state_writes`."""

    read: int | None
    writes: Sequence[tuple[int, int]]


STATELESS = StateAccess(None, ())


@dataclass(slots=True)
class SequenceState:
    """One sequence's slots. It holds one reference to each that is named here."""

    own: int | None = None
    """The slot that is overwritten at each step."""
    current: int | None = None
    """Has the state after the computed tokens: `own`, a checkpoint, or None at the start."""
    pending: list[tuple[int, int]] = field(default_factory=list)
    """The lengths and slots of writes that are not committed yet."""
    last_checkpoint: bytes | None = None
    """The hash of the latest checkpoint that it cached, which its next checkpoint replaces."""


class StateManager:
    def __init__(self, state_count: int, block_size: int, *, enable_prefix_caching: bool) -> None:
        self.pool = BlockPool(state_count)
        self._block_size = block_size
        self._enable_prefix_caching = enable_prefix_caching
        self._demand: OrderedDict[bytes, int] = OrderedDict()
        """For each block of recent prompts, how many prompts wanted a checkpoint at its end."""
        self._protected: list[bytes] = []
        """The latest prefixes that many prompts share. Other checkpoints do not evict these."""
        self._max_protected = min(state_count // 8 + 1, _MAX_PROTECTED)

    def note_prompt(self, hashes: Sequence[bytes], num_tokens: int) -> None:
        """Chooses a new prompt's checkpoints. Whichever sequence gets there first writes them."""
        demand = self._demand
        if not (hashes := hashes[: max(num_tokens - _UNSTABLE_TOKENS, 0) // self._block_size]):
            return
        known = next((n for n, each in enumerate(hashes) if each not in demand), len(hashes))
        for each in reversed(hashes):  # A prefix is forgotten after what follows it.
            demand[each] = demand.pop(each, 0)
        # A power of two, so that the points stay in place as a chat grows.
        interval = 1 << (len(hashes) // _MAX_INTERVALS).bit_length()
        interval = max(interval, _MIN_INTERVAL_TOKENS // self._block_size)
        for each in hashes[interval - 1 : -1 : interval]:
            demand[each] = demand[each] or 1
        for point in {known, len(hashes)} - {0}:
            demand[wanted := hashes[point - 1]] += 1
            if demand[wanted] >= _SHARED_DEMAND:
                others = [each for each in self._protected if each != wanted]
                self._protected = [*others, wanted][-self._max_protected :]
        while len(demand) > _MAX_KNOWN_BLOCKS:
            demand.popitem(last=False)

    def note_branch(self, block_hash: bytes) -> None:
        """Asks for a checkpoint where a prompt leaves one that only an earlier replica has seen."""
        self._demand[block_hash] = self._demand.get(block_hash) or 1

    def is_wanted(self, block_hash: bytes) -> bool:
        """Whether a prompt has asked for a checkpoint there. Any other is soon replaced."""
        return bool(self._demand.get(block_hash))

    def take_spare(self) -> int | None:
        """Returns a slot for a checkpoint from elsewhere, if one is free."""
        return self._take(is_required=False)

    def last_checkpoint(self, hashes: Sequence[bytes], start: int, end: int) -> int:
        """Returns the last checkpoint's length up to `end`, or else `start`. All are in blocks."""
        return next((n for n in range(end, start, -1) if self._has(hashes[n - 1])), start)

    def resume(self, state: SequenceState, block_hash: bytes) -> None:
        """Makes a checkpoint the sequence's state. It is shared, and is not copied."""
        (slot,) = self.pool.lookup(CHECKPOINTS, [block_hash])
        self.pool.share([slot])
        self._move_to(state, slot)

    def allocate(self, state: SequenceState) -> bool:
        if state.own is None:
            state.own = self._take(is_required=True)
        return state.own is not None

    def plan(
        self, state: SequenceState, hashes: Sequence[bytes], start: int, end: int, num_drafts: int
    ) -> StateAccess:
        """Returns the slots of a step from `start` to `end`, whose last tokens may be drafts.

        The caller must know that a slot is free for each draft token.
        """
        size, first_draft = self._block_size, end - num_drafts
        slots = {length: self._take(is_required=True) for length in range(first_draft, end)}
        if self._enable_prefix_caching:
            for block in range(start // size, end // size):
                block_hash = hashes[block] if block < len(hashes) else b""
                is_wanted = block == end // size - 1 or self._demand.get(block_hash)
                length = (block + 1) * size
                if is_wanted and length not in slots and not self._has(block_hash):
                    slots[length] = self._take(is_required=False)
        if slots.get(end) is None:
            slots[end] = state.own
        state.pending = sorted((length, slot) for length, slot in slots.items() if slot is not None)
        return StateAccess(state.current, state.pending.copy())

    def plan_draft(self, state: SequenceState) -> StateAccess | None:
        """Returns the slots of one more token after those pending, if there is room."""
        if (slot := self._take(is_required=False)) is None:
            return None
        length, read = state.pending[-1]
        state.pending.append((length + 1, slot))
        return StateAccess(read, state.pending[-1:])

    def commit(self, state: SequenceState, hashes: Sequence[bytes], num_tokens: int) -> None:
        while state.pending and state.pending[0][0] <= num_tokens:
            length, slot = state.pending.pop(0)
            self._move_to(state, slot)
            if slot != state.own and not length % self._block_size and self._enable_prefix_caching:
                self._keep(state, slot, hashes[length // self._block_size - 1])

    def reject_pending(self, state: SequenceState) -> None:
        """Frees the states after draft tokens that were not accepted."""
        self.pool.free(slot for _, slot in state.pending if slot != state.own)
        state.pending = []
        own, current = state.own, state.current
        if own is None or current is None or current == own:
            return
        if self.pool.is_private(current):
            self.pool.free([own])
            state.own = current

    def free(self, state: SequenceState) -> None:
        self.reject_pending(state)
        self._move_to(state, None)
        if state.own is not None:
            self.pool.free([state.own])
            state.own = None

    def _has(self, block_hash: bytes) -> bool:
        return bool(self.pool.lookup(CHECKPOINTS, [block_hash]))

    def _move_to(self, state: SequenceState, slot: int | None) -> None:
        if state.current is not None and state.current != state.own:
            self.pool.free([state.current])
        state.current = slot

    def _keep(self, state: SequenceState, slot: int, block_hash: bytes) -> None:
        if self._has(block_hash):
            return
        self.pool.cache(slot, CHECKPOINTS, block_hash)
        last, state.last_checkpoint = state.last_checkpoint, block_hash
        if last is not None and last != block_hash and not self.is_wanted(last):
            self.pool.uncache(CHECKPOINTS, last)

    def _take(self, *, is_required: bool) -> int | None:
        """Returns a free slot, if there is one. Only `is_required` evicts a protected prefix."""
        pool = self.pool
        protected = [slot for each in self._protected for slot in pool.lookup(CHECKPOINTS, [each])]
        pool.share(protected)
        slot = pool.allocate() if pool.free_count else None
        pool.free(protected)
        return pool.allocate() if slot is None and is_required and pool.free_count else slot
