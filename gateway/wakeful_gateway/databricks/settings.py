"""What the admin allows the management API to do."""

import os
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from wakeful_api.resource.base import parse_duration

EVERY_SCOPE = "*"
_PREFIX = "WAKEFUL_DATABRICKS_"


def _duration(text: str) -> str:
    parse_duration(text)
    return text.replace(" ", "")


class ManagementSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    namespace: str
    """The only namespace that the API reads and writes."""
    secret_scopes: Annotated[list[str], NoDecode] = []
    """The Secrets that `{{secrets/scope/key}}` may name, comma-separated."""
    closed_scopes: Annotated[list[str], NoDecode] = []
    """The Secrets that `*` in `secret_scopes` does not cover."""
    variables: Annotated[list[str], NoDecode] = []
    """More names that `environment_vars` may set."""
    idle_timeout: Annotated[str, AfterValidator(_duration)] = "5m"

    @field_validator("secret_scopes", "closed_scopes", "variables", mode="before")
    @classmethod
    def _read_list(cls, value: str | list[str]) -> list[str]:
        names = value.split(",") if isinstance(value, str) else value
        return [name.strip() for name in names if name.strip()]

    @classmethod
    def read(cls, **defaults: Any) -> Self:
        """The environment overrides `defaults`. Raises `SettingsError`."""
        unset = {name: it for name, it in defaults.items() if not os.getenv(_PREFIX + name.upper())}
        try:
            return cls(**unset)
        except ValidationError as error:
            first = error.errors()[0]
            variable = _PREFIX + str(first["loc"][0]).upper()
            raise SettingsError(f"{variable}: {first['msg']}") from None

    def is_scope(self, name: str) -> bool:
        is_open = EVERY_SCOPE in self.secret_scopes and name not in self.closed_scopes
        return is_open or name in self.secret_scopes
