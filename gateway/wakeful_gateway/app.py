"""The gateway's two sets of routes: the public one, and the one for the cluster's own use."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from wakeful_api.console.routes import console_routes, to_console
from wakeful_api.console.view import ConsoleSource
from wakeful_api.contract.base import NDJSON
from wakeful_api.contract.demand import DEMAND_PATH
from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.signing import Verifier
from wakeful_api.dialects.app import create_app
from wakeful_api.http.responses import StreamResponse, metrics_response
from wakeful_api.http.server import is_loopback
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_gateway.balancer.manager import Fleet
from wakeful_gateway.budget import MeterBodies
from wakeful_gateway.jobs.api.routes import OpenDesk, job_route
from wakeful_gateway.metrics import CountResponses, GatewayMetrics
from wakeful_gateway.proxy.directory import EndpointPrefix, GatewayDirectory

if TYPE_CHECKING:
    from wakeful_gateway.databricks.management import Management


def public_app(
    directory: GatewayDirectory,
    metrics: GatewayMetrics,
    console: ConsoleSource,
    open_desk: OpenDesk | None,
    management: "Management | None",
) -> ASGIApp:
    settings = directory.settings

    async def list_endpoints(request: Request) -> Response:
        return JSONResponse({"items": list(map(_item, directory.admit(request).endpoints()))})

    async def show_endpoint(request: Request) -> Response:
        return JSONResponse(_item(directory.admit(request).endpoint(request.path_params["name"])))

    return create_app(
        management.directory(directory) if management else directory,
        local_only=directory.keys is None and is_loopback(settings.host),
        cors_origins=settings.cors_origins,
        home=to_console,
        routes=[
            *console_routes(console),
            Route("/endpoints", list_endpoints),
            Route("/endpoints/{name}", show_endpoint),
            job_route(directory, open_desk),
            *(management.routes(directory, metrics) if management else ()),
        ],
        middleware=[
            Middleware(CountResponses, metrics),
            Middleware(MeterBodies, directory.fleet.budget),
            Middleware(EndpointPrefix, directory),
        ],
    )


def internal_app(
    fleet: Fleet, metrics: GatewayMetrics, verifier: Verifier, is_ready: Callable[[], bool]
) -> Starlette:
    async def show_metrics(request: Request) -> Response:
        return metrics_response(metrics.registry)

    async def stream_demand(request: Request) -> Response:
        try:
            verifier.check(request.headers.get("authorization"))
        except RequestError as error:
            problem = error.problem
            return Response(problem.to_line(), problem.http_status, media_type="application/json")
        return StreamResponse(fleet.reports(), NDJSON)

    return Starlette(
        routes=[
            _health_route("/healthz", lambda: True),
            _health_route("/readyz", is_ready),
            Route("/metrics", show_metrics),
            Route(DEMAND_PATH, stream_demand),
        ]
    )


def _health_route(path: str, is_well: Callable[[], bool]) -> Route:
    async def answer(request: Request) -> Response:
        if is_well():
            return JSONResponse({"status": "ok"})
        return JSONResponse({"status": "unavailable"}, 503)

    return Route(path, answer)


def _item(endpoint: InferenceEndpoint) -> Manifest:
    return {**endpoint.key._asdict(), "status": endpoint.status.to_manifest()}
