"""The record that is stored in a router's annotation, and the resources that follow from it."""

import hashlib
import re
import secrets
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from wakeful_api.dialects.body import invalid_field
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import API_VERSION, GROUP, KIND, NAME_PATTERN
from wakeful_api.resource.routing import ALL_TRAFFIC
from wakeful_gateway.databricks.bodies import ConfigBody, Entity
from wakeful_gateway.databricks.settings import ManagementSettings
from wakeful_gateway.databricks.specs import member_spec
from wakeful_gateway.databricks.writer import ROUTER_LABEL

RECORD_ANNOTATION = f"{GROUP}/serving-endpoint"
_SEPARATOR = "--"
"""Only a generated name has it, so none collides with a name that is kept as given."""


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ServedEntity(_Stored):
    name: str
    entity: Entity
    percentage: int
    member: str
    created_ms: int


class ConfigVersion(_Stored):
    version: int
    started_ms: int
    served: list[ServedEntity]


class ServingRecord(_Stored):
    format: Literal[1]
    name: str
    id: str
    creator: str
    created_ms: int
    updated_ms: int
    description: str | None = None
    tags: dict[str, str | None] = {}
    config: ConfigVersion | None = None
    """The latest config whose members have all been ready."""
    pending: ConfigVersion | None = None

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.served:
            raise ValueError("it has no served entity")
        return self

    @classmethod
    def from_router(cls, manifest: Manifest) -> Self | None:
        """None unless this API made it. A copy of a router under another name is not one."""
        metadata = manifest["metadata"]
        try:
            record = cls.model_validate_json(metadata["annotations"][RECORD_ANNOTATION])
            is_router = metadata["labels"][ROUTER_LABEL] == metadata["name"]
        except (KeyError, ValidationError):
            return None
        return record if is_router and router_name(record.name) == metadata["name"] else None

    @property
    def serving(self) -> ConfigVersion:
        """Requests wait for the first config, and stay with an old one until the next is ready."""
        config = self.config or self.pending
        assert config is not None
        return config

    @property
    def served(self) -> list[ServedEntity]:
        """The entities of both configs, the pending one's first."""
        return [each for part in (self.pending, self.config) if part for each in part.served]

    def apply_to(self, router: Manifest) -> Manifest:
        """Returns the router with this record and its routes. An admin's additions are kept."""
        metadata = router["metadata"]
        text = self.model_dump_json(exclude_defaults=True)
        routes = [{"endpoint": it.member, "weight": it.percentage} for it in self.serving.served]
        return {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "metadata": metadata
            | {
                "labels": metadata.get("labels", {}) | {ROUTER_LABEL: metadata["name"]},
                "annotations": metadata.get("annotations", {}) | {RECORD_ANNOTATION: text},
            },
            "spec": router.get("spec", {}) | {"routes": routes},
        }


def member_manifest(
    router: Manifest, served: ServedEntity, settings: ManagementSettings
) -> Manifest:
    name, uid = router["metadata"]["name"], router["metadata"]["uid"]
    kind = {"apiVersion": API_VERSION, "kind": KIND}
    metadata = {
        "name": served.member,
        "namespace": settings.namespace,
        "labels": {ROUTER_LABEL: name},
        "ownerReferences": [kind | {"name": name, "uid": uid}],
    }
    return kind | {"metadata": metadata, "spec": member_spec(served.entity, settings, served.name)}


def plan_config(
    config: ConfigBody,
    router: str,
    before: ServingRecord | None,
    settings: ManagementSettings,
    now_ms: int,
) -> ConfigVersion:
    """An unchanged entity of the live config keeps its member. Raises `RequestError`."""
    live = before.config.served if before and before.config else []
    entities = _entities(config, live, settings)
    percentages = _percentages(config, list(entities))
    served = []
    for name, entity in entities.items():
        fields = {"name": name, "entity": entity, "percentage": percentages.get(name, 0)}
        fields |= {"member": _new_member_name(router, name), "created_ms": now_ms}
        for each in live:
            if each.name == name and each.entity.to_json() == entity.to_json():
                fields |= {"member": each.member, "created_ms": each.created_ms}
        served.append(ServedEntity.model_validate(fields))
    last = before and (before.pending or before.config)
    return ConfigVersion(version=last.version + 1 if last else 1, started_ms=now_ms, served=served)


def _entities(
    config: ConfigBody, live: list[ServedEntity], settings: ManagementSettings
) -> dict[str, Entity]:
    """Returns the entities by name. A config with only traffic applies to the live ones."""
    field = "served_entities" if config.served_entities else "served_models"
    given = config.served_entities or config.served_models
    older_form = [entity.to_json() for entity in config.served_models]
    if older_form and older_form != [entity.to_json() for entity in given]:
        message = "it differs from served_entities. Give one of the two."
        raise invalid_field(message, "served_models")
    if not (given or (live and config.traffic_config.routes)):
        raise invalid_field("give at least 1.", "served_entities")
    entities: dict[str, Entity] = {}
    for index, entity in enumerate(given):
        member_spec(entity, settings, f"{field}[{index}]")
        if (name := entity.name or _default_name(entity)) in entities:
            raise invalid_field(f"two entities are named {name}.", f"{field}[{index}].name")
        entities[name] = entity.model_copy(update={"name": None})
    return entities or {each.name: each.entity for each in live}


def _default_name(entity: Entity) -> str:
    """As Databricks makes it: without the catalog and schema of a three-part name."""
    if entity.external_model:
        return re.sub(r"[^-\w]", "-", entity.external_model.name)[:128]
    parts = entity.entity_name.split(".")
    model = parts[-1] if len(parts) == 3 else entity.entity_name
    return re.sub(r"[^-\w]", "-", f"{model[:112]}-{entity.entity_version}")


def _percentages(config: ConfigBody, names: list[str]) -> dict[str, int]:
    field, routes = "traffic_config.routes", config.traffic_config.routes
    if not routes and len(names) > 1:
        raise invalid_field("say how the served entities share the traffic.", field)
    percentages: dict[str, int] = {} if routes else {names[0]: ALL_TRAFFIC}
    for index, route in enumerate(routes):
        name = route.served_entity_name or route.served_model_name or ""
        if name not in names or name in percentages or route.served_model_name not in (None, name):
            message = f"name each of {', '.join(names)} at most once."
            raise invalid_field(message, f"{field}[{index}]")
        percentages[name] = route.traffic_percentage
    if (total := sum(percentages.values())) != ALL_TRAFFIC:
        raise invalid_field(f"the percentages sum to {total}, not to {ALL_TRAFFIC}.", field)
    return percentages


def is_kubernetes_name(name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, name) is not None


def router_name(name: str) -> str:
    """Kubernetes rejects capitals, underscores, dots and more than 63 characters."""
    if is_kubernetes_name(name) and _SEPARATOR not in name:
        return name
    return _generated_name(name, hashlib.sha256(name.encode()).hexdigest()[:16])


def _new_member_name(router: str, entity: str) -> str:
    """A name is never reused, so a member that was once surplus is safe to delete at any time."""
    return _generated_name(f"{router.partition(_SEPARATOR)[0]}-{entity}", secrets.token_hex(4))


def _generated_name(name: str, suffix: str) -> str:
    hint = re.sub("[^a-z0-9]+", "-", name.lower())[:44].strip("-")
    return f"{hint or 'endpoint'}{_SEPARATOR}{suffix}"
