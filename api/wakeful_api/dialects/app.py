"""Mounts the dialects over a `ModelCatalog`. The gateway and `wakeful serve` both start here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Match, Route, Router, request_response
from starlette.types import ASGIApp, Receive, Scope, Send

from wakeful_api.contract.limits import Limits
from wakeful_api.dialects.catalog import ModelCatalog
from wakeful_api.dialects.databricks.routes import DATABRICKS, WORKSPACE_ROUTES
from wakeful_api.dialects.encoding import json_response, to_json
from wakeful_api.dialects.llamacpp.routes import LLAMACPP
from wakeful_api.dialects.middleware import EntryMiddleware, ErrorFormat, ErrorMiddleware
from wakeful_api.dialects.operations import ApiCall, Dialect, ErrorFormatter, Operation, Probe
from wakeful_api.dialects.rinna import RINNA
from wakeful_api.dialects.shared_routes import CLASHES, COMMON, OPENAI
from wakeful_api.dialects.tgi.routes import TGI
from wakeful_api.http.cors import LocalOnly, allow_origins, parse_origin

DIALECTS = (OPENAI, TGI, LLAMACPP, RINNA, DATABRICKS, COMMON)
_READS = ("GET", "HEAD")


def create_app(
    directory: ModelCatalog,
    *,
    local_only: bool,
    routes: Sequence[BaseRoute] = (),
    middleware: Sequence[Middleware] = (),
    limits: Limits | None = None,
    cors_origins: Sequence[str] = (),
    home: ASGIApp | None = None,
    site: ASGIApp | None = None,
) -> ASGIApp:
    """An app for `serve_app`, with the server's own `routes` before the dialects'.

    Set `local_only` on a server that has no keys and listens on loopback. Any route or middleware
    may raise `RequestError`. Limits come from the environment unless they are given. A `site`
    gets each GET that no route claims. A browser at `/` gets that, or `home`, or the reference.
    """
    paths = _paths(directory, limits or Limits(), site or home or request_response(_show_docs))
    dialect_routes = [Route(each.path, each, methods=list(each.claims)) for each in paths]
    origins = frozenset(map(parse_origin, cors_origins))

    def error_reply_for(scope: Scope) -> ErrorFormatter:
        for path, route in zip(paths, dialect_routes, strict=True):
            if route.matches(scope)[0] is not Match.NONE:
                return path.error_response(scope["method"])
        return OPENAI.error_response

    async def unclaimed(scope: Scope, receive: Receive, send: Send) -> None:
        if site is None or scope["method"] not in _READS:
            raise HTTPException(404)
        await site(scope, receive, send)

    docs = [Route("/docs", _show_docs), Route("/openapi.json", _show_openapi)]
    everything = [*routes, *dialect_routes, *WORKSPACE_ROUTES, *docs]
    app: ASGIApp = Router(everything, redirect_slashes=False, default=unclaimed)
    app = ErrorMiddleware(LocalOnly(app, origins) if local_only else app, error_reply_for)
    for wrap, args, kwargs in reversed(middleware):
        app = ErrorMiddleware(wrap(app, *args, **kwargs), error_reply_for)
    return EntryMiddleware(allow_origins(app, origins) if origins else app)


@dataclass(slots=True)
class _Path:
    """All that the dialects declare at one path."""

    path: str
    directory: ModelCatalog
    limits: Limits
    page: ASGIApp | None
    """For a browser."""
    claims: dict[str, list[tuple[Dialect, Operation | Probe]]] = field(default_factory=dict)
    """By method. Only a clash has several."""

    def error_response(self, method: str) -> ErrorFormatter:
        if method not in self.claims:
            method = next(iter(self.claims))
        clash = CLASHES.get((method, self.path))
        return clash.error_response if clash else self.claims[method][0][0].error_response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        method = "GET" if request.method in _READS else request.method
        if self.page and method == "GET" and "text/html" in request.headers.get("accept", ""):
            reply = self.page
        else:
            reply = await self._answer(request, method)
        await reply(scope, receive, send)

    async def _answer(self, request: Request, method: str) -> Response:
        (dialect, claim), *rivals = self.claims[method]
        if isinstance(claim, Probe):
            unhealthy_reason = self.directory.unhealthy_reason(request)
            return (
                json_response(claim.ailing(unhealthy_reason), 503)
                if unhealthy_reason
                else json_response(claim.well)
            )
        call = await ApiCall.read(request, self.directory, self.limits)
        if rivals:
            fields = {name: value for name, value in call.document.items() if value is not None}
            dialect = CLASHES[method, self.path].choose(fields)
            [claim] = [each for owner, each in self.claims[method] if owner is dialect]
            assert isinstance(claim, Operation)
        ErrorFormat.of(request.scope).error_response = dialect.error_response
        return await claim.handler(call)


def _paths(directory: ModelCatalog, limits: Limits, home_page: ASGIApp) -> list[_Path]:
    paths: dict[str, _Path] = {}
    for dialect in DIALECTS:
        for claim in dialect.claims():
            for path in (claim.path, *claim.aliases):
                place = _Path(path, directory, limits, home_page if path == "/" else None)
                claims = paths.setdefault(path, place).claims.setdefault(claim.method, [])
                assert not claims or (claim.method, path) in CLASHES, f"{path} is claimed twice"
                claims.append((dialect, claim))
    return list(paths.values())


async def _show_openapi(request: Request) -> Response:
    return Response(_documents()[0], media_type="application/json")


async def _show_docs(request: Request) -> Response:
    # Its link is relative, for the sake of path prefixes.
    if request.scope["raw_path"].endswith(b"/docs/"):
        return RedirectResponse("../docs")
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return HTMLResponse(_documents()[1], headers={"Content-Security-Policy": policy})


@cache
def _documents() -> tuple[str, str]:
    """The OpenAPI document and its page. Nothing of them is imported or built before it is read."""
    from wakeful_api.dialects.reference.openapi import describe
    from wakeful_api.dialects.reference.page import render

    document = describe(DIALECTS)
    return to_json(document), render(document)
