"""What one endpoint holds and lacks, as its last plan saw it."""

from dataclasses import dataclass
from enum import StrEnum

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import EndpointKey
from wakeful_operator.resources.requests import ResourceList


class Excuse(StrEnum):
    """Why a replica does not give way. Each ends the sentence "The replicas that hold GPUs..."."""

    BUSY = "are in use or were a moment ago"
    UNKNOWN = "may be in use, as a gateway is not reporting"
    CHANGING = "are starting, stopping or in a rollout"
    FRESH = "have only just started"
    MINIMUM = "are kept by a minimum or by spec.replicas"
    PRIORITY = "have a higher priority"
    FOREIGN = "belong to other namespaces"
    MISFIT = "would not make room for this pod"


@dataclass(frozen=True)
class Holding:
    """A pod that has GPUs on a node."""

    uid: str
    namespace: str
    node: str
    pod_spec: Manifest
    requests: ResourceList
    is_ready: bool = False
    is_leaving: bool = False
    """It is stopping, with no request left to finish."""


@dataclass(frozen=True)
class Want:
    """The next pod, which has no node yet."""

    is_refused: bool
    """The scheduler or a quota has said that it lacks GPUs. Until then one may be free."""
    is_urgent: bool
    """Requests wait, and no replica answers."""
    quota_shortfall: int = 0


@dataclass(frozen=True)
class Stake:
    key: EndpointKey
    priority: int
    pod_spec: Manifest
    """That of its next pod."""
    requests: ResourceList
    holdings: tuple[Holding, ...] = ()
    want: Want | None = None
    idle_s: float = 0
    replicas: int = 0
    minimum: int = 0
    excuse: Excuse | None = None
    """None if it may give up the replicas above its minimum."""
    lowered_to: int | None = None
    """Its count, if that is what it is because it gave way."""
