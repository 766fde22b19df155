"""Renders endpoints in the shape of Databricks' responses."""

from datetime import datetime

from wakeful_api.dialects.body import Json
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.routing import ALL_TRAFFIC
from wakeful_api.resource.running import REGISTRY_SCHEME
from wakeful_gateway.databricks.record import ConfigVersion, ServingRecord
from wakeful_gateway.databricks.serving_endpoint import (
    DeploymentState,
    EntityState,
    ServingEndpoint,
    UpdateState,
    state_of,
)

_OLDER_NAMES = {"entity_name": "model_name", "entity_version": "model_version"}
_UPDATE_STATES = {
    DeploymentState.CREATING: UpdateState.IN_PROGRESS,
    DeploymentState.FAILED: UpdateState.FAILED,
}


def describe(endpoint: ServingEndpoint, now_ms: int) -> Json:
    record, pending = endpoint.record, endpoint.record.pending
    external = record.serving.served[0].entity.external_model
    view = {
        "name": record.name,
        "id": record.id,
        "creator": record.creator,
        "creation_timestamp": record.created_ms,
        "last_updated_timestamp": record.updated_ms,
        "description": record.description,
        "task": external and external.task,
        "tags": describe_tags(record),
        "state": _readiness(endpoint.is_ready(now_ms), endpoint.update_state(now_ms)),
        "permission_level": "CAN_MANAGE",
        "route_optimized": False,
        "config": record.config and _config_version(endpoint, record.config, now_ms),
        "pending_config": pending
        and _config_version(endpoint, pending, now_ms) | {"start_time": pending.started_ms},
    }
    return _without_none(view)


def describe_tags(record: ServingRecord) -> list[Json]:
    return [_without_none({"key": key, "value": value}) for key, value in record.tags.items()]


def describe_unmanaged(manifest: Manifest) -> Json:
    """Describes an endpoint that came from a manifest, leaving out its private environment."""
    metadata, spec, state = manifest["metadata"], manifest["spec"], state_of(manifest)
    shares = {route["endpoint"]: route["weight"] for route in spec.get("routes", ())}
    entities: list[Json] = [{"name": name} for name in shares]
    if (own := ALL_TRAFFIC - sum(shares.values())) or "model" in spec:
        shares[metadata["name"]] = own
        model, version = spec.get("model"), None
        if model and model.startswith(REGISTRY_SCHEME):
            model, _, version = model.removeprefix(REGISTRY_SCHEME).partition("/")
        entity = {"name": metadata["name"], "entity_name": model, "entity_version": version or None}
        entity |= {"scale_to_zero_enabled": spec.get("scaleToZero", True), "state": _state(state)}
        entities.append(_without_none(entity))
    update = _UPDATE_STATES.get(state.deployment, UpdateState.NOT_UPDATING)
    created = metadata.get("creationTimestamp")
    view = {
        "name": metadata["name"],
        "id": metadata["uid"].replace("-", ""),
        "creation_timestamp": created and int(datetime.fromisoformat(created).timestamp() * 1000),
        "state": _readiness(state.deployment is DeploymentState.READY, update),
        "permission_level": "CAN_QUERY",
        "config": _config(entities, shares, metadata["generation"]),
    }
    return _without_none(view)


def _config_version(endpoint: ServingEndpoint, config: ConfigVersion, now_ms: int) -> Json:
    entities = [
        {"name": each.name}
        | each.entity.to_json()
        | {"state": _state(endpoint.state(each, now_ms)), "creation_timestamp": each.created_ms}
        for each in config.served
    ]
    return _config(entities, {it.name: it.percentage for it in config.served}, config.version)


def _config(entities: list[Json], shares: dict[str, int], version: int) -> Json:
    models = [{_OLDER_NAMES.get(key, key): value for key, value in it.items()} for it in entities]
    routes = [
        {"served_model_name": name, "served_entity_name": name, "traffic_percentage": percentage}
        for name, percentage in shares.items()
    ]
    return {
        "served_entities": entities,
        "served_models": models,
        "traffic_config": {"routes": routes},
        "config_version": version,
    }


def _readiness(is_ready: bool, update: UpdateState) -> Json:
    return {"ready": "READY" if is_ready else "NOT_READY", "config_update": update}


def _state(state: EntityState) -> Json:
    return {"deployment": state.deployment, "deployment_state_message": state.message}


def _without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
