"""The address of an external API, and the key and headers to call it with."""

from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, urlsplit

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import EXTERNAL_KEY_VARIABLE
from wakeful_api.http.urls import is_http_url
from wakeful_api.resource.engines import External
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.utils.env import read_env
from wakeful_runtime.utils.errors import invalid_spec

_OPENAI = "https://api.openai.com/v1"
_BEARER = "Authorization"
_ROUTES = ("/chat/completions", "/completions", "/embeddings")


@dataclass(frozen=True, slots=True)
class ApiAccess:
    base_url: str = field(repr=False)
    key: str = field(repr=False)
    key_header: str = _BEARER

    def __post_init__(self) -> None:
        if not (self.key.isascii() and self.key.isprintable()):
            raise invalid_spec(
                "The external API's key has a line break or a character that is not ASCII. Put"
                " nothing but the key in its Secret."
            )
        if not is_http_url(self.base_url) or "@" in urlsplit(self.base_url).netloc:
            raise invalid_spec(
                "The external API's address cannot be read. Write it like"
                " https://api.example.com/v1, with no user or password in it."
            )

    @classmethod
    def of(cls, external: External) -> Self:
        key = read_env(EXTERNAL_KEY_VARIABLE)
        if (secret := external.api_key_secret_ref) and not key:
            raise FatalError(
                FailureReason.SECRET_MISSING,
                f"The key {secret.key} of the Secret {secret.name} is empty. Put the key there.",
            )
        return cls(external.url, key, read_env("WAKEFUL_EXTERNAL_KEY_HEADER") or _BEARER)

    @classmethod
    def as_mlflow_would(cls, model: str) -> Self:
        """Reads the environment variables that MLflow's `openai` flavour reads."""
        base_url = read_env("OPENAI_API_BASE") or read_env("OPENAI_BASE_URL")
        key, kind = read_env("OPENAI_API_KEY"), read_env("OPENAI_API_TYPE")
        if not key and not base_url:
            raise FatalError(
                FailureReason.SECRET_MISSING,
                "A model of the openai flavour needs a key. Set OPENAI_API_KEY in spec.env, from a"
                " Secret, and for another API than OpenAI's set OPENAI_API_BASE too.",
            )
        if not kind.startswith("azure"):
            return cls(base_url or _OPENAI, key)
        if not (base_url and (version := read_env("OPENAI_API_VERSION"))):
            raise invalid_spec(
                "Azure's API needs OPENAI_API_BASE and OPENAI_API_VERSION. Set both in spec.env."
            )
        deployment = quote(read_env("OPENAI_DEPLOYMENT_NAME") or model, safe="")
        url = f"{base_url.rstrip('/')}/openai/deployments/{deployment}?api-version={quote(version)}"
        return cls(url, key, "api-key" if kind == "azure" else _BEARER)

    def url(self, route: str) -> str:
        """Also works if the base URL is that of one route, which people often paste instead."""
        base, mark, query = self.base_url.partition("?")
        base = base.rstrip("/")
        route_suffix = next((each for each in _ROUTES if base.endswith(each)), "")
        return f"{base.removesuffix(route_suffix)}{route}{mark}{query}"

    @property
    def headers(self) -> dict[str, str]:
        is_bearer = self.key_header.title() == _BEARER and not self.key.startswith("Bearer ")
        headers = {
            self.key_header: self.key and (f"Bearer {self.key}" if is_bearer else self.key),
            "OpenAI-Organization": read_env("OPENAI_ORGANIZATION"),
        }
        return {name: value for name, value in headers.items() if value}

    def redact(self, text: str) -> str:
        return text.replace(self.key.removeprefix("Bearer "), "***") if self.key else text
