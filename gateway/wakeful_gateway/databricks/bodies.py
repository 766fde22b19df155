"""The management API's request bodies. Unlike a dialect's, they reject any unsupported field."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from wakeful_api.dialects.body import Body, Json
from wakeful_api.resource.base import Count, matching
from wakeful_api.resource.pod import Text
from wakeful_api.resource.routing import ALL_TRAFFIC

MAX_ENTITIES = 16
MAX_TAGS = 64
_NO_PLAINTEXT = (
    "a key in plain text would have to be kept in the resource. Put it in a Secret, and give {} as"
    " {{{{secrets/scope/key}}}}"
)

Name = Annotated[
    Text, matching(r"\w[-\w.]{0,127}", "a name is at most 128 letters, digits and - _ .")
]
Amount = Annotated[Count, Field(ge=0, le=1000)]


class StrictBody(Body):
    read_only: ClassVar[tuple[str, ...]] = ()
    """Fields of a response, which a client may send back along with its changes."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_fields(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        for name, value in fields.items():
            if name.endswith("_plaintext") and value:
                advice = _NO_PLAINTEXT.format(name[:80].removesuffix("_plaintext"))
                raise ValueError(f"{name[:80]}: {advice}")
            if not (name in cls.model_fields or name in cls.read_only or _is_disabled(value)):
                raise ValueError(f"{name[:80]} is not supported here. Leave it out")
        return fields

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_defaults=True)


def _is_disabled(value: object) -> bool:
    if isinstance(value, dict):
        return value.get("enabled") is False or all(map(_is_disabled, value.values()))
    return not value


class OpenAiConfig(StrictBody):
    openai_api_key: str | None = None
    openai_api_base: str | None = None
    openai_api_type: Literal["openai", "azure", "azuread"] | None = None
    openai_api_version: str | None = None
    openai_deployment_name: str | None = None
    openai_organization: str | None = None


class BearerTokenAuth(StrictBody):
    token: str


class ApiKeyAuth(StrictBody):
    key: Annotated[str, matching(r"[-\w]{1,128}", "expected the name of a header")]
    value: str


class CustomProviderConfig(StrictBody):
    custom_provider_url: str
    bearer_token_auth: BearerTokenAuth | None = None
    api_key_auth: ApiKeyAuth | None = None


class WorkspaceConfig(StrictBody):
    databricks_workspace_url: str
    databricks_api_token: str | None = None


PROVIDER_CONFIGS = {
    "openai": "openai_config",
    "custom": "custom_provider_config",
    "databricks-model-serving": "databricks_model_serving_config",
}


class ExternalModel(StrictBody):
    name: str = Field(min_length=1, max_length=256)
    provider: str
    task: Literal["llm/v1/chat", "llm/v1/completions", "llm/v1/embeddings"]
    openai_config: OpenAiConfig | None = None
    custom_provider_config: CustomProviderConfig | None = None
    databricks_model_serving_config: WorkspaceConfig | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_provider(cls, fields: object) -> object:
        """Runs before the other checks, which would blame an unknown provider's config instead."""
        if isinstance(fields, dict) and str(fields.get("provider")) not in PROVIDER_CONFIGS:
            raise ValueError(
                "provider: expected openai, databricks-model-serving, or custom with the URL of the"
                " provider's OpenAI-compatible API"
            )
        return fields


def _float_to_int(value: object) -> object:
    """A number that has passed through a data frame may be a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


class Entity(StrictBody):
    """A served entity, or under its older names a served model."""

    read_only: ClassVar[tuple[str, ...]] = ("state", "creator", "creation_timestamp")

    name: Name | None = None
    entity_name: Annotated[
        str, matching(r"[^/@\x00-\x1f]{1,256}", "expected a registered model's name")
    ] = ""
    entity_version: Annotated[
        Text,
        BeforeValidator(_float_to_int),
        matching(r"[0-9]{1,10}", "expected a version's number"),
    ] = ""
    external_model: ExternalModel | None = None
    workload_size: str | None = None
    workload_type: str | None = None
    scale_to_zero_enabled: bool | None = None
    min_provisioned_concurrency: Amount | None = None
    max_provisioned_concurrency: Amount | None = None
    min_replicas: Amount | None = None
    max_replicas: Amount | None = None
    environment_vars: dict[str, Text] = Field(default={}, max_length=64)

    @model_validator(mode="before")
    @classmethod
    def _accept_older_names(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        fields = dict(fields)
        for suffix in ("name", "version"):
            if (old := fields.pop(f"model_{suffix}", None)) is not None:
                if fields.get(f"entity_{suffix}") not in (None, old):
                    raise ValueError(f"model_{suffix} and entity_{suffix} differ")
                fields[f"entity_{suffix}"] = old
        return fields

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        if self.external_model and (self.entity_name or self.entity_version):
            raise ValueError("give either entity_name or external_model")
        if not (self.external_model or (self.entity_name and self.entity_version)):
            raise ValueError(
                "give entity_name and entity_version (model_name and model_version), or"
                " external_model"
            )
        return self


class TrafficRoute(StrictBody):
    served_model_name: Text | None = None
    served_entity_name: Text | None = None
    traffic_percentage: Annotated[Count, Field(ge=0, le=ALL_TRAFFIC)]


class TrafficConfig(StrictBody):
    routes: list[TrafficRoute] = Field(default=[], max_length=MAX_ENTITIES)


class ConfigBody(StrictBody):
    read_only: ClassVar[tuple[str, ...]] = ("name", "config_version", "start_time")

    served_entities: list[Entity] = Field(default=[], max_length=MAX_ENTITIES)
    served_models: list[Entity] = Field(default=[], max_length=MAX_ENTITIES)
    traffic_config: TrafficConfig = TrafficConfig.model_construct()


class Tag(StrictBody):
    key: Annotated[Text, Field(min_length=1, max_length=256)]
    value: Annotated[Text, Field(max_length=256)] | None = None


class CreateBody(StrictBody):
    name: Name
    config: ConfigBody
    tags: list[Tag] = Field(default=[], max_length=MAX_TAGS)
    description: str | None = Field(default=None, max_length=4096)


class PatchTagsBody(StrictBody):
    add_tags: list[Tag] = Field(default=[], max_length=MAX_TAGS)
    delete_tags: list[Text] = Field(default=[], max_length=MAX_TAGS)
