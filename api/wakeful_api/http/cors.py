"""Decides which web pages may call a server: CORS, and a guard for servers without API keys."""

from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.http.server import is_loopback

ANY_ORIGIN = "*"
_DEFAULT_PORTS = {"http": 80, "https": 443}


def parse_origin(text: str) -> str:
    """Normalizes an origin to the form that browsers send. Raises `ValueError`."""
    if (text := text.strip()) == ANY_ORIGIN:
        return text
    with suppress(ValueError):
        url = urlsplit(text)
        is_bare = url.path in ("", "/") and not (url.query or url.fragment or url.username)
        if url.scheme and url.hostname and is_bare and "*" not in text:
            host = url.hostname.encode("idna").decode()
            host = f"[{host}]" if ":" in host else host
            port = "" if url.port in (None, _DEFAULT_PORTS.get(url.scheme)) else f":{url.port}"
            return f"{url.scheme}://{host}{port}"
    raise ValueError(
        f"{text!r} is not an origin: write it as https://app.example.com, or * for all"
    )


def allow_origins(app: ASGIApp, origins: Collection[str]) -> ASGIApp:
    """Cookies are not allowed: a page must send a key like any other client."""
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["*"],
        allow_private_network=True,
    )


class LocalOnly:
    """Refuses web pages, except those of `origins`, on a loopback server that has no keys.

    A page can post to loopback, which shows in `Origin`, or use DNS rebinding, which shows in
    `Host`.
    """

    def __init__(self, app: ASGIApp, origins: Collection[str]) -> None:
        self._app = app
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if "host" in headers and not _is_local("//" + headers["host"]):
            raise _forbidden("Host", "")
        if "origin" in headers and not self._is_allowed(headers["origin"]):
            raise _forbidden("Origin", ", or be among its CORS origins")
        await self._app(scope, receive, send)

    def _is_allowed(self, origin: str) -> bool:
        return ANY_ORIGIN in self._origins or origin in self._origins or _is_local(origin)


def _is_local(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def _forbidden(header: str, alternative: str) -> RequestError:
    message = (
        f"This server has no API keys, so the {header} header must name this machine, "
        f"as localhost or 127.0.0.1 does{alternative}."
    )
    return RequestError(ErrorCode.FORBIDDEN, message)
