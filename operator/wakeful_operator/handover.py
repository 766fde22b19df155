"""Passing GPUs from the serving revision to a new one.

A new revision starts beside the old. When no GPU is spare that would wait for ever, so the old
one gives up a replica at a time until the new pod is placed. From then on the old one may ask
for its replicas again: they stay pending, and get the GPUs if the new pod is withdrawn.
"""

from dataclasses import dataclass, replace

from wakeful_operator.workload.health import Health, WaitReason

# The scheduler retries a pending pod within ten seconds of a GPU coming free.
SCHEDULER_PATIENCE_S = 30


@dataclass(frozen=True)
class Handover:
    revision: str = ""
    """The new revision. Another one starts afresh."""
    serving_limit: int | None = None
    """The most replicas that the old revision may have for now."""
    waiting_since: float = 0
    is_futile: bool = False
    """Giving up the old GPUs did not place the new pod, so it has to wait for a node."""

    def allow(self, wanted: int) -> int:
        """How many of the replicas that it wants the old revision may have."""
        return wanted if self.serving_limit is None else min(wanted, self.serving_limit)


def advance(handover: Handover, old: Health, new: Health, now: float) -> Handover:
    """Call only if both revisions use GPUs."""
    if new.placed:
        return replace(handover, serving_limit=None)

    if handover.is_futile and not old.placed and old.wait.reason is WaitReason.WAITING_FOR_GPU:
        # The old pod finds no GPU either: a neighbour took it, so the try showed nothing.
        return replace(handover, is_futile=False)

    has_yielded = handover.serving_limit is not None
    lacks_gpu = new.wait.reason is WaitReason.WAITING_FOR_GPU
    if not has_yielded and (handover.is_futile or not lacks_gpu):
        return handover
    if old.is_draining(now):
        return replace(handover, waiting_since=now)
    if has_yielded and now - handover.waiting_since < SCHEDULER_PATIENCE_S:
        return handover
    if lacks_gpu and old.placed:
        return replace(handover, serving_limit=old.placed - 1, waiting_since=now)
    return replace(handover, serving_limit=None, is_futile=has_yielded)
