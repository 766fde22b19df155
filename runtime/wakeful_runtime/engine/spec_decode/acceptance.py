"""Learns how often a model's draft tokens are accepted, and so how many are worth drafting."""

from collections.abc import Sequence

from wakeful_runtime.engine.spec_decode.proposer import DraftBudget

_INITIAL_RATE = 0.8
_LEARNING_RATE = 0.05
# Nothing is learned during a pause, so the estimate drifts back until drafting is tried again.
_RECOVERY_RATE = 0.002


class AcceptanceRate:
    def __init__(self, max_draft_tokens: int) -> None:
        self._max_draft_tokens = max_draft_tokens
        self._rate = _INITIAL_RATE
        """The chance that a draft token is accepted, if those before it were."""
        self._samples = 0

    def depth(self, budget: DraftBudget) -> int:
        """Returns how many tokens to draft in this step."""
        depths = range(1, min(self._max_draft_tokens, budget.max_tokens) + 1)
        if not (depth := sum(self._rate**nth > budget.token_cost for nth in depths)):
            self._rate += _RECOVERY_RATE * (_INITIAL_RATE - self._rate)
        return depth

    def observe(self, draft: Sequence[int], sampled: Sequence[int]) -> int:
        """Returns how many of the draft's tokens were accepted."""
        accepted = 0
        for proposed, token in zip(draft, sampled, strict=False):
            self._samples += 1
            learning_rate = max(_LEARNING_RATE, 1 / (self._samples + 3))
            self._rate += learning_rate * ((proposed == token) - self._rate)
            if proposed != token:
                break
            accepted += 1
        return accepted
