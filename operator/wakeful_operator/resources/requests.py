"""A pod's resource requests, added up in the same way as kube-scheduler does."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from wakeful_api.resource.base import LARGEST_QUANTITY, Manifest, parse_quantity


@dataclass(frozen=True, slots=True)
class ResourceList:
    gpus: int = 0
    millicores: int = 0
    memory_bytes: int = 0

    @classmethod
    def of(cls, quantities: Manifest, gpu_resource: str) -> Self:
        names = gpu_resource, "cpu", "memory"
        gpus, cpus, memory = (_parse(quantities[n]) if n in quantities else 0 for n in names)
        return cls(round(gpus), round(cpus * 1000), round(memory))

    def __add__(self, other: "ResourceList") -> "ResourceList":
        return ResourceList(*[a + b for a, b in self._zip(other)])

    def __sub__(self, other: "ResourceList") -> "ResourceList":
        return ResourceList(*[a - b for a, b in self._zip(other)])

    def __or__(self, other: "ResourceList") -> "ResourceList":
        """The larger amount of each resource."""
        return ResourceList(*map(max, self._zip(other)))

    def covers(self, requests: "ResourceList") -> bool:
        return all(free >= requested for free, requested in self._zip(requests) if requested)

    def _zip(self, other: "ResourceList") -> Iterable[tuple[int, int]]:
        yield self.gpus, other.gpus
        yield self.millicores, other.millicores
        yield self.memory_bytes, other.memory_bytes


def total(requests: Iterable[ResourceList]) -> ResourceList:
    return sum(requests, ResourceList())


def requests_of(pod_spec: Manifest, gpu_resource: str) -> ResourceList:
    def requested(container: Manifest) -> ResourceList:
        resources = container.get("resources", {})
        quantities = resources.get("limits", {}) | resources.get("requests", {})
        return ResourceList.of(quantities, gpu_resource)

    sidecars, during_init = ResourceList(), ResourceList()
    for container in pod_spec.get("initContainers", ()):
        during_init |= sidecars + requested(container)
        if container.get("restartPolicy") == "Always":
            sidecars += requested(container)
    running = sum(map(requested, pod_spec["containers"]), sidecars)
    return (running | during_init) + ResourceList.of(pod_spec.get("overhead", {}), gpu_resource)


def _parse(quantity: object) -> float:
    """Pods that are not Wakeful's may use notations that an endpoint cannot, such as 129e6."""
    for parse in (parse_quantity, float):
        with suppress(ValueError):
            return min(parse(str(quantity)), LARGEST_QUANTITY)
    return 0


def uses_gpus(pod_spec: Manifest, gpu_resource: str) -> bool:
    limits = (each.get("resources", {}).get("limits", {}) for each in pod_spec["containers"])
    return any(_parse(each.get(gpu_resource, 0)) for each in limits)
