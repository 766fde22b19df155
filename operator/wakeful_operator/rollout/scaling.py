"""From a replica count for each revision to the changes that bring an endpoint's children there."""

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import GROUP
from wakeful_operator.controller.observed import Observed, Replica
from wakeful_operator.kube.changes import Change, Delete, Patch, converge, scale, spare_the_busy
from wakeful_operator.kube.fields import format_timestamp
from wakeful_operator.resources.config_map import build_config_map
from wakeful_operator.resources.revision import build_deployment, preferred_nodes
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.settings import Installation
from wakeful_operator.standby.claims import claimed_in
from wakeful_operator.workload.health import Health

NUDGED_AT = f"{GROUP}/nudged-at"
_NUDGE_INTERVAL_S = 5
# A hung process ignores SIGTERM, and would hold its GPUs for the whole time allowed for draining.
_LOST_POD_GRACE_S = 1


def list_changes(
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    counts: dict[str, int],
    claiming: int,
    observed: Observed,
    installation: Installation,
) -> list[Change]:
    """A revision that `counts` leaves out is no longer needed.

    `claiming` standbys are about to become replicas of the serving revision.
    """
    changes: list[Change] = [
        Delete(each.manifest)
        for each in observed.replicas
        if each.pod.is_claimed and each.pod.revision not in counts and not each.pod.is_terminating
    ]
    deployed = {}
    for revision_id, count in counts.items():
        count -= claiming if revision_id == revisions.serving_id else 0
        deployment, health = revisions.deployments.get(revision_id), revisions.healths[revision_id]
        asked = deployment["spec"]["replicas"] if deployment else 0
        deployed[revision_id], surplus = _apportion(count, asked, health)
        changes += [Delete(each.manifest) for each in surplus]
    if endpoint.spec.has_replicas:
        changes += converge(build_config_map(endpoint, installation), observed.config_maps)
    latest = revisions.latest
    for revision_id, deployment in revisions.deployments.items():
        if revision_id not in counts:
            changes.append(Delete(deployment))
            continue
        count, health = deployed[revision_id], revisions.healths[revision_id]
        own = [each for each in health.live if not each.pod.is_claimed]
        changes += _clear_away(health, counts[revision_id]) + spare_the_busy(own, count)
        if health.is_over_quota and len(own) < count:
            changes += _nudge(deployment, observed.now)
        if latest is None or revision_id != latest.id:
            changes += scale(deployment, count)
    if latest:  # last, so that if the API refuses it the rest has been done
        nodes = preferred_nodes(endpoint, revisions.deployments.get(latest.id))
        desired = build_deployment(endpoint, latest, deployed[latest.id], nodes)
        changes += converge(desired, observed.deployments)
    return changes


def _apportion(count: int, asked: int, health: Health) -> tuple[int, list[Replica]]:
    """The Deployment's share of `count`, and the claimed standbys that are one too many.

    `asked` is its share so far. Pods of both kinds go in the order that a ReplicaSet follows.
    """

    def worth(replica: Replica) -> tuple[bool, bool, int, bool]:
        pod = replica.pod
        return pod.node is not None, replica.is_ready, replica.removal_cost, not pod.is_claimed

    claimed = claimed_in(health)
    own = sorted((each for each in health.live if not each.pod.is_claimed), key=worth, reverse=True)
    ranked = sorted([*claimed, *own[:asked]], key=worth, reverse=True)
    surplus = [each for each in ranked[count:] if each.pod.is_claimed]
    return count - len(claimed) + len(surplus), surplus


def _clear_away(health: Health, count: int) -> list[Change]:
    """Hung or spent pods, and evicted ones that no longer say how the next will fare."""
    return [
        *(
            Delete(each.manifest, _LOST_POD_GRACE_S)
            for each in health.live
            if each.is_lost or each.is_spent or each.is_unassignable
        ),
        *(
            Delete(each.manifest)
            for each in health.evicted
            if count == 0 or (health.ready and not each.has_served)
        ),
    ]


def _nudge(deployment: Manifest, now: float) -> list[Change]:
    """A ReplicaSet that a quota refused backs off for up to 17 minutes, unless it is changed.

    It gets its Deployment's annotations, so this has it ask again.
    """
    stamp = format_timestamp(now - now % _NUDGE_INTERVAL_S)
    if deployment["metadata"].get("annotations", {}).get(NUDGED_AT) == stamp:
        return []
    return [Patch(deployment, {"metadata": {"annotations": {NUDGED_AT: stamp}}})]
