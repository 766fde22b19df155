"""The routes under /api/2.0/serving-endpoints. Success is always a 200 with a JSON object."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import Metric
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_api.dialects.body import Json, parse_json
from wakeful_api.dialects.databricks.errors import error_response
from wakeful_api.dialects.encoding import json_response
from wakeful_api.dialects.middleware import ErrorFormat
from wakeful_api.http.responses import metrics_response, read_body
from wakeful_api.kube import KubeError
from wakeful_api.resource.base import Manifest
from wakeful_gateway.databricks.bodies import Config, Creation, Part, Retagging
from wakeful_gateway.databricks.operations import Conflict, Desk
from wakeful_gateway.databricks.reconciler import now_ms
from wakeful_gateway.databricks.record import Served
from wakeful_gateway.databricks.serving_endpoint import Family
from wakeful_gateway.databricks.views import describe, describe_foreign, describe_tags

logger = logging.getLogger(__name__)

ROOT = "/api/2.0/serving-endpoints"
MAX_BODY_BYTES = 2**16
"""Two configs and the tags must fit in a resource's annotations, which hold 256 KiB."""
_PartT = TypeVar("_PartT", bound=Part)
_Handler = Callable[[Desk, Request], Awaitable[Response]]


@dataclass(frozen=True)
class ManagementRoutes:
    admit: Callable[[Request], Desk]
    registry: CollectorRegistry
    limits: Limits

    def all(self) -> list[Route]:
        return [
            self._route("POST", "", self._create),
            self._route("GET", "", self._list),
            self._route("GET", "/{name}", self._get),
            self._route("DELETE", "/{name}", self._delete),
            self._route("PUT", "/{name}/config", self._configure),
            self._route("PATCH", "/{name}/tags", self._retag),
            self._route("GET", "/{name}/metrics", self._metrics),
            self._route("GET", "/{name}/served-models/{entity}/logs", self._logs),
            self._route("GET", "/{name}/served-models/{entity}/build-logs", self._build_logs),
            self._route("GET POST PUT PATCH DELETE", "/{rest:path}", _refuse),
        ]

    def _route(self, methods: str, path: str, handler: _Handler) -> Route:
        async def answer(request: Request) -> Response:
            ErrorFormat.of(request.scope).error_response = error_response
            try:
                return await handler(self.admit(request), request)
            except Conflict as conflict:
                document = {"error_code": conflict.code, "message": str(conflict)}
                return json_response(document, conflict.status)
            except KubeError as error:
                logger.warning("%s %s failed: %s", request.method, ROOT + path, error)
                raise _explain(error) from None

        return Route(ROOT + path, answer, methods=methods.split())

    async def _read(self, request: Request, body_type: type[_PartT]) -> _PartT:
        try:
            body = await read_body(request, MAX_BODY_BYTES)
        except RequestError as error:
            if error.problem.code is not ErrorCode.TOO_LARGE:
                raise
            message = f"The body of a management call may have {MAX_BODY_BYTES} bytes."
            raise RequestError(ErrorCode.TOO_LARGE, message) from None
        return body_type.parse(parse_json(body, self.limits.max_json_depth), self.limits)

    async def _create(self, desk: Desk, request: Request) -> Response:
        family = await desk.create(await self._read(request, Creation))
        return json_response(describe(family, now_ms()))

    async def _list(self, desk: Desk, request: Request) -> Response:
        return json_response({"endpoints": [_view(each) for each in await desk.everything()]})

    async def _get(self, desk: Desk, request: Request) -> Response:
        return json_response(_view(await desk.look_up(request.path_params["name"])))

    async def _delete(self, desk: Desk, request: Request) -> Response:
        await desk.delete(request.path_params["name"])
        return json_response({})

    async def _configure(self, desk: Desk, request: Request) -> Response:
        config = await self._read(request, Config)
        return json_response(_view(await desk.configure(request.path_params["name"], config)))

    async def _retag(self, desk: Desk, request: Request) -> Response:
        record = await desk.retag(request.path_params["name"], await self._read(request, Retagging))
        return json_response({"tags": describe_tags(record)})

    async def _metrics(self, desk: Desk, request: Request) -> Response:
        found = await desk.look_up(request.path_params["name"])
        manifests = [found.front, *found.members.values()] if isinstance(found, Family) else [found]
        names = {each["metadata"]["name"] for each in manifests}
        page = CollectorRegistry()
        page.register(_Excerpt(self.registry, desk.settings.namespace, names))
        return metrics_response(page)

    async def _logs(self, desk: Desk, request: Request) -> Response:
        family, served = await _served(desk, request)
        log = await desk.writer.log(served.member)
        return json_response({"logs": log or f"No replica has a log. {_story(family, served)}"})

    async def _build_logs(self, desk: Desk, request: Request) -> Response:
        story = _story(*await _served(desk, request))
        return json_response({"logs": f"No image is built: the model is loaded as it is. {story}"})


async def _refuse(desk: Desk, request: Request) -> Response:
    path = request.scope["path"][:200]
    message = f"{request.method} {path} is not supported here. See docs/call/databricks.md."
    raise RequestError(ErrorCode.NOT_SUPPORTED, message)


def _view(found: Family | Manifest) -> Json:
    return describe(found, now_ms()) if isinstance(found, Family) else describe_foreign(found)


async def _served(desk: Desk, request: Request) -> tuple[Family, Served]:
    family = await desk.own(request.path_params["name"])
    for served in family.record.served:
        if served.name == request.path_params["entity"]:
            return family, served
    names = ", ".join(dict.fromkeys(each.name for each in family.record.served))
    raise RequestError(ErrorCode.NOT_FOUND, f"There is no such served model. Choose from: {names}.")


def _story(family: Family, served: Served) -> str:
    state = family.state(served, now_ms())
    return f"{state.deployment} {state.message}".strip() + "\n"


def _explain(error: KubeError) -> RequestError:
    if error.status == HTTPStatus.TOO_MANY_REQUESTS or not 400 <= error.status < 500:
        message = f"The change cannot be stored or read now: {error}"
        return RequestError(ErrorCode.GATEWAY_STARTING, message, retry_after_s=1)
    is_denied = error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    code = ErrorCode.FORBIDDEN if is_denied else ErrorCode.INVALID_REQUEST
    return RequestError(code, f"The cluster refused: {error}")


@dataclass(frozen=True, eq=False)
class _Excerpt:
    """The series of some endpoints."""

    registry: CollectorRegistry
    namespace: str
    names: set[str]

    def collect(self) -> Iterator[Metric]:
        for metric in self.registry.collect():
            metric.samples = [
                sample
                for sample in metric.samples
                if sample.labels.get("namespace") == self.namespace
                and sample.labels.get("endpoint") in self.names
            ]
            if metric.samples:
                yield metric
