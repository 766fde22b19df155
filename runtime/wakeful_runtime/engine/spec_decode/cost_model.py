"""Measures what speculative decoding costs, so that it pauses while it does not pay.

What it costs to verify a draft token depends on the processor, the weights and the batch: next to
nothing for one sequence that waits on memory, and a whole token's time for many. So steps with
draft tokens are timed against baseline steps without. A running balance of the time saved and lost
also bounds what a wrong estimate can cost.
"""

from dataclasses import dataclass

from wakeful_runtime.engine.spec_decode.proposer import DraftBudget

_PAUSED = DraftBudget(token_cost=1.0, may_prefill=False)
_INITIAL_COST = 0.15
_LEARNING_RATE = 0.15
# The cost decays while nothing is proposed, or one slow moment would end speculation for good.
_DECAY_RATE = 0.002
_MAX_STEPS_WITHOUT_BASELINE = 32
# Balances are in baseline steps.
_ALLOWANCE_PER_STEP = 0.015
_INITIAL_BALANCE = 6.0
_MAX_BALANCE = 100.0


@dataclass(slots=True)
class _Estimate:
    """For one batch size."""

    baseline_s: float
    token_cost: float
    samples: int = 0
    steps_without_baseline: int = 0


class SpeculationCostModel:
    def __init__(self) -> None:
        self._estimates: dict[int, _Estimate] = {}
        self._balance = _INITIAL_BALANCE
        # A draft model's prefill is a sunk cost, so it is no reason to stop proposing.
        self._balance_without_prefill = _INITIAL_BALANCE

    def budget(self, batch_size: int) -> DraftBudget:
        estimate = self._estimates.get(batch_size)
        if (
            estimate is None
            or estimate.steps_without_baseline >= _MAX_STEPS_WITHOUT_BASELINE
            or self._balance_without_prefill < 0
        ):
            return _PAUSED
        return DraftBudget(estimate.token_cost, may_prefill=self._balance >= 0)

    def record(
        self, batch_size: int, *, proposed: int, accepted: int, propose_s: float, verify_s: float
    ) -> None:
        """Takes the figures of a step in which every sequence was decoding."""
        initial_cost = batch_size * _INITIAL_COST / (1 + (batch_size - 1) * _INITIAL_COST)
        estimate = self._estimates.setdefault(batch_size, _Estimate(verify_s, initial_cost))
        baseline_s, token_cost = estimate.baseline_s, estimate.token_cost
        if proposed:
            overhead = (propose_s + verify_s) / baseline_s - 1
            observed = min(max(overhead * batch_size / proposed, 0), 2 * token_cost + 0.5)
            estimate.samples += 1
            rate = max(_LEARNING_RATE, 1 / (estimate.samples + 1))
            estimate.token_cost += rate * (observed - token_cost)
            estimate.steps_without_baseline += 1
        else:
            overhead = propose_s / baseline_s
            # Noise only ever slows a step, so a faster one is believed sooner.
            rate = 0.5 if verify_s < baseline_s else _LEARNING_RATE
            estimate.baseline_s += rate * (min(verify_s, 2 * baseline_s) - baseline_s)
            estimate.token_cost -= _DECAY_RATE * max(token_cost - initial_cost, 0)
            estimate.steps_without_baseline = 0
        gain = accepted / batch_size - overhead
        self._balance = _credit(self._balance, gain)
        self._balance_without_prefill = _credit(
            self._balance_without_prefill, gain if proposed else 0
        )


def _credit(balance: float, gain: float) -> float:
    return min(balance + _ALLOWANCE_PER_STEP + gain, _MAX_BALANCE)
