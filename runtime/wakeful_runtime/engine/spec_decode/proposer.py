"""What the engine asks of a source of guesses."""

from typing import NamedTuple, Protocol

from wakeful_runtime.engine.sequence import Sequence


class DraftBudget(NamedTuple):
    price: float
    """What one guess costs, in tokens: it pays if its chance of being right is higher."""
    may_prefill: bool
    """Whether there is time for work that yields no guess in this step."""


class Proposer(Protocol):
    def propose(self, sequences: list[Sequence], terms: DraftBudget) -> list[list[int]]:
        """What may follow each sequence, as far as it is likely enough to be worth the price.

        A guesser learns how its last guesses fared from the sequences' tokens.
        """
        ...

    def release(self, sequence_id: int) -> None: ...


def room_for_guesses(sequence: Sequence) -> int:
    """A step yields one token more than it guessed right."""
    return sequence.max_length - len(sequence.token_ids) - 1
