"""The StandbyPool. The docstrings of the fields are the CRD's descriptions."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from wakeful_api.resource.base import Count, KubeModel, cel
from wakeful_api.resource.endpoint import Metadata
from wakeful_api.resource.names import API_VERSION, POOL_KIND, PoolKey
from wakeful_api.resource.pod import PodOptions, Resources
from wakeful_api.resource.status import KEYED_BY_TYPE, Condition

_NO_OWN_IMAGE = "pod.runAsUser is for an endpoint's own image, which a standby does not run"


class Preload(StrEnum):
    AUTO = "auto"
    TRANSFORMERS = "transformers"


class PoolSpec(KubeModel):
    model_config = cel(("!has(self.pod) || !has(self.pod.runAsUser)", _NO_OWN_IMAGE))

    size: Annotated[Count, Field(ge=0, le=1000)] = 1
    """How many standbys wait. One that is claimed is replaced."""
    gpus: Annotated[Count, Field(ge=0, le=64)] = 0
    """GPUs for each standby. It serves endpoints that ask for just as many."""
    preload: Preload = Preload.AUTO
    """auto imports what the built-in model families need; transformers also what others need."""
    resources: Resources = Resources()
    """CPU and memory for each standby. It serves endpoints that ask for no more."""
    pod: PodOptions = PodOptions()
    """Labels, scheduling, service account and volumes of the pods."""

    @model_validator(mode="after")
    def _runs_as_the_runtime(self) -> Self:
        if self.pod.run_as_user is not None:
            raise ValueError(_NO_OWN_IMAGE)
        return self


class PoolCondition(Condition):
    type: str
    """Ready or Progressing."""


class PoolStatus(KubeModel):
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    replicas: int = 0
    """Standbys that exist, and are neither claimed nor shutting down."""
    ready_replicas: int = 0
    """Standbys that can be claimed."""
    updated_replicas: int = 0
    """Standbys that were built from the present spec and chart."""
    selector: str | None = None
    """Label selector of the standbys, for the scale subresource."""
    conditions: list[PoolCondition] = Field(default=[], json_schema_extra=KEYED_BY_TYPE)
    """Ready: a standby can be claimed, or size is 0. Progressing: the pool is being filled."""

    def condition(self, kind: str) -> PoolCondition | None:
        return next((each for each in self.conditions if each.type == kind), None)


class StandbyPool(KubeModel):
    """Runtime pods that are started and have no model yet. A waking endpoint takes one."""

    model_config = ConfigDict(title=POOL_KIND)

    api_version: str = API_VERSION
    kind: str = POOL_KIND
    metadata: Metadata
    spec: PoolSpec = Field(default={}, validate_default=True)
    """How many standbys, and of what shape."""
    status: PoolStatus = PoolStatus()
    """What the operator observed."""

    @property
    def key(self) -> PoolKey:
        return PoolKey(self.metadata.namespace, self.metadata.name)
