"""Exponential back-off between retries."""

import random

# More doublings than this exceed any cap, and enough of them would overflow a float.
_MAX_DOUBLINGS = 64


def backoff_delay(attempt: int, *, initial_s: float, max_s: float, jitter: float = 0) -> float:
    """The seconds to wait: `initial_s` for attempt 0, doubling with each attempt up to `max_s`.

    Up to the fraction `jitter` is taken off at random, so that clients do not retry in step.
    """
    delay_s = min(initial_s * 2.0 ** min(attempt, _MAX_DOUBLINGS), max_s)
    return delay_s * (1 - jitter * random.random())
