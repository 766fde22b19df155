"""Reads why the API server refused to create a pod: a ResourceQuota, a policy or a webhook."""

import re
from dataclasses import dataclass

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.base import parse_quantity
from wakeful_api.resource.status import FailureReason
from wakeful_operator.kube.fields import as_sentence

_QUOTA = re.compile(r" requested: (?P<requested>.*), used: (?P<used>.*) limited: (?P<limited>.*)")
_AMOUNT = re.compile(r"([^\s,=]+)=([^\s,]+)")


@dataclass(frozen=True)
class PodAdmissionError:
    message: str

    @property
    def is_by_quota(self) -> bool:
        return "exceeded quota" in self.message

    @property
    def is_transient(self) -> bool:
        """Whether a quota would admit the pod once other pods have gone."""
        if not (match := _QUOTA.search(self.message)):
            return False
        asked, _, limited = (dict(_AMOUNT.findall(part)) for part in match.groups())
        try:
            return all(parse_quantity(asked[k]) <= parse_quantity(limited[k]) for k in asked)
        except (KeyError, ValueError):
            return False

    def shortfall(self, resource_name: str) -> int:
        """How much of the resource other pods must give back to the quota. 0 if none would help."""
        if not (match := _QUOTA.search(self.message)):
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
    return Failure(reason=FailureReason.POD_REJECTED, message=f"{as_sentence(cause)} {fix}")
