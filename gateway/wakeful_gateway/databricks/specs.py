"""Builds a member's spec from a served entity, field by field, so no input is passed through."""

import math

from pydantic import ValidationError

from wakeful_api.dialects.body import invalid_field
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.running import REGISTRY_SCHEME
from wakeful_api.resource.spec import EndpointSpec
from wakeful_gateway.databricks.bodies import Entity
from wakeful_gateway.databricks.environment import OPENAI_KEY, OPENAI_URLS, build_env
from wakeful_gateway.databricks.providers import as_field_error, checked_url, external_spec
from wakeful_gateway.databricks.settings import ManagementSettings

_CONCURRENCY = 4
"""Databricks sells CPU endpoints in steps of this many requests. Here each step is a replica."""
_CPU_REPLICAS = {"SMALL": (1, 1), "MEDIUM": (2, 4), "LARGE": (4, 16)}
_GPU_REPLICAS = {"SMALL": (1, 1), "MEDIUM": (1, 4), "LARGE": (4, 8)}
_WORKLOAD_TYPES: dict[str, Manifest] = {
    "CPU": {},
    "CPU_MEDIUM": {"resources": {"requests": {"memory": "8Gi"}}},
    "CPU_LARGE": {"resources": {"requests": {"memory": "16Gi"}}},
    **{f"GPU_{size}": {"gpus": 1} for size in ("SMALL", "MEDIUM", "LARGE", "XLARGE")},
    "MULTIGPU_MEDIUM": {"gpus": 4},
    "GPU_XLARGE_8": {"gpus": 8},
}


def member_spec(entity: Entity, settings: ManagementSettings, field: str) -> Manifest:
    """Raises a `RequestError` that names the bad field by its path under `field`."""
    spec = _model_source(entity, settings, field)
    kind, kind_field = (entity.workload_type or "CPU").upper(), f"{field}.workload_type"
    if kind not in _WORKLOAD_TYPES:
        raise invalid_field(f"expected one of {', '.join(_WORKLOAD_TYPES)}.", kind_field)
    spec |= _WORKLOAD_TYPES[kind]
    if "gpus" in spec and "engine" in spec:
        raise invalid_field("an external API needs no GPU here. Ask for CPU.", kind_field)
    spec |= _scaling(entity, "gpus" in spec, field)
    spec["autoscaling"]["idleTimeout"] = settings.idle_timeout
    try:
        EndpointSpec.model_validate(spec)
    except ValidationError as error:
        raise as_field_error(error, field) from None
    return spec


def _model_source(entity: Entity, settings: ManagementSettings, field: str) -> Manifest:
    given, variables_field = entity.environment_vars, f"{field}.environment_vars"
    if entity.external_model:
        if given:
            raise invalid_field("an external model takes none.", variables_field)
        return external_spec(entity.external_model, settings, f"{field}.external_model")
    spec = {
        "model": f"{REGISTRY_SCHEME}{entity.entity_name}/{entity.entity_version}",
        "env": build_env(given, settings, variables_field),
    }
    for name in given.keys() & set(OPENAI_URLS):
        checked_url(given[name], f"{variables_field}.{name}")
    # Only the openai flavour reads these, and it runs in the light image.
    is_external = given.keys() & {OPENAI_KEY, *OPENAI_URLS}
    return spec | {"engine": Engine.EXTERNAL} if is_external else spec


def _scaling(entity: Entity, has_gpus: bool, field: str) -> Manifest:
    sizes = _GPU_REPLICAS if has_gpus else _CPU_REPLICAS
    if (size := (entity.workload_size or "Small").upper()) not in sizes:
        raise invalid_field("expected Small, Medium or Large.", f"{field}.workload_size")
    given = {
        "min_replicas": (entity.min_replicas, entity.max_replicas),
        "min_provisioned_concurrency": (
            _replicas_for(entity.min_provisioned_concurrency),
            _replicas_for(entity.max_provisioned_concurrency),
        ),
    }
    given = {name: bounds for name, bounds in given.items() if bounds != (None, None)}
    if len(given) + bool(entity.workload_size) > 1:
        message = "give one of workload_size, replicas and provisioned concurrency."
        raise invalid_field(message, field)
    name, (minimum, maximum) = next(iter(given.items()), ("", sizes[size]))
    # A size's minimum applies only without scale-to-zero. An explicit minimum always applies.
    scales_to_zero = entity.scale_to_zero_enabled
    if scales_to_zero is None:
        scales_to_zero = not (name and minimum)
    if name and minimum is not None and bool(minimum) == scales_to_zero:
        raise invalid_field("it is 0 with scale_to_zero_enabled, and only then.", f"{field}.{name}")
    minimum = 0 if scales_to_zero else minimum or 1
    maximum = max(minimum, 1) if maximum is None else maximum
    if maximum < max(minimum, 1):
        max_field = f"{field}.{name.replace('min', 'max')}"
        raise invalid_field("it is 0, or below the minimum.", max_field)
    autoscaling = {"minReplicas": minimum, "maxReplicas": maximum}
    if not has_gpus or name == "min_provisioned_concurrency":
        autoscaling["targetConcurrency"] = _CONCURRENCY
    return {"scaleToZero": scales_to_zero, "autoscaling": autoscaling}


def _replicas_for(concurrency: int | None) -> int | None:
    return None if concurrency is None else math.ceil(concurrency / _CONCURRENCY)
