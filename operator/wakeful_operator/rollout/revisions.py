"""Which revisions an endpoint has, and how each is doing.

Requests go to the *serving* revision, the last that proved itself by bringing a replica up. While
the spec describes another, that *candidate* runs one replica beside it. Once that is promoted,
the one before is *retiring* for as long as its replicas are needed.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Self

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.status import FailureReason
from wakeful_operator.controller.observed import Observed, Replica
from wakeful_operator.resources.revision import Revision, deployment_name, revision_of
from wakeful_operator.workload.health import Health, Wait, WaitReason

_STANDBYS_GIVE_WAY = Wait(WaitReason.STARTING, "The quota is full, and standbys are making room.")


@dataclass(frozen=True)
class Revisions:
    deployments: dict[str, Manifest]
    """By revision."""
    latest: Revision | None
    """None while the spec is invalid or only routes, and while an upgrade is not due here."""
    latest_id: str | None
    serving_id: str | None
    serving: Health | None
    """None until a revision has proved itself."""
    candidate: Health | None
    """The latest revision, while it has not proved itself."""
    retiring: dict[str, Health]
    """Newest first."""

    @classmethod
    def of(
        cls,
        endpoint: InferenceEndpoint,
        latest: Revision | None,
        observed: Observed,
        gpu_resource: str,
    ) -> Self:
        deployments = {
            revision_of(each): each for each in observed.deployments if _is_ours(each, endpoint)
        }

        def health_of(revision_id: str | None) -> Health:
            replicas = [each for each in observed.replicas if each.pod.revision == revision_id]
            deployment = deployments.get(revision_id or "")
            health = Health.of(deployment, replicas, gpu_resource, observed.now)
            is_refused = health.failure and health.failure.reason is FailureReason.POD_REJECTED
            if is_refused and health.is_over_quota and observed.standbys_hold_quota:
                return replace(health, failure=None, wait=_STANDBYS_GIVE_WAY)
            return health

        if not endpoint.spec.has_replicas:
            return cls(deployments, None, None, None, None, None, {})
        status, latest_id = endpoint.status, latest.id if latest else None
        serving_id, candidate = status.serving_revision, None
        if latest_id is None or latest_id != serving_id:
            candidate = health_of(latest_id)
            if serving_id not in deployments:  # if it had one, only that knew how to build it
                return cls(deployments, latest, latest_id, None, None, candidate, {})
        retiring = {r: health_of(r) for r in status.retiring_revisions or () if r in deployments}
        serving = health_of(serving_id)
        return cls(deployments, latest, latest_id, serving_id, serving, candidate, retiring)

    @property
    def healths(self) -> dict[str, Health]:
        current = (self.latest_id, self.candidate), (self.serving_id, self.serving)
        return {name: health for name, health in current if name and health} | self.retiring

    @property
    def answering(self) -> list[Replica]:
        """The replicas that get requests."""
        healths = (self.serving, *self.retiring.values())
        return [replica for health in healths if health for replica in health.ready]

    def deferred(self) -> Self:
        """As if the latest revision were not there yet."""
        return replace(self, latest=None, candidate=None)

    def keeping(self, revisions: Container[str]) -> Self:
        return replace(self, retiring={r: h for r, h in self.retiring.items() if r in revisions})

    def with_failure(self, failure: Failure | None) -> Self:
        """Lays a failure that no pod shows at the door of the latest revision."""
        if failure and self.candidate:
            return replace(self, candidate=replace(self.candidate, failure=failure))
        if failure and self.serving:
            return replace(self, serving=replace(self.serving, failure=failure))
        return self

    def promoted(self, wanted: int) -> Self:
        assert self.candidate
        retiring = {}
        if self.serving_id and self.serving and wanted > len(self.candidate.ready):
            retiring = {self.serving_id: self.serving} | self.retiring
            retiring.pop(self.latest_id or "", None)
        return replace(
            self,
            serving_id=self.latest_id,
            serving=self.candidate,
            candidate=None,
            retiring=retiring,
        )


def _is_ours(deployment: Manifest, endpoint: InferenceEndpoint) -> bool:
    """Anyone may put the endpoint's label on a Deployment, and it must not be deleted for that."""
    metadata = deployment["metadata"]
    has_our_name = metadata["name"] == deployment_name(endpoint, revision_of(deployment))
    return has_our_name and "deletionTimestamp" not in metadata
