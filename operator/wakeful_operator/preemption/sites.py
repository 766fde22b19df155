"""Where GPUs are counted: on a node, or in a namespace's quota."""

from dataclasses import dataclass, field
from typing import Protocol

from wakeful_api.resource.base import Manifest
from wakeful_operator.preemption.filters import is_no_stricter, selects, tolerates
from wakeful_operator.preemption.model import Holding, Stake
from wakeful_operator.resources.requests import ResourceList


class Site(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def room(self) -> ResourceList:
        """What there would be with no holding here."""
        ...

    def contains(self, holding: Holding) -> bool: ...

    def is_open_to(self, stake: Stake) -> bool: ...

    def need_of(self, stake: Stake) -> ResourceList: ...


@dataclass(frozen=True)
class Node:
    """As the API server describes it."""

    name: str
    room: ResourceList
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Manifest] = field(default_factory=list)

    def contains(self, holding: Holding) -> bool:
        return holding.node == self.name

    def is_open_to(self, stake: Stake) -> bool:
        pod_spec = stake.pod_spec
        return selects(pod_spec, self.name, self.labels) and tolerates(pod_spec, self.taints)

    def need_of(self, stake: Stake) -> ResourceList:
        return stake.requests


@dataclass(frozen=True)
class UnreadNode:
    """One that the operator may not read, known only by the replicas that it has taken."""

    name: str
    room: ResourceList
    tenants: list[Manifest]

    def contains(self, holding: Holding) -> bool:
        return holding.node == self.name

    def is_open_to(self, stake: Stake) -> bool:
        return any(is_no_stricter(stake.pod_spec, tenant) for tenant in self.tenants)

    def need_of(self, stake: Stake) -> ResourceList:
        return ResourceList(stake.requests.gpus)


@dataclass(frozen=True)
class Quota:
    """Known only by what it refuses, so the room is what is held and the need is the excess."""

    name: str
    room: ResourceList
    namespace: str

    def contains(self, holding: Holding) -> bool:
        return holding.namespace == self.namespace

    def is_open_to(self, stake: Stake) -> bool:
        return stake.key.namespace == self.namespace

    def need_of(self, stake: Stake) -> ResourceList:
        return ResourceList((stake.want and stake.want.quota_shortfall) or stake.requests.gpus)
