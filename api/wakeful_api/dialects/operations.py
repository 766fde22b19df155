"""How a dialect declares a route, and what the route's handler is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from wakeful_api.contract.errors import ErrorCode, Problem, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_api.dialects.body import Body, Json, invalid_field, read_json
from wakeful_api.dialects.catalog import ModelCatalog, ModelScope, ServedModel

_BodyT = TypeVar("_BodyT", bound=Body)
# What TGI's clients and huggingface_hub send when their user names no model.
_PLACEHOLDERS = ("tgi", "dummy")


@dataclass(slots=True)
class ApiCall:
    """A request whose sender is admitted and whose body is read."""

    request: Request
    caller: ModelScope
    limits: Limits
    document: Json

    @classmethod
    async def read(cls, request: Request, directory: ModelCatalog, limits: Limits) -> Self:
        caller = directory.admit(request)
        document = await read_json(request, limits) if request.method == "POST" else {}
        return cls(request, caller, limits, document)

    def parse(self, body_type: type[_BodyT]) -> _BodyT:
        """The document ends here, or a held request would keep its ignored fields in memory."""
        document, self.document = self.document, {}
        return body_type.parse(document, self.limits)

    def model(self, name: str | None = None, adapter_id: str | None = None) -> ServedModel:
        """With the adapter that the name or `adapter_id` chose."""
        model = self.model_or_default(name) if name in _PLACEHOLDERS else self._find(name)
        if not adapter_id:
            return model
        if model.adapter not in (None, adapter_id):
            raise invalid_field(
                f"the model's name already chooses {model.adapter!r}.", "adapter_id"
            )
        return replace(model, adapter=adapter_id)

    def model_or_default(self, name: str | None) -> ServedModel:
        try:
            return self._find(name)
        except RequestError as error:
            if error.problem.code is not ErrorCode.MODEL_NOT_FOUND:
                raise
        return self._find(None)

    def _find(self, name: str | None) -> ServedModel:
        return self.caller.find(name or None)


Handler = Callable[[ApiCall], Awaitable[Response]]


@dataclass(frozen=True, slots=True)
class Operation:
    method: Literal["GET", "POST"]
    path: str
    handler: Handler
    summary: str
    body: type[Body] | None = None
    aliases: tuple[str, ...] = ()
    """More paths, which the OpenAPI document only mentions."""


@dataclass(frozen=True, slots=True)
class Probe:
    """A health check. It needs no key and wakes nothing."""

    path: str
    summary: str
    well: Json
    ailing: Callable[[str], Json]
    """The 503's document, given the cause."""
    aliases: tuple[str, ...] = ()
    method: ClassVar[str] = "GET"


ErrorFormatter = Callable[[Problem], Response]


@dataclass(frozen=True, slots=True)
class Dialect:
    name: str
    error_response: ErrorFormatter
    operations: tuple[Operation, ...] = ()
    probes: tuple[Probe, ...] = ()

    def claims(self) -> list[Operation | Probe]:
        return [*self.operations, *self.probes]
