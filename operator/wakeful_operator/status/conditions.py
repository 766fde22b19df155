"""A verdict as a condition in a status."""

from typing import TypeVar

from wakeful_api.resource.endpoint import Metadata
from wakeful_api.resource.status import Condition
from wakeful_operator.kube.fields import format_timestamp
from wakeful_operator.status.phase import ConditionState

_Condition = TypeVar("_Condition", bound=Condition)


def build_condition(
    model: type[_Condition],
    kind: str,
    verdict: ConditionState,
    previous: Condition | None,
    metadata: Metadata,
    now: float,
) -> _Condition:
    """Its time moves only when it flips, so that a quiet resource costs no writes."""
    since = format_timestamp(now)
    if previous and previous.status == str(verdict.holds):
        since = previous.last_transition_time
    return model(
        type=kind,
        status="True" if verdict.holds else "False",
        reason=str(verdict.reason),
        message=verdict.message,
        last_transition_time=since,
        observed_generation=metadata.generation,
    )
