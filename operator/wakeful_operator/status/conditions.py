"""Builds the conditions of an endpoint's or a pool's status."""

from typing import NamedTuple, Self, TypeVar

from wakeful_api.contract.errors import Failure
from wakeful_api.resource.endpoint import Metadata
from wakeful_api.resource.status import Condition
from wakeful_operator.kube.fields import format_timestamp

_Condition = TypeVar("_Condition", bound=Condition)


class ConditionState(NamedTuple):
    """What a condition says, without its type and its timestamp."""

    is_true: bool
    reason: str
    message: str

    @classmethod
    def failed(cls, failure: Failure) -> Self:
        return cls(False, failure.reason, failure.message)


def build_condition(
    model: type[_Condition],
    condition_type: str,
    state: ConditionState,
    previous: Condition | None,
    metadata: Metadata,
    now: float,
) -> _Condition:
    """The transition time moves only when the status flips, so a quiet resource costs no writes."""
    since = format_timestamp(now)
    if previous and previous.status == str(state.is_true):
        since = previous.last_transition_time
    return model(
        type=condition_type,
        status="True" if state.is_true else "False",
        reason=str(state.reason),
        message=state.message,
        last_transition_time=since,
        observed_generation=metadata.generation,
    )
