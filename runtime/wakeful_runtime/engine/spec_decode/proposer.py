"""What the engine asks of a source of draft tokens."""

import sys
from collections.abc import Callable
from typing import NamedTuple, Protocol

from wakeful_runtime.engine.sample.device_logits import Logits, sample_unprocessed
from wakeful_runtime.engine.sample.sampler import SamplingMetadata
from wakeful_runtime.engine.sequence import Sequence


class DraftBudget(NamedTuple):
    token_cost: float
    """What a draft token costs, in output tokens. It pays if its acceptance rate is higher."""
    may_prefill: bool
    """Whether there is time for a draft model to catch up, which yields no draft in this step."""
    max_tokens: int = sys.maxsize
    """The longest draft that the target model has room to verify. A longer one is cut."""
    allocate: Callable[[Sequence, int], bool] = lambda sequence, count: True
    """Makes room for draft tokens in a sequence's own blocks, for a proposer that writes there."""


class Proposer(Protocol):
    def propose(self, sequences: list[Sequence], budget: DraftBudget) -> list[list[int]]:
        """Returns each sequence's draft tokens, as far as they are likely to be worth their cost.

        A proposer learns from the sequences' tokens which of its last drafts were accepted.
        """

    def release(self, sequence_id: int) -> None: ...


def max_useful_drafts(sequence: Sequence) -> int:
    """A step yields one token more than it accepts, and none may pass the sequence's limit."""
    return sequence.max_length - len(sequence.token_ids) - 1


def sample_drafts(
    logits: Logits, sequences: list[Sequence], nth: int, vocab_size: int
) -> list[int]:
    """Samples each sequence's n-th draft token, with the noise that the target will have there."""
    metadata = [SamplingMetadata(x.sampling, x.seed, len(x.token_ids) + nth) for x in sequences]
    return sample_unprocessed(logits, metadata, vocab_size)
