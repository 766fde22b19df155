"""Changes to an endpoint's children, as data. What is already right yields none."""

from dataclasses import dataclass

from wakeful_api.resource.base import Manifest
from wakeful_operator.controller.observed import Replica
from wakeful_operator.drift import has_foreign_pod_fields, satisfies

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


@dataclass(frozen=True)
class Create:
    manifest: Manifest
    """With a `generateName`."""


@dataclass(frozen=True)
class Apply:
    manifest: Manifest


@dataclass(frozen=True)
class Overwrite:
    manifest: Manifest


@dataclass(frozen=True)
class Patch:
    manifest: Manifest
    fields: Manifest
    """A merge patch: None removes a field."""
    is_guarded: bool = False
    """Only if the object is still at the version of `manifest`."""


@dataclass(frozen=True)
class Delete:
    manifest: Manifest
    grace_s: int | None = None
    is_guarded: bool = False


Change = Create | Apply | Overwrite | Patch | Delete


def converge(desired: Manifest, candidates: list[Manifest]) -> list[Change]:
    """Of two candidates with one name, the later has replaced the earlier."""
    name = desired["metadata"]["name"]
    existing = next((each for each in candidates[::-1] if each["metadata"]["name"] == name), None)
    if existing and has_foreign_pod_fields(existing):
        return [Overwrite(desired)]
    # Items of a list come without their apiVersion.
    if existing and satisfies({**existing, "apiVersion": desired["apiVersion"]}, desired):
        return []
    return [Apply(desired)]


def scale(deployment: Manifest, replicas: int) -> list[Change]:
    if deployment["spec"]["replicas"] == replicas:
        return []
    return [Patch(deployment, {"spec": {"replicas": replicas}})]


def spare_the_busy(replicas: list[Replica], keep: int) -> list[Change]:
    """Before a scale-down: the ReplicaSet removes the pods of lowest cost first."""
    if not 0 < keep < len(replicas):
        return []
    return [
        Patch(replica.manifest, {"metadata": {"annotations": {DELETION_COST: cost}}})
        for replica in replicas
        if (cost := str(replica.removal_cost))
        != replica.manifest["metadata"].get("annotations", {}).get(DELETION_COST, "0")
    ]
