"""Reads why the kubelet ended a pod, and tells a single eviction from a lasting failure."""

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.status import FailureReason
from wakeful_operator.kube.fields import as_sentence, condition_of
from wakeful_operator.workload.replica import Replica

# One eviction may be the node's fault, and the next pod is likely to land on another node.
_EVICTED_STARTS_TOLERATED = 1
_EVICTIONS_TOLERATED = 2
_EVICTION_WINDOW_S = 3600


def eviction_of(replica: Replica) -> str | None:
    """Why the kubelet evicted this pod or refused to run it, if it did.

    Nothing else ends a pod that always restarts and was not deleted. One that drains and exits
    cleanly is in the phase Succeeded, and may have no reason at all.
    """
    if not replica.has_ended or replica.pod.is_terminating:
        return None
    status = replica.manifest["status"]
    disruption = condition_of(replica.manifest, "DisruptionTarget")
    cause = status.get("message") or disruption.get("message") or "the pod's Events say why"
    return f"The node ended a replica ({status.get('reason', 'Evicted')}): {as_sentence(cause)}"


def eviction_failure(evicted: list[Replica], has_ready: bool, now: float) -> Failure | None:
    """Each evicted pod is replaced by one with no history, so only their number shows a failure.

    While no replica is ready, pods that had served do not count: the next is likely to serve too,
    and a failure would reject the requests that wait for it.
    """
    if has_ready:
        recent = sum(now - each.changed_at < _EVICTION_WINDOW_S for each in evicted)
        is_failure = recent > _EVICTIONS_TOLERATED
    else:
        is_failure = sum(not each.has_served for each in evicted) > _EVICTED_STARTS_TOLERATED
    if not is_failure:
        return None
    return Failure(
        reason=FailureReason.EVICTED,
        message=f"{eviction_of(evicted[-1])} This keeps happening. Raise spec.resources for memory"
        " or ephemeral-storage to what the model needs, or choose other nodes.",
    )
