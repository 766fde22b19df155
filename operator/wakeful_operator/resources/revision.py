"""A revision is one version of an endpoint's pod template, and is named by the template's hash."""

from dataclasses import dataclass
from typing import Self

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_operator.resources.metadata import digest
from wakeful_operator.resources.pod import build_pod_template
from wakeful_operator.resources.shape import PodShape
from wakeful_operator.settings import Installation


@dataclass(frozen=True)
class Revision:
    id: str
    template: Manifest
    shape: PodShape | None = None
    """Set only if the endpoint names a standby pool."""

    @classmethod
    def of(cls, endpoint: InferenceEndpoint, installation: Installation) -> Self:
        template = build_pod_template(endpoint, installation)
        gpu_resource = installation.gpu.resource_name
        shape = PodShape.of(template, gpu_resource) if endpoint.spec.standby_pool else None
        return cls(digest(template), template, shape)
