"""A front with its members, and what their statuses mean in Databricks' terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.status import EndpointStatus, Phase
from wakeful_gateway.databricks.record import Served, ServingRecord

_CREATION_MS = 60_000
"""A member that is still missing after this long is being refused."""
_WITHOUT_END = ("Unschedulable", "WaitingForGPU")


class Deployment(StrEnum):
    CREATING = "DEPLOYMENT_CREATING"
    READY = "DEPLOYMENT_READY"
    RECOVERING = "DEPLOYMENT_RECOVERING"
    FAILED = "DEPLOYMENT_FAILED"
    ABORTED = "DEPLOYMENT_ABORTED"


class Update(StrEnum):
    IN_PROGRESS = "IN_PROGRESS"
    NOT_UPDATING = "NOT_UPDATING"
    FAILED = "UPDATE_FAILED"


class State(NamedTuple):
    deployment: Deployment
    message: str = ""
    is_stuck: bool = False
    """It waits for a node that may never come."""


def is_observed(manifest: Manifest) -> bool:
    observed = (manifest.get("status") or {}).get("observedGeneration")
    return bool(observed == manifest["metadata"]["generation"])


def state_of(manifest: Manifest) -> State:
    status = EndpointStatus.read(manifest.get("status") or {})
    ready = status.condition("Ready")
    if ready is None or not is_observed(manifest):
        return State(Deployment.CREATING, "The operator has not seen it yet.")
    if ready.status == "True":
        return State(Deployment.READY, "Scaled to zero" if status.phase is Phase.SLEEPING else "")
    deployments = {
        Phase.STARTING: Deployment.CREATING,
        Phase.FAILED: Deployment.FAILED,
        Phase.SLEEPING: Deployment.ABORTED,
    }
    deployment = deployments.get(status.phase or Phase.STARTING, Deployment.RECOVERING)
    return State(deployment, f"{ready.reason}: {ready.message}", ready.reason in _WITHOUT_END)


@dataclass(frozen=True)
class Family:
    front: Manifest
    record: ServingRecord
    members: dict[str, Manifest]

    @classmethod
    def among(cls, name: str, labelled: Iterable[Manifest]) -> Self | None:
        """Takes the endpoints that bear this front's label."""
        members = {each["metadata"]["name"]: each for each in labelled}
        front = members.pop(name, None)
        if front is None or "deletionTimestamp" in front["metadata"]:
            return None
        record = ServingRecord.on(front)
        return cls(front, record, members) if record else None

    def state(self, served: Served, now_ms: int) -> State:
        if member := self.members.get(served.member):
            return state_of(member)
        if now_ms - self.record.updated_ms < _CREATION_MS:
            return State(Deployment.CREATING, "Its InferenceEndpoint is being created.")
        why = f"The InferenceEndpoint {served.member} cannot be created: see the gateway's log."
        return State(Deployment.FAILED, why)

    def pending_states(self, now_ms: int) -> list[State]:
        pending = self.record.pending
        return [self.state(each, now_ms) for each in (pending.served if pending else ())]

    def update(self, now_ms: int) -> Update:
        states = {state.deployment for state in self.pending_states(now_ms)}
        if states & {Deployment.FAILED, Deployment.ABORTED}:
            return Update.FAILED
        # The gateways follow the same watch as the operator: what it has seen, they are seeing.
        return Update.IN_PROGRESS if states or not is_observed(self.front) else Update.NOT_UPDATING

    def is_ready(self, now_ms: int) -> bool:
        served = self.record.config.served if self.record.config else []
        states = [self.state(each, now_ms) for each in served if each.percentage]
        is_paused = self.front["spec"].get("replicas") == 0
        return not is_paused and any(it.deployment is Deployment.READY for it in states)

    def missing(self) -> list[Served]:
        absent = (each for each in self.record.served if each.member not in self.members)
        return list({each.member: each for each in absent}.values())

    def surplus(self) -> list[Manifest]:
        """None until the routes that no longer name them have been seen."""
        wanted = {each.member for each in self.record.served}
        uid = self.front["metadata"]["uid"]
        return [
            member
            for name, member in self.members.items()
            if name not in wanted and is_observed(self.front)
            if any(owner["uid"] == uid for owner in member["metadata"].get("ownerReferences", ()))
        ]
