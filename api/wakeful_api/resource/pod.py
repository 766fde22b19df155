"""The parts of a pod that an endpoint may set. Names and meanings are Kubernetes' own."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from wakeful_api.resource.base import Count, KubeModel, Quantity, cel
from wakeful_api.resource.names import (
    CLAIMED_AT,
    CLAIMED_FROM,
    COMPONENT_LABEL,
    ENDPOINT_LABEL,
    MANAGED_BY_LABEL,
    POOL_LABEL,
    REVISION_LABEL,
    SHAPE,
)


def _as_text(value: object) -> object:
    """YAML reads an unquoted `1` or `true` as something other than the text that was typed."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int) else value


Text = Annotated[str, BeforeValidator(_as_text)]


class Resources(KubeModel):
    requests: dict[str, Quantity] = {}
    """What the scheduler reserves for each replica."""
    limits: dict[str, Quantity] = {}
    """What each replica may use. Threads follow the CPU limit, the KV cache the memory limit."""


class Reference(KubeModel):
    name: str = Field(min_length=1)
    """Name of an object in the endpoint's namespace."""


class OptionalReference(Reference):
    optional: bool | None = None
    """Start even if it is missing."""


class KeyReference(OptionalReference):
    key: str = Field(min_length=1)
    """Which of its keys to read."""


class FieldReference(KubeModel):
    field_path: str
    """A field of the pod, such as metadata.name."""


class EnvSource(KubeModel):
    secret_key_ref: KeyReference | None = None
    """A key of a Secret."""
    config_map_key_ref: KeyReference | None = None
    """A key of a ConfigMap."""
    field_ref: FieldReference | None = None
    """A field of the pod."""


_OUR_SETTINGS = (
    "SETTINGS PINS POD_UID PUBLIC_KEY DRAIN_SECONDS HOST PORT CACHE_DIR CACHE_MAX_BYTES"
    " CPU_REQUEST MEMORY_REQUEST TERMINATION_LOG WORKER_PORT SCORING_DIR OPERATOR_KEY"
)
OUR_VARIABLES = [f"WAKEFUL_{name}" for name in _OUR_SETTINGS.split()]
_RESERVED_VARIABLE = f"these variables are set by the operator: {', '.join(OUR_VARIABLES)}"


class EnvVar(KubeModel):
    model_config = cel((f"!(self.name.upperAscii() in {OUR_VARIABLES})", _RESERVED_VARIABLE))

    name: str = Field(min_length=1, max_length=253)
    """Name of the variable."""
    value: Text | None = None
    """Its value."""
    value_from: EnvSource | None = None
    """Where to read its value from."""

    @model_validator(mode="after")
    def _not_reserved(self) -> Self:
        if self.name.upper() in OUR_VARIABLES:  # the runtime reads them in any case
            raise ValueError(_RESERVED_VARIABLE)
        return self


class EnvFrom(KubeModel):
    prefix: str | None = None
    """Put before each variable's name."""
    secret_ref: OptionalReference | None = None
    """A Secret whose keys become variables."""
    config_map_ref: OptionalReference | None = None
    """A ConfigMap whose keys become variables."""


class Toleration(KubeModel):
    key: str | None = None
    """The taint's key; empty matches all."""
    operator: Literal["Exists", "Equal"] | None = None
    """How the value is compared."""
    value: Text | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect; empty matches all."""
    toleration_seconds: int | None = None
    """How long a NoExecute taint is tolerated."""


_ONE_SOURCE = "a volume has exactly one of claim, configMap and secret"
_ONLY_CLAIMS = "writable applies only to a claim"


class Volume(KubeModel):
    model_config = cel(
        ("[has(self.claim), has(self.configMap), has(self.secret)].exists_one(x, x)", _ONE_SOURCE),
        ("has(self.claim) || !has(self.writable)", _ONLY_CLAIMS),
    )

    mount_path: str = Field(pattern=r"^/")
    """Where the volume appears."""
    claim: str | None = None
    """Name of a PersistentVolumeClaim."""
    config_map: str | None = None
    """Name of a ConfigMap."""
    secret: str | None = None
    """Name of a Secret."""
    writable: bool | None = None
    """Lets the pod write to a claim. Volumes are otherwise read-only."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.claim, self.config_map, self.secret)) != 1:
            raise ValueError(_ONE_SOURCE)
        if self.writable is not None and self.claim is None:
            raise ValueError(_ONLY_CLAIMS)
        return self


_OUR_LABELS = [ENDPOINT_LABEL, REVISION_LABEL, POOL_LABEL, COMPONENT_LABEL, MANAGED_BY_LABEL]
_RESERVED_LABEL = f"the labels {', '.join(_OUR_LABELS)} are set by the operator"
_OUR_ANNOTATIONS = [CLAIMED_FROM, CLAIMED_AT, SHAPE]
_RESERVED_ANNOTATION = f"the annotations {', '.join(_OUR_ANNOTATIONS)} are set by the operator"


def _has_none(field: str, names: list[str]) -> str:
    return f"!has(self.{field}) || !{names}.exists(name, name in self.{field})"


class PodOptions(KubeModel):
    model_config = cel(
        (_has_none("labels", _OUR_LABELS), _RESERVED_LABEL),
        (_has_none("annotations", _OUR_ANNOTATIONS), _RESERVED_ANNOTATION),
    )

    labels: dict[str, Text] = {}
    """More labels for each pod."""
    annotations: dict[str, Text] = {}
    """More annotations for each pod."""
    node_selector: dict[str, Text] = {}
    """Labels that a node must have."""
    affinity: dict[str, Any] = {}
    """Node and pod affinity, as in a pod."""
    tolerations: list[Toleration] = []
    """Taints to tolerate, beside the chart's for GPU nodes."""
    topology_spread_constraints: list[dict[str, Any]] = []
    """How replicas spread over zones and nodes, as in a pod."""
    priority_class_name: str | None = None
    """The pods' PriorityClass."""
    runtime_class_name: str | None = None
    """The pods' RuntimeClass."""
    service_account_name: str | None = None
    """The pods' service account. Its token is mounted only when this is set."""
    run_as_user: Annotated[Count, Field(ge=1, le=2**31 - 1)] | None = None
    """Runs spec.image, or an engine's server, as this user and with no capabilities."""
    image_pull_secrets: list[Reference] = []
    """Secrets for pulling the images, beside the chart's."""
    volumes: list[Volume] = Field(default=[], max_length=32)
    """Claims, ConfigMaps and Secrets to mount."""

    @model_validator(mode="after")
    def _names_are_not_reserved(self) -> Self:
        if self.labels.keys() & _OUR_LABELS:
            raise ValueError(_RESERVED_LABEL)
        if self.annotations.keys() & _OUR_ANNOTATIONS:
            raise ValueError(_RESERVED_ANNOTATION)
        return self
