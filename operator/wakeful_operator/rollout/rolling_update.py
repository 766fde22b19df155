"""After a promotion, the old replicas answer until new ones are ready to take their places.

Where the new pods lack the room that the old ones hold, one old replica at a time goes first.
"""

from dataclasses import dataclass

from wakeful_operator.controller.observed import Observed
from wakeful_operator.handover import SCHEDULER_PATIENCE_S
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.standby.claims import claimed_in
from wakeful_operator.workload.health import WaitReason


@dataclass(frozen=True)
class Vacancy:
    """The room that an old replica was last made to leave."""

    placed: int
    """New pods that had a node then. One more, and the room has been taken."""
    since: float


def retire(
    revisions: Revisions, wanted: int, vacancy: Vacancy | None, observed: Observed
) -> tuple[dict[str, int], Vacancy | None]:
    """The replicas that each retiring revision keeps. One that keeps none is left out."""
    new, retiring, now = revisions.serving, revisions.retiring, observed.now
    if new is None or not retiring:
        return {}, None
    # The Deployment's count has fallen already when its pods have yet to show it.
    held = {
        revision: min(
            len(old.ready),
            revisions.deployments[revision]["spec"]["replicas"] + len(claimed_in(old)),
        )
        for revision, old in retiring.items()
    }
    allowance = min(wanted - len(new.ready), sum(held.values()))

    is_cramped = (new.wait.is_blocked or new.is_over_quota) and new.placed == len(new.ready)
    if new.wait.reason is WaitReason.WAITING_FOR_GPU and observed.standbys_may_yield:
        is_cramped = False
    if any(old.is_draining(now) for old in retiring.values()):
        vacancy = Vacancy(new.placed, now)
    elif is_cramped and (
        vacancy is None
        or new.placed > vacancy.placed
        or now - vacancy.since >= SCHEDULER_PATIENCE_S
    ):
        allowance, vacancy = min(allowance, sum(held.values()) - 1), Vacancy(new.placed, now)

    counts = {}
    for revision, count in held.items():
        if (kept := min(count, allowance)) > 0:
            counts[revision] = kept
            allowance -= kept
    return counts, vacancy
