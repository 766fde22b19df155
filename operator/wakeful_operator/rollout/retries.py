"""A revision that cannot start gives its pods up, and is tried again ever more rarely.

A pod that keeps crashing keeps its GPUs. The record is in status, so a restart of the operator
neither hides a failure nor retries them all at once.
"""

from dataclasses import replace

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.spec import EndpointSpec
from wakeful_api.resource.status import Retry
from wakeful_operator.autoscaling.autoscaler import Demand
from wakeful_operator.kube.fields import format_timestamp, parse_timestamp
from wakeful_operator.workload.health import Health

_FIRST_RETRY_S = 60
_LAST_RETRY_S = 1800
_SHORTEST_GRACE_S = 5
_LONGEST_GRACE_S = 60


def grace_s(spec: EndpointSpec) -> float:
    """How long a failing pod is left to the kubelet's own retries, and its log to be read."""
    return min(max(spec.autoscaling.idle_timeout, _SHORTEST_GRACE_S), _LONGEST_GRACE_S)


def is_called(spec: EndpointSpec, demand: Demand) -> bool:
    return demand.load > 0 or (demand.was_called and demand.idle_s < grace_s(spec))


def advance_retry(
    revision: str, retry: Retry | None, health: Health, patience_s: float | None, now: float
) -> Retry | None:
    """`patience_s` is how long it may go on failing. None, while it is called, is for ever."""
    if health.ready:
        return None
    if retry and retry.next_at:
        is_due = patience_s is None or now >= parse_timestamp(retry.next_at)
        return retry.model_copy(update={"next_at": None, "failed_at": None}) if is_due else retry
    if health.failure is None:
        return retry
    failed_at = (retry and retry.failed_at) or format_timestamp(now)
    attempts, next_at = retry.attempts if retry else 0, None
    if patience_s is not None and now - parse_timestamp(failed_at) >= patience_s:
        next_at = format_timestamp(now + min(_FIRST_RETRY_S * 2**attempts, _LAST_RETRY_S))
        attempts += 1
    return Retry(
        revision=revision,
        reason=health.failure.reason,
        message=health.failure.message,
        attempts=attempts,
        failed_at=failed_at,
        next_at=next_at,
    )


def remembering(health: Health, retry: Retry | None) -> Health:
    """The failure stands while there is no pod to show it, and until a new one gets past it."""
    if retry is None or (not retry.next_at and (health.failure or health.is_past(retry.reason))):
        return health
    return replace(health, failure=Failure(reason=retry.reason, message=retry.message))
