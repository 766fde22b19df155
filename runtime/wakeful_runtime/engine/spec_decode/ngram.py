"""Guesses that the text goes on as it did the last time it read the same.

The longer the match, the likelier the guess. How likely is learned for each sequence, from every
token and whether or not a guess was sent, since looking one up costs nothing.
"""

import sys

from wakeful_runtime.engine.sequence import Sequence
from wakeful_runtime.engine.spec_decode.proposer import DraftBudget, room_for_guesses

_SEARCHED_LENGTHS = (8, 5, 3, 2, 1)
_FIRST_CHANCES = (0.0, 0.1, 0.25, 0.4, 0.5, 0.6, 0.7, 0.75, 0.85)
"""That the next token matches too, by the length of the match so far."""
_LONGEST = len(_FIRST_CHANCES) - 1
_LEARNING_RATE = 0.1


class NgramProposer:
    def __init__(self, max_draft_tokens: int) -> None:
        self._most_guesses = max_draft_tokens
        self._echoes: dict[int, _Echo] = {}

    def propose(self, sequences: list[Sequence], terms: DraftBudget) -> list[list[int]]:
        guesses = []
        for sequence in sequences:
            if sequence.id not in self._echoes:
                self._echoes[sequence.id] = _Echo(sequence.token_ids)
            most = min(self._most_guesses, room_for_guesses(sequence))
            guesses.append(self._echoes[sequence.id].guess(most, terms.price))
        return guesses

    def release(self, sequence_id: int) -> None:
        self._echoes.pop(sequence_id, None)


class _Echo:
    """Follows the earlier passage that a sequence is repeating."""

    def __init__(self, tokens: list[int]) -> None:
        self._tokens = tokens
        self._text = ""  # A character for each token, so that `rfind` does the searching.
        self._source = 0  # Where the earlier passage goes on.
        self._matched = 0
        self._chances = list(_FIRST_CHANCES)

    def guess(self, most: int, price: float) -> list[int]:
        self._catch_up()
        guesses: list[int] = []
        chance, period = 1.0, len(self._tokens) - self._source
        while self._matched and len(guesses) < most:
            chance *= self._chances[min(self._matched + len(guesses), _LONGEST)]
            if chance <= price:
                break
            guesses.append(self._tokens[self._source + len(guesses) % period])
        return guesses

    def _catch_up(self) -> None:
        fresh = self._tokens[len(self._text) :]
        self._text += "".join(chr(token % sys.maxunicode) for token in fresh)
        for token in fresh:
            if not self._matched:
                break
            is_right = token == self._tokens[self._source]
            self._chances[self._matched] += _LEARNING_RATE * (
                is_right - self._chances[self._matched]
            )
            self._source += 1
            self._matched = min(self._matched + 1, _LONGEST) if is_right else 0
        for length in _SEARCHED_LENGTHS:
            if length <= self._matched:
                break
            if (start := self._text.rfind(self._text[-length:], 0, -1)) >= 0:
                self._source, self._matched = start + length, length
