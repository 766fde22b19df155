"""Decides whether, and after how long, a call to a source is made again."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.model_store.source import ThrottledError

logger = logging.getLogger(__name__)

_UNREACHABLE = (
    FailureReason.HUB_UNREACHABLE,
    FailureReason.REGISTRY_UNREACHABLE,
    FailureReason.STORAGE_UNREACHABLE,
)
# A source that has never answered is probably misconfigured, which is best reported at once.
_DELAYS_S: tuple[float, ...] = (0.5, 1.0)
_PATIENT_DELAYS_S: tuple[float, ...] = (0.1, 1, 2, 4, 8, 15, 30)
_MAX_THROTTLED_S = 900
"""Three of the Hub's windows."""

T = TypeVar("T")


def is_unreachable(error: FatalError) -> bool:
    return error.failure.reason in _UNREACHABLE


class Backoff:
    """Counts failures in a row. A caller that has made progress starts a new one."""

    def __init__(self, *, is_patient: bool = False) -> None:
        self._is_patient = is_patient
        self._failures, self._throttled_s = 0, 0.0

    def delay_after(self, error: FatalError) -> float:
        """Raises the error if it is not worth another try."""
        if not is_unreachable(error):
            raise error
        is_throttled = isinstance(error, ThrottledError)
        if isinstance(error, ThrottledError) and error.wait_s:
            self._throttled_s += (delay_s := error.wait_s)
            if self._throttled_s > _MAX_THROTTLED_S:
                raise error
        else:
            delays_s = _PATIENT_DELAYS_S if self._is_patient or is_throttled else _DELAYS_S
            if self._failures >= len(delays_s):
                raise error
            delay_s, self._failures = delays_s[self._failures], self._failures + 1
        if self._is_patient or is_throttled:
            logger.warning("Trying again in %g s: %s", delay_s, error.failure.message)
        return delay_s


def with_retries(call: Callable[[], T]) -> T:
    """Retries while the source is unreachable, since a new pod's network is not always up yet."""
    backoff = Backoff()
    while True:
        try:
            return call()
        except FatalError as error:
            time.sleep(backoff.delay_after(error))
