"""What a pod takes of a node, counted as the scheduler counts it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from wakeful_api.resource.base import LARGEST_QUANTITY, Manifest, parse_quantity


@dataclass(frozen=True)
class ResourceList:
    gpus: int = 0
    millicores: int = 0
    memory_bytes: int = 0

    @classmethod
    def of(cls, quantities: Manifest, gpu_resource: str) -> Self:
        gpus, cpus, memory = (_read(quantities.get(n, 0)) for n in (gpu_resource, "cpu", "memory"))
        return cls(round(gpus), round(cpus * 1000), round(memory))

    def __add__(self, other: "ResourceList") -> "ResourceList":
        return ResourceList(*(a + b for a, b in self._paired(other)))

    def __sub__(self, other: "ResourceList") -> "ResourceList":
        return ResourceList(*(a - b for a, b in self._paired(other)))

    def __or__(self, other: "ResourceList") -> "ResourceList":
        return ResourceList(*map(max, self._paired(other)))

    def covers(self, other: "ResourceList") -> bool:
        return all(have >= need for have, need in self._paired(other) if need)

    def _paired(self, other: "ResourceList") -> Iterable[tuple[int, int]]:
        return zip(vars(self).values(), vars(other).values(), strict=True)


def total(amounts: Iterable[ResourceList]) -> ResourceList:
    return sum(amounts, ResourceList())


def requests_of(pod_spec: Manifest, gpu_resource: str) -> ResourceList:
    def requested(container: Manifest) -> ResourceList:
        resources = container.get("resources", {})
        return ResourceList.of(
            resources.get("limits", {}) | resources.get("requests", {}), gpu_resource
        )

    sidecars, at_start = ResourceList(), ResourceList()
    for container in pod_spec.get("initContainers", ()):
        at_start |= sidecars + requested(container)
        if container.get("restartPolicy") == "Always":
            sidecars += requested(container)
    running = sidecars + total(map(requested, pod_spec["containers"]))
    return (running | at_start) + ResourceList.of(pod_spec.get("overhead", {}), gpu_resource)


def _read(quantity: object) -> float:
    """Other people's pods may use forms that an endpoint cannot, such as 129e6."""
    for parse in (parse_quantity, float):
        with suppress(ValueError):
            return min(parse(str(quantity)), LARGEST_QUANTITY)
    return 0
