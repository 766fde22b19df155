"""What every request gets, whatever its route: a tidy path, an id, and an answer to any error.

Starlette's own error handling puts three coroutines around each streamed chunk. This puts none.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from wakeful_api.contract.errors import ErrorCode, Problem, RequestError
from wakeful_api.dialects.encoding import problem_of
from wakeful_api.dialects.operations import ErrorFormatter
from wakeful_api.telemetry.context import current_context
from wakeful_api.telemetry.middleware import TelemetryMiddleware

logger = logging.getLogger(__name__)

_EXCHANGE = "wakeful.exchange"
_SLASHES = re.compile("//+")


@dataclass(slots=True)
class ErrorFormat:
    error_response: ErrorFormatter | None = None
    """Set once it is known whose request this is."""

    @staticmethod
    def of(scope: Scope) -> "ErrorFormat":
        exchange: ErrorFormat = scope[_EXCHANGE]
        return exchange


class EntryMiddleware:
    """Clients glue base URLs to paths as typed, and many do not repeat a POST on a redirect."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = TelemetryMiddleware(app)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["path"] = _SLASHES.sub("/", scope["path"]).removesuffix("/") or "/"
        scope[_EXCHANGE] = ErrorFormat()
        # With this, Starlette's routes raise their 404s and 405s, and do not answer them in text.
        scope["app"] = self
        await self._app(scope, receive, send)


class ErrorMiddleware:
    def __init__(self, app: ASGIApp, error_reply_for: Callable[[Scope], ErrorFormatter]) -> None:
        self._app = app
        self._error_reply_for = error_reply_for

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except Exception as error:
            if (context := current_context()) and context.status:
                raise
            error_response = ErrorFormat.of(scope).error_response or self._error_reply_for(scope)
            if isinstance(error, HTTPException):
                reply = error_response(_no_route(scope, error))
                reply.headers.update(error.headers or {})
            else:
                if not isinstance(error, RequestError):
                    logger.exception("The request failed")
                reply = error_response(problem_of(error))
            await reply(scope, receive, send)


def _no_route(scope: Scope, error: HTTPException) -> Problem:
    path = scope["path"][:200]
    if allowed := (error.headers or {}).get("Allow"):
        message = f"{path} takes {allowed}, not {scope['method']}."
        return Problem(code=ErrorCode.METHOD_NOT_ALLOWED, message=message)
    message = f"There is no route {path}. Chat is at /v1/chat/completions, and /docs has the rest."
    return Problem(code=ErrorCode.NOT_FOUND, message=message)
