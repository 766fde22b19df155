"""Measures what guessing costs, so that it stops when it does not pay.

What an extra row costs depends on the processor, the weights and the batch: next to nothing for
one stream that waits on memory, and a whole token's time for many. So it is timed, against steps
with no guesses. Costs are in tokens, which makes a guess worth checking if its chance of being
right is above its price. Beside that, accounts of gains and losses bound what mistakes cost.
"""

from dataclasses import dataclass

from wakeful_runtime.engine.spec_decode.proposer import DraftBudget

_STAND_DOWN = DraftBudget(price=1.0, may_prefill=False)
_FIRST_PRICE = 0.15
_LEARNING_RATE = 0.15
# An unused price sinks, or one slow moment would end guessing for good.
_FORGETTING_RATE = 0.002
_MOST_STEPS_UNTIMED = 32
# The accounts are kept in plain steps.
_ALLOWANCE = 0.015
_FIRST_CREDIT = 6.0
_MOST_CREDIT = 100.0


@dataclass(slots=True)
class _Costs:
    """For one number of streams."""

    plain_s: float
    price: float
    samples: int = 0
    steps_untimed: int = 0


class SpeculationCostModel:
    def __init__(self) -> None:
        self._costs: dict[int, _Costs] = {}
        # Time spent on preparing is gone either way, so it is no reason to stop guessing.
        self._from_guessing = _FIRST_CREDIT
        self._overall = _FIRST_CREDIT

    def budget(self, streams: int) -> DraftBudget:
        costs = self._costs.get(streams)
        if costs is None or costs.steps_untimed >= _MOST_STEPS_UNTIMED or self._from_guessing < 0:
            return _STAND_DOWN
        return DraftBudget(costs.price, may_prefill=self._overall >= 0)

    def record(
        self, streams: int, *, guessed: int, accepted: int, guessing_s: float, checking_s: float
    ) -> None:
        """Takes the figures of a step in which every sequence was decoding."""
        first_price = streams * _FIRST_PRICE / (1 + (streams - 1) * _FIRST_PRICE)
        costs = self._costs.setdefault(streams, _Costs(checking_s, first_price))
        if guessed:
            extra = (guessing_s + checking_s) / costs.plain_s - 1
            paid = min(max(extra * streams / guessed, 0), 2 * costs.price + 0.5)
            costs.samples += 1
            costs.price += max(_LEARNING_RATE, 1 / (costs.samples + 1)) * (paid - costs.price)
            costs.steps_untimed += 1
        else:
            extra = guessing_s / costs.plain_s
            # Noise only ever slows a step, so good news is believed sooner.
            rate = 0.5 if checking_s < costs.plain_s else _LEARNING_RATE
            costs.plain_s += rate * (min(checking_s, 2 * costs.plain_s) - costs.plain_s)
            costs.price -= _FORGETTING_RATE * max(costs.price - first_price, 0)
            costs.steps_untimed = 0
        gain = accepted / streams - extra
        self._overall = _credited(self._overall, gain)
        self._from_guessing = _credited(self._from_guessing, gain if guessed else 0)


def _credited(balance: float, gain: float) -> float:
    return min(balance + _ALLOWANCE + gain, _MOST_CREDIT)
