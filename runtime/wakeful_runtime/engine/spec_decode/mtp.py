"""Proposes draft tokens with the model's own multi-token prediction head.

The model's steps keep the head's cache up to date, so the head can draft for any sequence that is
decoding, at once. It writes in the sequence's own blocks, beyond the computed tokens.
"""

from typing import NamedTuple

from wakeful_runtime.engine.runner import MtpRunner, ScheduledTokens
from wakeful_runtime.engine.sample.sampler import NO_TOKEN
from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.engine.spec_decode.acceptance import AcceptanceRate
from wakeful_runtime.engine.spec_decode.proposer import (
    DraftBudget,
    max_useful_drafts,
    sample_drafts,
)


class _Draft(NamedTuple):
    sequence: Sequence
    start: int
    max_tokens: int
    token_ids: list[int]

    def next_step(self) -> ScheduledTokens:
        sequence = self.sequence
        last = (self.token_ids or sequence.token_ids)[-1:]
        position, tables = self.start + len(self.token_ids) - 1, sequence.blocks.tables
        return ScheduledTokens(sequence.id, last, position, tables, 1, images=sequence.images)


class MtpProposer:
    def __init__(self, runner: MtpRunner, max_draft_tokens: int) -> None:
        self._runner = runner
        self._acceptance = AcceptanceRate(max_draft_tokens)
        self._drafts: dict[int, _Draft] = {}

    def propose(self, sequences: list[Sequence], budget: DraftBudget) -> list[list[int]]:
        for last in self._drafts.values():
            self._acceptance.observe(last.token_ids, last.sequence.token_ids[last.start :])
        depth, self._drafts = self._acceptance.depth(budget), {}
        for sequence in sequences:
            count = min(depth, max_useful_drafts(sequence))
            if not budget.allocate(sequence, count):
                count = 0
            self._drafts[sequence.id] = _Draft(sequence, len(sequence.token_ids), count, [])
        for nth in range(depth):
            active = [x for x in self._drafts.values() if len(x.token_ids) == nth < x.max_tokens]
            if not active:
                break
            logits = self._runner.forward_mtp([each.next_step() for each in active])
            vocab_size = self._runner.info.vocab_size
            tokens = sample_drafts(logits, [each.sequence for each in active], nth, vocab_size)
            for draft, token in zip(active, tokens, strict=True):
                if token != NO_TOKEN:
                    draft.token_ids.append(token)
        return [self._drafts[each.id].token_ids for each in sequences]

    def release(self, sequence_id: int) -> None:
        self._drafts.pop(sequence_id, None)
