"""The Kubernetes Events that a plan asks to have recorded."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from wakeful_api.resource.status import Condition


class KubeEvent(NamedTuple):
    reason: str
    message: str
    is_warning: bool = False


def new_warnings(
    before: Iterable[Condition], after: Iterable[Condition], reasons: Container[str]
) -> list[KubeEvent]:
    """Returns a warning for each of `reasons` that a condition has now and none had before."""
    known = {condition.reason for condition in before}
    messages = {c.reason: c.message for c in after if c.reason in reasons and c.reason not in known}
    return [KubeEvent(reason, message, is_warning=True) for reason, message in messages.items()]
