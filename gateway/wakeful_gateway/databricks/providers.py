"""Translates Databricks' `external_model` into the spec of an `engine: external` endpoint."""

import re
from typing import NamedTuple
from urllib.parse import quote

from pydantic import ValidationError

from wakeful_api.contract.errors import RequestError
from wakeful_api.dialects.body import invalid_field
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.engines import Engine, External
from wakeful_gateway.databricks.bodies import (
    PROVIDER_CONFIGS,
    CustomProviderConfig,
    ExternalModel,
    OpenAiConfig,
    WorkspaceConfig,
)
from wakeful_gateway.databricks.environment import literal_env, plain_text, secret_ref
from wakeful_gateway.databricks.settings import ManagementSettings

_OPENAI_URL = "https://api.openai.com/v1"
_KEY_HEADER = "WAKEFUL_EXTERNAL_KEY_HEADER"
_ROUTE = re.compile(r"/(chat/completions|completions|embeddings)/?(?=$|\?)")


class _ProviderApi(NamedTuple):
    url: str
    key: str | None
    key_field: str
    variables: dict[str, str | None]


def external_spec(model: ExternalModel, settings: ManagementSettings, field: str) -> Manifest:
    expected = PROVIDER_CONFIGS[model.provider]
    for name in PROVIDER_CONFIGS.values():
        if (getattr(model, name) is None) == (name == expected):
            message = f"the provider {model.provider} takes {expected}."
            raise invalid_field(message, f"{field}.{name}")
    field = f"{field}.{expected}"
    match getattr(model, expected):
        case OpenAiConfig() as config:
            api = _openai(config, field)
        case CustomProviderConfig() as config:
            api = _custom(config, field)
        case config:
            api = _workspace(config, field)
    external: Manifest = {"url": api.url}
    if api.key is not None:
        key_field = f"{field}.{api.key_field}"
        external["apiKeySecretRef"] = secret_ref(api.key, settings, key_field)
    env = [literal_env(name, value) for name, value in api.variables.items() if value]
    return {"engine": Engine.EXTERNAL, "model": model.name, "external": external, "env": env}


def as_field_error(error: ValidationError, field: str) -> RequestError:
    return invalid_field(f"{error.errors()[0]['msg'].removeprefix('Value error, ')}.", field)


def checked_url(text: str, field: str) -> str:
    try:
        return External(url=plain_text(text, field)).url.rstrip("/")
    except ValidationError as error:
        raise as_field_error(error, field) from None


def _openai(config: OpenAiConfig, field: str) -> _ProviderApi:
    is_azure = config.openai_api_type in ("azure", "azuread")
    for name in ("openai_api_version", "openai_deployment_name", "openai_api_base"):
        if is_azure and not getattr(config, name):
            raise invalid_field("Azure needs it.", f"{field}.{name}")
        if not is_azure and getattr(config, name) and name != "openai_api_base":
            message = "it applies only to an openai_api_type of Azure's."
            raise invalid_field(message, f"{field}.{name}")

    def text(name: str) -> str:
        return plain_text(getattr(config, name) or "", f"{field}.{name}")

    url = checked_url(config.openai_api_base or _OPENAI_URL, f"{field}.openai_api_base")
    if is_azure:
        url += f"/openai/deployments/{quote(text('openai_deployment_name'), safe='')}"
        url += f"?api-version={quote(text('openai_api_version'), safe='')}"
    variables = {
        _KEY_HEADER: "api-key" if config.openai_api_type == "azure" else None,
        "OPENAI_ORGANIZATION": text("openai_organization"),
    }
    return _ProviderApi(url, config.openai_api_key, "openai_api_key", variables)


def _custom(config: CustomProviderConfig, field: str) -> _ProviderApi:
    """Databricks is given the URL of one route, and the replica wants their base."""
    url = _ROUTE.sub("", checked_url(config.custom_provider_url, f"{field}.custom_provider_url"))
    bearer, header = config.bearer_token_auth, config.api_key_auth
    if bearer and header:
        raise invalid_field("give either this or bearer_token_auth.", f"{field}.api_key_auth")
    if header:
        return _ProviderApi(url, header.value, "api_key_auth.value", {_KEY_HEADER: header.key})
    return _ProviderApi(url, bearer.token if bearer else None, "bearer_token_auth.token", {})


def _workspace(config: WorkspaceConfig, field: str) -> _ProviderApi:
    url = checked_url(config.databricks_workspace_url, f"{field}.databricks_workspace_url")
    url = f"{url.removesuffix('/serving-endpoints')}/serving-endpoints"
    return _ProviderApi(url, config.databricks_api_token, "databricks_api_token", {})
