"""What an endpoint is told of the contest for GPUs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Share:
    yielding: frozenset[str] = frozenset()
    """UIDs of the pods that it is asked to give up."""
    keep: int | None = None
    """The replicas that this leaves it."""
    stands_back: bool = False
    """It is to have no pending pod, which could take the GPUs that are being freed for another."""
    note: str = ""
    """For whom it gives way, or how its own wait stands. The status and Events quote it."""
