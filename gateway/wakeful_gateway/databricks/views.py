"""An endpoint in the shape of Databricks' replies."""

from datetime import datetime

from wakeful_api.dialects.body import Json
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.routing import ALL_TRAFFIC
from wakeful_api.resource.running import REGISTRY_SCHEME
from wakeful_gateway.databricks.record import Rollout, ServingRecord
from wakeful_gateway.databricks.serving_endpoint import Deployment, Family, State, Update, state_of

_OLDER_NAMES = {"entity_name": "model_name", "entity_version": "model_version"}


def describe(family: Family, now_ms: int) -> Json:
    record = family.record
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
        "state": _readiness(family.is_ready(now_ms), family.update(now_ms)),
        "permission_level": "CAN_MANAGE",
        "route_optimized": False,
        "config": record.config and _rollout(family, record.config, now_ms),
        "pending_config": record.pending
        and _rollout(family, record.pending, now_ms) | {"start_time": record.pending.started_ms},
    }
    return _present(view)


def describe_tags(record: ServingRecord) -> list[Json]:
    return [_present({"key": key, "value": value}) for key, value in record.tags.items()]


def describe_foreign(manifest: Manifest) -> Json:
    """One that came from a manifest. Its environment is not for this API's callers to read."""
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
        entities.append(_present(entity))
    updates = {Deployment.CREATING: Update.IN_PROGRESS, Deployment.FAILED: Update.FAILED}
    update = updates.get(state.deployment, Update.NOT_UPDATING)
    created = metadata.get("creationTimestamp")
    view = {
        "name": metadata["name"],
        "id": metadata["uid"].replace("-", ""),
        "creation_timestamp": created and int(datetime.fromisoformat(created).timestamp() * 1000),
        "state": _readiness(state.deployment is Deployment.READY, update),
        "permission_level": "CAN_QUERY",
        "config": _config(entities, shares, metadata["generation"]),
    }
    return _present(view)


def _rollout(family: Family, rollout: Rollout, now_ms: int) -> Json:
    entities = [
        {"name": each.name}
        | each.entity.to_json()
        | {"state": _state(family.state(each, now_ms)), "creation_timestamp": each.created_ms}
        for each in rollout.served
    ]
    return _config(entities, {it.name: it.percentage for it in rollout.served}, rollout.version)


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


def _readiness(is_ready: bool, update: Update) -> Json:
    return {"ready": "READY" if is_ready else "NOT_READY", "config_update": update}


def _state(state: State) -> Json:
    return {"deployment": state.deployment, "deployment_state_message": state.message}


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
