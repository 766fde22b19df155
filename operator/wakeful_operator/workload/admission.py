"""Pods that Kubernetes would not admit, or would not let stay."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.base import Manifest, parse_quantity
from wakeful_api.resource.status import FailureReason
from wakeful_operator.controller.observed import Replica
from wakeful_operator.kube.fields import parse_timestamp

_QUOTA = re.compile(r" requested: (?P<requested>.*), used: (?P<used>.*) limited: (?P<limited>.*)")
_AMOUNT = re.compile(r"([^\s,=]+)=([^\s,]+)")
_DISRUPTION = "DisruptionTarget"
# One eviction may be the node's fault, and the next pod is likely to land on another.
_EVICTED_STARTS_TOLERATED = 1
_EVICTIONS_TOLERATED = 2
_EVICTION_WINDOW_S = 3600


@dataclass(frozen=True)
class PodAdmissionError:
    """Why a Deployment cannot create the pods that it lacks."""

    cause: str

    @classmethod
    def of(cls, deployment: Manifest, pods: int) -> Self | None:
        condition = condition_of(deployment, "ReplicaFailure")
        if pods < deployment["spec"]["replicas"] and condition.get("reason") == "FailedCreate":
            return cls(condition.get("message", "The pod was refused"))
        return None

    @property
    def is_by_quota(self) -> bool:
        return "exceeded quota" in self.cause

    @property
    def is_passing(self) -> bool:
        """True if a quota would have room for the pod once others have gone."""
        if not (match := _QUOTA.search(self.cause)):
            return False
        requested, limited = (
            dict(_AMOUNT.findall(match[part])) for part in ("requested", "limited")
        )
        with suppress(KeyError, ValueError):
            return all(
                parse_quantity(v) <= parse_quantity(limited[k]) for k, v in requested.items()
            )
        return False

    def awaits(self, resource_name: str) -> bool:
        """True if a quota would have room for the pod once others give this resource back."""
        return self.shortfall(resource_name) > 0

    def shortfall(self, resource_name: str) -> int:
        """How much of it they would have to give back. 0 if that would not help."""
        if not (match := _QUOTA.search(self.cause)):
            return 0
        amount = re.compile(rf"{re.escape(resource_name)}=(\d+)")
        requested, used, limited = (
            int(found[1]) if (found := amount.search(part)) else 0 for part in match.groups()
        )
        return max(requested + used - limited, 1) if 0 < requested <= limited else 0


def pod_rejected(cause: str) -> Failure:
    fix = "Change the spec, or the policy or quota that refused it."
    if "PodSecurity" in cause and "hostPath" in cause:
        fix = (
            "The node's model cache is a hostPath, which this namespace's Pod Security level"
            " forbids: set the chart's modelCache.type to claim or none, or relax the level."
        )
    return Failure(reason=FailureReason.POD_REJECTED, message=f"{sentence(cause)} {fix}")


def eviction_of(replica: Replica) -> str | None:
    """Why the kubelet threw this pod out or turned it away, if it did.

    Nothing else ends a pod that always restarts and was not deleted. One that drains and exits
    cleanly counts as Succeeded, and may be left with no reason at all.
    """
    if not replica.has_ended or replica.pod.is_terminating:
        return None
    status, disruption = replica.manifest["status"], condition_of(replica.manifest, _DISRUPTION)
    cause = status.get("message") or disruption.get("message") or "the pod's Events say why"
    return f"The node ended a replica ({status.get('reason', 'Evicted')}): {sentence(cause)}"


def ended_at(replica: Replica) -> float:
    conditions = replica.manifest["status"].get("conditions", [])
    stamps = filter(None, (each.get("lastTransitionTime") for each in conditions))
    return parse_timestamp(max(stamps, default=replica.manifest["metadata"]["creationTimestamp"]))


def eviction_failure(evicted: list[Replica], has_ready: bool, now: float) -> Failure | None:
    """A new pod takes each one's place with a clean record, so only their number shows a fault.

    Replicas that got to serve are likely to again: they fail no request that waits for the next.
    """
    if has_ready:
        recent = sum(now - ended_at(each) < _EVICTION_WINDOW_S for each in evicted)
        is_fault = recent > _EVICTIONS_TOLERATED
    else:
        is_fault = sum(not each.has_served for each in evicted) > _EVICTED_STARTS_TOLERATED
    if not is_fault:
        return None
    return Failure(
        reason=FailureReason.EVICTED,
        message=f"{eviction_of(evicted[-1])} This keeps happening. Raise spec.resources for memory"
        " or ephemeral-storage to what the model needs, or choose other nodes.",
    )


def condition_of(manifest: Manifest, kind: str) -> Manifest:
    conditions = manifest.get("status", {}).get("conditions", [])
    return next((condition for condition in conditions if condition["type"] == kind), {})


def sentence(text: str) -> str:
    return text.strip().rstrip(".") + "."
