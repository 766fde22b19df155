"""All that a dialect knows of the server it is mounted on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from starlette.requests import Request

from wakeful_api.contract.backend import Backend


@dataclass(frozen=True, slots=True)
class Activity:
    is_sleeping: bool = False
    slots: int = 0
    """How many requests its replicas take at once."""
    busy_slots: int = 0


@dataclass(frozen=True, slots=True)
class ServedModel:
    name: str
    """What a request may call it, and what replies do call it."""
    backend: Backend
    created: int
    """Seconds since the epoch."""
    adapter: str | None = None
    """The one that the name chose, as `NAME:adapter` does."""
    activity: Activity = Activity()
    forwards: Callable[[], bool] = lambda: False
    """Whether this request goes on to an outside API, which may know fields that we do not."""


class ModelScope(Protocol):
    """The models that exist for one request's sender. Looking at them wakes nothing."""

    def models(self) -> list[ServedModel]: ...

    def find(self, name: str | None) -> ServedModel:
        """None asks for the default model. Raises `RequestError` if there is no such model."""
        ...


class ModelCatalog(Protocol):
    def admit(self, request: Request) -> ModelScope:
        """Called before the body is read. Raises `RequestError` to turn the sender away."""
        ...

    def unhealthy_reason(self, request: Request) -> str | None:
        """Why requests would not be answered now, if so. It needs no key and wakes nothing."""
        ...


def api_key(request: Request) -> str | None:
    """The key in `Authorization`, with or without `Bearer`."""
    header = request.headers.get("authorization", "").strip()
    scheme, _, rest = header.partition(" ")
    return (rest.strip() if scheme.lower() == "bearer" else header) or None
