"""Proposes draft tokens with a smaller model, which samples with the same noise as the target.

The draft model has a KV cache of its own, and computes a sequence only when it is about to propose
for it. So it costs nothing while speculation is paused.
"""

from dataclasses import dataclass, field

from wakeful_runtime.engine.kv_cache.manager import KVCacheManager, SequenceBlocks
from wakeful_runtime.engine.kv_cache.recurrent import StateAccess
from wakeful_runtime.engine.runner import ModelRunner, ScheduledTokens
from wakeful_runtime.engine.sample.sampler import NO_TOKEN
from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.engine.spec_decode.acceptance import AcceptanceRate
from wakeful_runtime.engine.spec_decode.proposer import (
    DraftBudget,
    max_useful_drafts,
    sample_drafts,
)

_MAX_PREFILL_TOKENS = 256
_MAX_LAG_TOKENS = 8
"""A sequence with more uncomputed tokens needs a prefill step before it gets drafts."""
# About how many tokens the draft model prefills in the time that drafting saves on one output.
_PREFILL_PER_OUTPUT_TOKEN = 3


@dataclass(slots=True, eq=False)
class _DraftState:
    sequence: Sequence
    blocks: SequenceBlocks
    draft: list[int] = field(default_factory=list)
    draft_start: int = 0

    @property
    def num_uncomputed_tokens(self) -> int:
        return len(self.sequence.token_ids) - self.blocks.num_computed_tokens

    def prefill(self, kv_cache: KVCacheManager, count: int, num_logits: int) -> ScheduledTokens:
        start = self.blocks.num_computed_tokens
        token_ids = self.sequence.token_ids[start : start + count]
        slots = kv_cache.plan_state(self.blocks, start + count)
        return self._scheduled(token_ids, start, num_logits, slots)

    def decode(self, kv_cache: KVCacheManager) -> ScheduledTokens | None:
        """Returns None if there is no slot for the recurrent state after one more draft token."""
        if not self.draft:
            return self.prefill(kv_cache, self.num_uncomputed_tokens, num_logits=1)
        start = len(self.sequence.token_ids) + len(self.draft) - 1
        slots = kv_cache.plan_draft_state(self.blocks)
        return self._scheduled(self.draft[-1:], start, 1, slots) if slots else None

    def _scheduled(
        self, token_ids: list[int], start: int, num_logits: int, slots: StateAccess
    ) -> ScheduledTokens:
        return ScheduledTokens(
            self.sequence.id,
            token_ids,
            start,
            self.blocks.tables,
            num_logits,
            state_read=slots.read,
            state_writes=slots.writes,
        )


class DraftModelProposer:
    def __init__(
        self,
        runner: ModelRunner,
        *,
        block_count: int,
        state_count: int = 0,
        max_draft_tokens: int,
        vocab_size: int,
    ) -> None:
        """The runner must have allocated these blocks and slots. `vocab_size` is the target's."""
        info = runner.info
        self.kv_cache = KVCacheManager(
            block_count,
            info.block_size,
            info.cache_groups,
            state_count=state_count,
            max_chunk_tokens=_MAX_PREFILL_TOKENS,
        )
        self._runner = runner
        self._acceptance = AcceptanceRate(max_draft_tokens)
        self._vocab_size = vocab_size
        self._states: dict[int, _DraftState] = {}

    def propose(self, sequences: list[Sequence], budget: DraftBudget) -> list[list[int]]:
        for state in self._states.values():
            self._commit_accepted(state)
        if not (depth := self._acceptance.depth(budget)):
            return [[] for _ in sequences]
        states = [ready for each in sequences if (ready := self._allocate(each, depth))]
        lagging = [each for each in states if each.num_uncomputed_tokens > _MAX_LAG_TOKENS]
        if lagging and budget.may_prefill:
            self._prefill(lagging)
        else:
            self._draft([x for x in states if x.num_uncomputed_tokens <= _MAX_LAG_TOKENS], depth)
        return [self._states[each.id].draft for each in sequences]

    def release(self, sequence_id: int) -> None:
        if state := self._states.pop(sequence_id, None):
            self.kv_cache.free(state.blocks)
            self._runner.release(sequence_id)

    def _commit_accepted(self, state: _DraftState) -> None:
        """Learns from the last draft. Its rejected tokens are overwritten by the next one."""
        token_ids = state.sequence.token_ids
        if accepted := self._acceptance.observe(state.draft, token_ids[state.draft_start :]):
            # The draft model has computed all of its draft tokens but the last.
            computed = state.draft_start + min(accepted, len(state.draft) - 1)
            self.kv_cache.commit(state.blocks, token_ids, min(computed, len(token_ids) - 1))
        self.kv_cache.reject_drafts(state.blocks)
        state.draft = []

    def _allocate(self, sequence: Sequence, depth: int) -> _DraftState | None:
        """Returns None if the draft model cannot propose for the sequence, or it would not pay."""
        if sequence.id not in self._states:
            blocks = SequenceBlocks(salt=repr(sequence.tenant).encode())
            self._states[sequence.id] = _DraftState(sequence, blocks)
        state, info, token_ids = self._states[sequence.id], self._runner.info, sequence.token_ids
        self.kv_cache.match_prefix(state.blocks, token_ids)
        can_propose = (
            state.num_uncomputed_tokens <= _PREFILL_PER_OUTPUT_TOKEN * max_useful_drafts(sequence)
            and len(token_ids) + depth <= info.context_length
            and max(token_ids[state.blocks.num_computed_tokens :]) < info.vocab_size
            and self.kv_cache.allocate(state.blocks, len(token_ids), draft_tokens=depth)
        )
        return state if can_propose else None

    def _prefill(self, states: list[_DraftState]) -> None:
        batch, budget = [], _MAX_PREFILL_TOKENS
        for state in states:
            if count := min(state.num_uncomputed_tokens - 1, budget):
                batch.append(state.prefill(self.kv_cache, count, num_logits=0))
                budget -= count
        self._runner.forward(batch)
        for state, chunk in zip(states, batch, strict=False):
            end = chunk.start + len(chunk.token_ids)
            self.kv_cache.commit(state.blocks, state.sequence.token_ids, end)

    def _draft(self, states: list[_DraftState], depth: int) -> None:
        active = states = [each for each in states if max_useful_drafts(each.sequence) > 0]
        for nth in range(depth):
            active = [x for x in active if len(x.draft) == nth < max_useful_drafts(x.sequence)]
            batch = {x: step for x in active if (step := x.decode(self.kv_cache))}
            if not (active := list(batch)):
                break
            logits = self._runner.forward(list(batch.values()))
            tokens = sample_drafts(logits, [x.sequence for x in active], nth, self._vocab_size)
            for state, token in zip(active, tokens, strict=True):
                if token != NO_TOKEN:
                    state.draft.append(token)
        for state in states:
            state.draft_start = len(state.sequence.token_ids)
            self.kv_cache.commit(state.blocks, state.sequence.token_ids, state.draft_start)
