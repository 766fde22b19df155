"""Which standbys an endpoint takes, and what those that it has taken must be told. Pure.

Only a revision that has proved itself claims. So the ordinary path is known to work when the pool
is empty, and a model that cannot load does not use the pool up.
"""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from wakeful_api.contract.replica import Assignment, RuntimeSettings, Stage
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import (
    CLAIMED_AT,
    CLAIMED_FROM,
    COMPONENT_LABEL,
    KIND,
    POOL_LABEL,
    REVISION_LABEL,
    SHAPE,
)
from wakeful_api.resource.replica import ReplicaPod
from wakeful_operator.controller.observed import Replica
from wakeful_operator.kube.changes import Patch
from wakeful_operator.resources.environment import SETTINGS_VARIABLE
from wakeful_operator.resources.metadata import owner_references
from wakeful_operator.resources.revision import revision_of
from wakeful_operator.resources.shape import shape_of
from wakeful_operator.resources.standby import SAFE_TO_EVICT
from wakeful_operator.rollout.revisions import Revisions
from wakeful_operator.standby.pod import StandbyPod
from wakeful_operator.standby.template import ResolvedPool
from wakeful_operator.workload.health import Health


@dataclass(frozen=True)
class AvailableStandbys:
    """What the pool that an endpoint names has for it."""

    blueprint: ResolvedPool | None = None
    """None if there is no such pool."""
    standbys: list[StandbyPod] = field(default_factory=list)
    """Those that can be claimed."""


NO_OFFER = AvailableStandbys()


@dataclass(frozen=True)
class PodAssignment:
    """An assignment that a pod is to get."""

    pod: ReplicaPod
    assignment: Assignment


@dataclass(frozen=True)
class StandbyClaim:
    patch: Patch
    order: PodAssignment


@dataclass(frozen=True)
class Claims:
    made: list[StandbyClaim] = field(default_factory=list)
    missed: int = 0
    """Replicas that the pool would have served, had it had a standby ready."""


def claimed_in(health: Health) -> list[Replica]:
    return [replica for replica in health.live if replica.pod.is_claimed]


def plan_claims(
    endpoint: InferenceEndpoint,
    revisions: Revisions,
    counts: dict[str, int],
    failing: Container[str | None],
    offer: AvailableStandbys,
    now: float,
) -> Claims:
    revision, health = revisions.serving_id or "", revisions.serving
    deployment = revisions.deployments.get(revision)
    if not (offer.blueprint and health and deployment) or revision in failing:
        return Claims()
    asked = deployment["spec"]["replicas"]
    wanted = counts.get(revision, 0) - len(claimed_in(health))
    lacking = wanted - _count_coming(asked, health)
    latest = revisions.latest
    shape = latest.shape if latest and latest.id == revision else shape_of(deployment)
    if lacking <= 0 or not shape:
        return Claims()
    if not (assignment := _build_assignment(endpoint, deployment)):
        return Claims()

    cached_on, model = endpoint.status.cached_on or (), endpoint.status.model
    fitting = [s for s in offer.standbys if s.shape and not shape.mismatch(s.shape, model)]
    fitting.sort(key=lambda each: (each.pod.node not in cached_on, each.created))
    made = [
        StandbyClaim(
            _hand_over(each, endpoint, deployment, now), PodAssignment(each.pod, assignment)
        )
        for each in fitting[:lacking]
    ]
    template = offer.blueprint.template
    would_fit = template and not shape.mismatch(template.shape, model)
    return Claims(made, max(wanted - asked - len(made), 0) if would_fit else 0)


def _count_coming(asked: int, health: Health) -> int:
    """The Deployment's pods that are on their way. A standby may stand in for one that is stuck."""
    own = [replica for replica in health.live if not replica.pod.is_claimed]
    if health.wait.is_blocked:
        return min(asked, sum(replica.pod.node is not None for replica in own))
    return min(asked, len(own)) if health.is_over_quota else asked


def _hand_over(
    standby: StandbyPod, endpoint: InferenceEndpoint, deployment: Manifest, now: float
) -> Patch:
    theirs = deployment["spec"]["template"]["metadata"]
    labels = {
        **theirs.get("labels", {}),
        REVISION_LABEL: revision_of(deployment),
        COMPONENT_LABEL: "claimed-replica",  # which no Deployment selects
        POOL_LABEL: None,
    }
    annotations = {
        SAFE_TO_EVICT: None,
        **theirs.get("annotations", {}),
        SHAPE: None,
        CLAIMED_FROM: standby.manifest["metadata"]["labels"][POOL_LABEL],
        CLAIMED_AT: f"{now:.3f}",
    }
    owner = owner_references(KIND, endpoint.metadata)
    metadata = {"labels": labels, "annotations": annotations, **owner}
    return Patch(standby.manifest, {"metadata": metadata}, is_guarded=True)


def list_orders(endpoint: InferenceEndpoint, revisions: Revisions) -> list[PodAssignment]:
    """For each claimed pod that may lack its settings. It does no harm to give them twice."""
    return [
        PodAssignment(replica.pod, assignment)
        for revision, health in revisions.healths.items()
        for replica in claimed_in(health)
        if _may_be_waiting(replica) and revision in revisions.deployments
        if (assignment := _build_assignment(endpoint, revisions.deployments[revision]))
    ]


def _may_be_waiting(replica: Replica) -> bool:
    has_loaded = replica.pod.is_ready or replica.restarts_when_ready == replica.pod.restarts
    if has_loaded or "running" not in replica.container.get("state", {}):
        return False
    return replica.state is None or replica.state.stage in (Stage.STANDBY, Stage.STARTING)


def _build_assignment(endpoint: InferenceEndpoint, deployment: Manifest) -> Assignment | None:
    """From the Deployment, as the spec may have moved on. None if someone has spoilt that."""
    variables = deployment["spec"]["template"]["spec"]["containers"][0].get("env", ())
    text = next((v.get("value", "") for v in variables if v["name"] == SETTINGS_VARIABLE), "")
    with suppress(ValidationError):
        return Assignment(
            endpoint=endpoint.metadata.uid or "",
            settings=RuntimeSettings.model_validate_json(text),
            pins=endpoint.status.pins or {},
        )
    return None
