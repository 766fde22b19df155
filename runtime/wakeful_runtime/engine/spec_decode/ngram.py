"""Prompt lookup: proposes the tokens that followed the last time the sequence had the same n-gram.

The longer the match, the likelier the draft. The acceptance rates are learned for each sequence
from every token, whether or not a draft was proposed for it, since a lookup costs nothing.
"""

import sys

from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.engine.spec_decode.proposer import DraftBudget, max_useful_drafts

_NGRAM_SIZES = (8, 5, 3, 2, 1)
_INITIAL_ACCEPTANCE_RATES = (0.0, 0.1, 0.25, 0.4, 0.5, 0.6, 0.7, 0.75, 0.85)
"""The chance that the next token matches too, by the length of the match so far."""
_MAX_MATCH = len(_INITIAL_ACCEPTANCE_RATES) - 1
_LEARNING_RATE = 0.1


class NgramProposer:
    def __init__(self, max_draft_tokens: int) -> None:
        self._max_draft_tokens = max_draft_tokens
        self._matchers: dict[int, _NgramMatcher] = {}

    def propose(self, sequences: list[Sequence], budget: DraftBudget) -> list[list[int]]:
        drafts = []
        for sequence in sequences:
            if sequence.id not in self._matchers:
                self._matchers[sequence.id] = _NgramMatcher(sequence.token_ids)
            limit = min(self._max_draft_tokens, max_useful_drafts(sequence))
            drafts.append(self._matchers[sequence.id].propose(limit, budget.token_cost))
        return drafts

    def release(self, sequence_id: int) -> None:
        self._matchers.pop(sequence_id, None)


class _NgramMatcher:
    """Follows the earlier passage that a sequence is repeating."""

    def __init__(self, token_ids: list[int]) -> None:
        self._token_ids = token_ids
        self._text = ""  # A character for each token, so that `rfind` does the searching.
        self._match_end = 0  # Where the earlier passage goes on.
        self._match_length = 0
        self._rates = list(_INITIAL_ACCEPTANCE_RATES)

    def propose(self, limit: int, token_cost: float) -> list[int]:
        self._update_match()
        draft: list[int] = []
        chance, period = 1.0, len(self._token_ids) - self._match_end
        while self._match_length and len(draft) < limit:
            chance *= self._rates[min(self._match_length + len(draft), _MAX_MATCH)]
            if chance <= token_cost:
                break
            draft.append(self._token_ids[self._match_end + len(draft) % period])
        return draft

    def _update_match(self) -> None:
        new_tokens = self._token_ids[len(self._text) :]
        self._text += "".join(chr(token % sys.maxunicode) for token in new_tokens)
        for token in new_tokens:
            if not (length := self._match_length):
                break
            matches = token == self._token_ids[self._match_end]
            self._rates[length] += _LEARNING_RATE * (matches - self._rates[length])
            self._match_end += 1
            self._match_length = min(length + 1, _MAX_MATCH) if matches else 0
        for size in _NGRAM_SIZES:
            if size <= self._match_length:
                break
            if (start := self._text.rfind(self._text[-size:], 0, -1)) >= 0:
                self._match_end, self._match_length = start + size, size
