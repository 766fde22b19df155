"""A router with its members, and what their statuses mean in Databricks' terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.status import EndpointStatus, Phase
from wakeful_gateway.databricks.record import ServedEntity, ServingRecord

_CREATION_TIMEOUT_MS = 60_000
"""If a member is still missing after this long, the cluster is rejecting it."""
_UNSCHEDULABLE_REASONS = ("Unschedulable", "WaitingForGPU")


class DeploymentState(StrEnum):
    CREATING = "DEPLOYMENT_CREATING"
    READY = "DEPLOYMENT_READY"
    RECOVERING = "DEPLOYMENT_RECOVERING"
    FAILED = "DEPLOYMENT_FAILED"
    ABORTED = "DEPLOYMENT_ABORTED"


class UpdateState(StrEnum):
    IN_PROGRESS = "IN_PROGRESS"
    NOT_UPDATING = "NOT_UPDATING"
    FAILED = "UPDATE_FAILED"


class EntityState(NamedTuple):
    deployment: DeploymentState
    message: str = ""
    is_unschedulable: bool = False
    """It waits for a node that may never come."""


def is_observed(manifest: Manifest) -> bool:
    observed = (manifest.get("status") or {}).get("observedGeneration")
    return bool(observed == manifest["metadata"]["generation"])


def state_of(manifest: Manifest) -> EntityState:
    status = EndpointStatus.read(manifest.get("status") or {})
    ready = status.condition("Ready")
    if ready is None or not is_observed(manifest):
        return EntityState(DeploymentState.CREATING, "The operator has not seen it yet.")
    if ready.status == "True":
        return EntityState(
            DeploymentState.READY, "Scaled to zero" if status.phase is Phase.SLEEPING else ""
        )
    deployments = {
        Phase.STARTING: DeploymentState.CREATING,
        Phase.FAILED: DeploymentState.FAILED,
        Phase.SLEEPING: DeploymentState.ABORTED,
    }
    deployment = deployments.get(status.phase or Phase.STARTING, DeploymentState.RECOVERING)
    message = f"{ready.reason}: {ready.message}"
    return EntityState(deployment, message, ready.reason in _UNSCHEDULABLE_REASONS)


@dataclass(frozen=True)
class ServingEndpoint:
    router: Manifest
    record: ServingRecord
    members: dict[str, Manifest]

    @classmethod
    def from_manifests(cls, name: str, manifests: Iterable[Manifest]) -> Self | None:
        """Takes the InferenceEndpoints that have this router's label."""
        members = {each["metadata"]["name"]: each for each in manifests}
        router = members.pop(name, None)
        if router is None or "deletionTimestamp" in router["metadata"]:
            return None
        record = ServingRecord.from_router(router)
        return cls(router, record, members) if record else None

    def state(self, served: ServedEntity, now_ms: int) -> EntityState:
        if member := self.members.get(served.member):
            return state_of(member)
        if now_ms - self.record.updated_ms < _CREATION_TIMEOUT_MS:
            return EntityState(DeploymentState.CREATING, "Its InferenceEndpoint is being created.")
        why = f"The InferenceEndpoint {served.member} cannot be created: see the gateway's log."
        return EntityState(DeploymentState.FAILED, why)

    def pending_states(self, now_ms: int) -> list[EntityState]:
        pending = self.record.pending
        return [self.state(each, now_ms) for each in (pending.served if pending else ())]

    def update_state(self, now_ms: int) -> UpdateState:
        states = {state.deployment for state in self.pending_states(now_ms)}
        if states & {DeploymentState.FAILED, DeploymentState.ABORTED}:
            return UpdateState.FAILED
        # The gateways follow the same watch as the operator: what it has seen, they are seeing.
        is_settled = not states and is_observed(self.router)
        return UpdateState.NOT_UPDATING if is_settled else UpdateState.IN_PROGRESS

    def is_ready(self, now_ms: int) -> bool:
        served = self.record.config.served if self.record.config else []
        states = [self.state(each, now_ms) for each in served if each.percentage]
        is_paused = self.router["spec"].get("replicas") == 0
        return not is_paused and any(it.deployment is DeploymentState.READY for it in states)

    def missing_members(self) -> list[ServedEntity]:
        absent = (each for each in self.record.served if each.member not in self.members)
        return list({each.member: each for each in absent}.values())

    def surplus_members(self) -> list[Manifest]:
        """Members that no config names. There are none until the new routes have been observed."""
        wanted = {each.member for each in self.record.served}
        uid = self.router["metadata"]["uid"]
        return [
            member
            for name, member in self.members.items()
            if name not in wanted and is_observed(self.router)
            if any(owner["uid"] == uid for owner in member["metadata"].get("ownerReferences", ()))
        ]
