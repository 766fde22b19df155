"""Divides an endpoint's replicas among its revisions, so that a rollout costs it no capacity."""

from collections.abc import Container, Mapping

from wakeful_operator.rollout.revisions import Revisions


def replica_counts(
    revisions: Revisions, desired: int, stopped: Container[str | None], limits: Mapping[str, int]
) -> dict[str, int]:
    """Returns the count of each revision that is still needed.

    The serving revision and the candidate get no replicas if they are in `stopped`.
    `limits` caps the old revisions with which preemption makes room for a newer revision.
    """
    counts = _retiring_counts(revisions, desired, limits)
    candidate, is_starting = revisions.candidate, False
    if revisions.latest and candidate:
        # A spec that is changed back may name a retiring revision, which keeps what it has.
        count = len(candidate.ready) if revisions.latest.id in counts else 1
        counts[revisions.latest.id] = 0 if revisions.latest.id in stopped else count
        is_starting = candidate.num_scheduled < counts[revisions.latest.id]
    if serving_id := revisions.serving_id:
        # Once the candidate has a node, the old revision may ask for its replicas again. They stay
        # pending, and get the GPUs back if the candidate fails.
        limit = limits.get(serving_id, desired) if is_starting else desired
        counts[serving_id] = 0 if serving_id in stopped else min(desired, limit)
    return counts


def _retiring_counts(
    revisions: Revisions, desired: int, limits: Mapping[str, int]
) -> dict[str, int]:
    """Old replicas stay for as many as the serving revision is short of, the newest first."""
    missing, counts = desired - len(revisions.serving.ready) if revisions.serving else 0, {}
    for revision, health in revisions.retiring.items():
        # The workload's size has already fallen when its pods have yet to show it.
        size = revisions.workloads[revision].size + len(health.claimed)
        if (count := min(len(health.ready), size, limits.get(revision, size), missing)) > 0:
            counts[revision] = count
            missing -= count
    return counts
