"""The routes under /api/2.0/serving-endpoints. Success is always a 200 with a JSON object."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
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
from wakeful_gateway.databricks.bodies import ConfigBody, CreateBody, PatchTagsBody, StrictBody
from wakeful_gateway.databricks.operations import ConflictError, ServingOperations
from wakeful_gateway.databricks.reconciler import now_ms
from wakeful_gateway.databricks.serving_endpoint import ServingEndpoint
from wakeful_gateway.databricks.views import describe, describe_tags, describe_unmanaged

logger = logging.getLogger(__name__)

ROOT = "/api/2.0/serving-endpoints"
MAX_BODY_BYTES = 2**16
"""Two configs and the tags must fit in a resource's annotations, which hold 256 KiB."""
_BodyT = TypeVar("_BodyT", bound=StrictBody)
_Handler = Callable[[ServingOperations, Request], Awaitable[Json | Response]]


def management_routes(
    admit: Callable[[Request], ServingOperations], registry: CollectorRegistry
) -> list[Route]:
    limits = Limits()

    def route(methods: str, path: str, handler: _Handler) -> Route:
        async def respond(request: Request) -> Response:
            ErrorFormat.of(request.scope).error_response = error_response
            try:
                result = await handler(admit(request), request)
            except ConflictError as error:
                document = {"error_code": error.code, "message": str(error)}
                return json_response(document, error.status)
            except KubeError as error:
                logger.warning("%s %s failed: %s", request.method, ROOT + path, error)
                raise _as_request_error(error) from None
            return result if isinstance(result, Response) else json_response(result)

        return Route(ROOT + path, respond, methods=methods.split())

    return [
        route("POST", "", partial(_create, limits)),
        route("GET", "", _list),
        route("GET", "/{name}", _get),
        route("DELETE", "/{name}", _delete),
        route("PUT", "/{name}/config", partial(_update_config, limits)),
        route("PATCH", "/{name}/tags", partial(_patch_tags, limits)),
        route("GET", "/{name}/metrics", partial(_metrics, registry)),
        route("GET", "/{name}/served-models/{entity}/logs", _logs),
        route("GET", "/{name}/served-models/{entity}/build-logs", _build_logs),
        route("GET POST PUT PATCH DELETE", "/{rest:path}", _unsupported),
    ]


async def _create(limits: Limits, operations: ServingOperations, request: Request) -> Json:
    return _view(await operations.create(await _read(request, CreateBody, limits)))


async def _list(operations: ServingOperations, request: Request) -> Json:
    return {"endpoints": [_view(each) for each in await operations.list_all()]}


async def _get(operations: ServingOperations, request: Request) -> Json:
    return _view(await operations.get(request.path_params["name"]))


async def _delete(operations: ServingOperations, request: Request) -> Json:
    await operations.delete(request.path_params["name"])
    return {}


async def _update_config(limits: Limits, operations: ServingOperations, request: Request) -> Json:
    config = await _read(request, ConfigBody, limits)
    return _view(await operations.update_config(request.path_params["name"], config))


async def _patch_tags(limits: Limits, operations: ServingOperations, request: Request) -> Json:
    body = await _read(request, PatchTagsBody, limits)
    return {"tags": describe_tags(await operations.patch_tags(request.path_params["name"], body))}


async def _metrics(
    registry: CollectorRegistry, operations: ServingOperations, request: Request
) -> Response:
    found = await operations.get(request.path_params["name"])
    manifests = [found] if isinstance(found, dict) else [found.router, *found.members.values()]
    names = {each["metadata"]["name"] for each in manifests}
    page = CollectorRegistry()
    page.register(_EndpointFilter(registry, operations.settings.namespace, names))
    return metrics_response(page)


async def _logs(operations: ServingOperations, request: Request) -> Json:
    member, state = await _member_and_state(operations, request)
    return {"logs": await operations.writer.log(member) or f"No replica has a log. {state}"}


async def _build_logs(operations: ServingOperations, request: Request) -> Json:
    _, state = await _member_and_state(operations, request)
    return {"logs": f"No image is built: the model is loaded as it is. {state}"}


async def _unsupported(operations: ServingOperations, request: Request) -> Json:
    path = request.scope["path"][:200]
    message = f"{request.method} {path} is not supported here. See docs/databricks.md."
    raise RequestError(ErrorCode.NOT_SUPPORTED, message)


async def _read(request: Request, body_type: type[_BodyT], limits: Limits) -> _BodyT:
    try:
        body = await read_body(request, MAX_BODY_BYTES)
    except RequestError as error:
        if error.problem.code is not ErrorCode.TOO_LARGE:
            raise
        message = f"The body of a management call may have {MAX_BODY_BYTES} bytes."
        raise RequestError(ErrorCode.TOO_LARGE, message) from None
    return body_type.parse(parse_json(body, limits.max_json_depth), limits)


def _view(found: ServingEndpoint | Manifest) -> Json:
    return describe_unmanaged(found) if isinstance(found, dict) else describe(found, now_ms())


async def _member_and_state(operations: ServingOperations, request: Request) -> tuple[str, str]:
    """Returns the member that serves the path's entity, and a line that describes its state."""
    endpoint = await operations.get_managed(request.path_params["name"])
    for served in endpoint.record.served:
        if served.name == request.path_params["entity"]:
            state = endpoint.state(served, now_ms())
            return served.member, f"{state.deployment} {state.message}".strip() + "\n"
    names = ", ".join(dict.fromkeys(each.name for each in endpoint.record.served))
    raise RequestError(ErrorCode.NOT_FOUND, f"There is no such served model. Choose from: {names}.")


def _as_request_error(error: KubeError) -> RequestError:
    if error.status == HTTPStatus.TOO_MANY_REQUESTS or not 400 <= error.status < 500:
        message = f"The change cannot be stored or read now: {error}"
        return RequestError(ErrorCode.GATEWAY_STARTING, message, retry_after_s=1)
    is_denied = error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    code = ErrorCode.FORBIDDEN if is_denied else ErrorCode.INVALID_REQUEST
    return RequestError(code, f"The cluster refused: {error}")


@dataclass(frozen=True, eq=False)
class _EndpointFilter:
    """A collector that has only the named endpoints' series."""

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
