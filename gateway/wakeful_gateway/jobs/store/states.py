"""Where a job stands."""

from enum import StrEnum


class State(StrEnum):
    IN_QUEUE = "IN_QUEUE"
    CLAIMED = "CLAIMED"
    """A gateway holds it, and no replica has begun it."""
    IN_PROGRESS = "IN_PROGRESS"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    TIMED_OUT = "TIMED_OUT"

    @property
    def is_final(self) -> bool:
        return self not in UNFINISHED

    @property
    def shown(self) -> "State":
        return State.IN_QUEUE if self is State.CLAIMED else self


WAITING = (State.IN_QUEUE, State.CLAIMED)
HELD = (State.CLAIMED, State.IN_PROGRESS)
UNFINISHED = (State.IN_QUEUE, *HELD)
