"""Guesses with a smaller model, which draws with the same noise as the large one.

The draft has a cache of its own and reads a sequence only when it is about to guess, so it costs
nothing while it stands down.
"""

from dataclasses import dataclass, field

from wakeful_runtime.engine.kv_cache.manager import KVCacheManager, SequenceBlocks
from wakeful_runtime.engine.runner import ModelRunner, ScheduledTokens
from wakeful_runtime.engine.sample.device_logits import sample_unprocessed
from wakeful_runtime.engine.sample.sampler import NO_TOKEN, SamplingMetadata
from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.engine.spec_decode.proposer import DraftBudget, room_for_guesses

_HOPEFUL_CHANCE = 0.8
_LEARNING_RATE = 0.05
# While it stands down the draft learns nothing, so hope returns until it is tried again.
_HOPE_RATE = 0.002
_READ_TOKENS = 256
"""The most that the draft reads in one step to catch up."""
_NEARLY_CAUGHT_UP = 8
# About how many tokens the draft reads in the time that guessing saves on one.
_READ_PER_TOKEN_TO_COME = 3


@dataclass(slots=True)
class _Reader:
    sequence: Sequence
    table: SequenceBlocks
    guesses: list[int] = field(default_factory=list)
    guessed_at: int = 0

    @property
    def num_uncomputed_tokens(self) -> int:
        return len(self.sequence.token_ids) - self.table.computed


class DraftModelProposer:
    def __init__(
        self, runner: ModelRunner, cache: KVCacheManager, *, max_draft_tokens: int, vocab_size: int
    ) -> None:
        self._runner = runner
        self._cache = cache
        self._most_guesses = max_draft_tokens
        self._vocab_size = vocab_size
        self._readers: dict[int, _Reader] = {}
        self._chance = _HOPEFUL_CHANCE
        """That a guess is right, if those before it were."""
        self._samples = 0

    def propose(self, sequences: list[Sequence], terms: DraftBudget) -> list[list[int]]:
        for reader in self._readers.values():
            self._learn(reader)
        depth = sum(self._chance**nth > terms.price for nth in range(1, self._most_guesses + 1))
        if not depth:
            self._chance += _HOPE_RATE * (_HOPEFUL_CHANCE - self._chance)
            return [[] for _ in sequences]
        readers = [ready for each in sequences if (ready := self._prepare(each, depth))]
        behind = [reader for reader in readers if reader.num_uncomputed_tokens > _NEARLY_CAUGHT_UP]
        if behind and terms.may_prefill:
            self._catch_up(behind)
        else:
            self._draft(
                [each for each in readers if each.num_uncomputed_tokens <= _NEARLY_CAUGHT_UP], depth
            )
        guesses = {reader.sequence: reader.guesses for reader in readers}
        return [guesses.get(sequence, []) for sequence in sequences]

    def release(self, sequence_id: int) -> None:
        if reader := self._readers.pop(sequence_id, None):
            self._cache.free(reader.table)
            self._runner.release(sequence_id)

    def _learn(self, reader: _Reader) -> None:
        tokens, right = reader.sequence.token_ids, 0
        for guess, token in zip(reader.guesses, tokens[reader.guessed_at :], strict=False):
            self._samples += 1
            rate = max(_LEARNING_RATE, 1 / (self._samples + 3))
            self._chance += rate * ((guess == token) - self._chance)
            if guess != token:
                break
            right += 1
        if right:
            # The draft has read all of its guesses but the last.
            read = reader.guessed_at + min(right, len(reader.guesses) - 1)
            self._cache.commit(reader.table, tokens, min(read, len(tokens) - 1))
        reader.guesses = []

    def _prepare(self, sequence: Sequence, depth: int) -> _Reader | None:
        if sequence.id not in self._readers:
            self._readers[sequence.id] = _Reader(
                sequence, SequenceBlocks(repr(sequence.cache_salt).encode())
            )
        reader, info = self._readers[sequence.id], self._runner.info
        self._cache.match_prefix(reader.table, sequence.token_ids)
        length = len(sequence.token_ids) + depth
        can_guess = (
            reader.num_uncomputed_tokens <= _READ_PER_TOKEN_TO_COME * room_for_guesses(sequence)
            and length <= info.context_length
            and max(sequence.token_ids[reader.table.computed :]) < info.vocab_size
            and self._cache.allocate(reader.table, length)
        )
        return reader if can_guess else None

    def _catch_up(self, readers: list[_Reader]) -> None:
        spans, budget = [], _READ_TOKENS
        for reader in readers:
            start, count = reader.table.computed, min(reader.num_uncomputed_tokens - 1, budget)
            budget -= count
            if count:
                tokens = reader.sequence.token_ids[start : start + count]
                spans.append(
                    ScheduledTokens(reader.sequence.id, tokens, start, [reader.table.blocks], 0)
                )
        self._runner.forward(spans)
        for reader, span in zip(readers, spans, strict=False):
            self._cache.commit(
                reader.table, reader.sequence.token_ids, span.start + len(span.token_ids)
            )

    def _draft(self, readers: list[_Reader], depth: int) -> None:
        guessing = readers
        for nth in range(depth):
            guessing = [
                each
                for each in guessing
                if len(each.guesses) == nth < room_for_guesses(each.sequence)
            ]
            if not guessing:
                break
            logits = self._runner.forward([_next_span(each) for each in guessing])
            sequences = [each.sequence for each in guessing]
            draws = [
                SamplingMetadata(each.sampling, each.seed, len(each.token_ids) + nth)
                for each in sequences
            ]
            tokens = sample_unprocessed(logits, draws, self._vocab_size)
            for reader, token in zip(guessing, tokens, strict=True):
                if token != NO_TOKEN:
                    reader.guesses.append(token)
        for reader in readers:
            reader.guessed_at = len(reader.sequence.token_ids)
            if reader.guesses:
                self._cache.commit(reader.table, reader.sequence.token_ids, reader.guessed_at)


def _next_span(reader: _Reader) -> ScheduledTokens:
    sequence, table = reader.sequence, reader.table
    if reader.guesses:
        start = len(sequence.token_ids) + len(reader.guesses) - 1
        return ScheduledTokens(sequence.id, reader.guesses[-1:], start, [table.blocks], 1)
    return ScheduledTokens(
        sequence.id, sequence.token_ids[table.computed :], table.computed, [table.blocks], 1
    )
