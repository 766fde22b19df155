"""A summary of a pod template, from which to tell whether a standby can serve as such a pod.

It is computed from the template as built and stored in an annotation, since the API server and its
webhooks add to what they store. Any field that the pod builder gains is compared too.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple, Self

from pydantic import ValidationError

from wakeful_api.resource.base import KubeModel, Manifest, Quantity, parse_quantity
from wakeful_api.resource.names import SHAPE
from wakeful_api.resource.status import LoadedModel
from wakeful_operator.resources.environment import SETTINGS_VARIABLE
from wakeful_operator.resources.metadata import digest
from wakeful_operator.resources.volumes import CACHE_DIR, CONFIG_DIR

ASSIGNED_VARIABLES = (SETTINGS_VARIABLE, "WAKEFUL_PINS")
"""The variables whose values a standby is sent when it is claimed."""

_SCHEDULING = ("affinity", "topologySpreadConstraints", "priorityClassName", "runtimeClassName")
# These only permit something, and a running standby has evidently not needed them.
_PERMISSIONS = ("tolerations", "imagePullSecrets", "automountServiceAccountToken")
_OVERHEAD_MIB = 512  # For the interpreter, a step's activations and the smallest KV cache.


class MismatchReason(StrEnum):
    """The first that applies is reported, as it is likely to be the cause of the others."""

    IMAGE = "OtherImage"
    GPUS = "OtherGPUs"
    VOLUMES = "OwnVolumes"
    ENVIRONMENT = "OwnEnvironment"
    RESOURCES = "LargerResources"
    SCHEDULING = "OtherScheduling"
    POD = "OtherPodSettings"


class Mismatch(NamedTuple):
    reason: MismatchReason
    message: str


_MESSAGES = {
    MismatchReason.IMAGE: "Its replicas run {}, and a standby runs only the built-in engine.",
    MismatchReason.VOLUMES: "Its replicas mount {}, which the standbys do not."
    " Give the pool the same pod.volumes.",
    MismatchReason.ENVIRONMENT: "Its replicas need {}, and a running pod takes no new variables.",
    MismatchReason.SCHEDULING: "It sets {}. Give the pool the same.",
    MismatchReason.POD: "Its replicas differ from the standbys in {}.",
}
_PRIVATE_CACHE = "With trustRemoteCode its replicas keep away from the cache that standbys mount."


class PodShape(KubeModel):
    gpus: int
    requests: dict[str, Quantity]
    limits: dict[str, Quantity]
    traits: dict[MismatchReason, dict[str, str]]
    """For each reason, a hash of each setting that it covers, under the name that messages use."""

    @classmethod
    def of(cls, template: Manifest, gpu_resource: str) -> Self:
        resources = template["spec"]["containers"][0].get("resources", {})
        limits = dict(resources.get("limits", {}))
        requests = limits | resources.get("requests", {})  # A request defaults to its limit.
        requests.pop(gpu_resource, None)
        gpus = round(parse_quantity(limits.pop(gpu_resource, 0)))
        traits: dict[MismatchReason, dict[str, str]] = {}
        for reason, name, value in _list_traits(template["spec"]):
            traits.setdefault(reason, {})[name] = digest({name: value})
        return cls(gpus=gpus, requests=requests, limits=limits, traits=traits)

    def to_annotation(self) -> dict[str, str]:
        return {SHAPE: self.model_dump_json()}

    def mismatch(self, standby: Self, model: LoadedModel | None = None) -> Mismatch | None:
        """Why a standby cannot be a replica of this shape. It may have more than the replica needs.

        `model` is what replicas of this shape have loaded, if any has.
        """
        if self.gpus != standby.gpus:  # Checked first, since the image follows from it.
            message = f"It has gpus: {self.gpus}, and the pool has gpus: {standby.gpus}."
            return Mismatch(MismatchReason.GPUS, message)
        for reason in MismatchReason:
            needed, offered = self.traits.get(reason, {}), standby.traits.get(reason, {})
            differing = [name for name, value in needed.items() if offered.get(name) != value]
            if reason is MismatchReason.VOLUMES and CACHE_DIR in differing:
                return Mismatch(reason, _PRIVATE_CACHE)
            if differing:
                return Mismatch(reason, _MESSAGES[reason].format(", ".join(differing)))
            if reason is MismatchReason.RESOURCES and (excess := self._check_resources(standby)):
                return Mismatch(reason, f"{excess} Raise the pool's resources, or lower these.")
        return self._check_memory_limit(standby, model.weight_bytes) if model else None

    def _check_memory_limit(self, standby: Self, weight_bytes: int) -> Mismatch | None:
        """A model that loaded with no memory limit could fail at each wake under the pool's."""
        limit = standby.limits.get("memory")
        if self.gpus or "memory" in self.limits or limit is None:
            return None
        needed_mib = math.ceil(weight_bytes / 2**20) + _OVERHEAD_MIB
        if needed_mib * 2**20 <= parse_quantity(limit):
            return None
        return Mismatch(
            MismatchReason.RESOURCES,
            f"Its model needs {needed_mib}Mi of memory, and a standby may use {limit}."
            " Raise the pool's limit.",
        )

    def _check_resources(self, standby: Self) -> str | None:
        for name, amount in self.requests.items():
            if parse_quantity(amount) > parse_quantity(has := standby.requests.get(name, "0")):
                return f"A replica requests {amount} of {name}, and a standby {has}."
        for name, amount in self.limits.items():
            if parse_quantity(amount) > parse_quantity(has := standby.limits.get(name, amount)):
                return f"A replica may use {amount} of {name}, and a standby {has}."
        return None


def shape_of(manifest: Manifest) -> PodShape | None:
    """Reads the annotation of a standby, or of a workload whose endpoint names a pool."""
    return _read(manifest["metadata"].get("annotations", {}).get(SHAPE, ""))


@lru_cache(maxsize=256)
def _read(annotation: str) -> PodShape | None:
    with suppress(ValidationError):
        return PodShape.model_validate_json(annotation)
    return None


def _list_traits(pod_spec: Manifest) -> Iterator[tuple[MismatchReason, str, object]]:
    rest = {name: value for name, value in pod_spec.items() if name not in _PERMISSIONS}
    runtime, *others = map(dict, rest.pop("containers"))
    yield MismatchReason.IMAGE, f"the image {runtime.pop('image')}", None
    for container in (*others, *rest.pop("initContainers", ())):
        yield MismatchReason.IMAGE, f"the image {container.get('image')}", container

    volumes = {volume["name"]: volume for volume in rest.pop("volumes", ())}
    for mount in runtime.pop("volumeMounts", ()):
        path, source = mount["mountPath"], {**mount, **volumes[mount["name"]], "name": None}
        # The CA bundle is the same whether it is in the endpoint's ConfigMap or the pool's.
        yield MismatchReason.VOLUMES, path, None if path == CONFIG_DIR else source

    for variable in runtime.pop("env", ()):
        if variable["name"] not in ASSIGNED_VARIABLES:
            yield MismatchReason.ENVIRONMENT, variable["name"], variable
    for source in runtime.pop("envFrom", ()):
        reference = source.get("secretRef") or source.get("configMapRef") or {}
        yield MismatchReason.ENVIRONMENT, f"the variables in {reference.get('name')}", source

    for label, value in rest.pop("nodeSelector", {}).items():
        yield MismatchReason.SCHEDULING, f"pod.nodeSelector.{label}", value
    for name in _SCHEDULING:
        if name in rest:
            yield MismatchReason.SCHEDULING, f"pod.{name}", rest.pop(name)
    runtime.pop("resources", None)
    yield from ((MismatchReason.POD, name, value) for name, value in rest.items())
    yield MismatchReason.POD, "the container's settings", runtime
