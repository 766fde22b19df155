"""Calls to the server on loopback."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from pydantic_core import from_json, to_json

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_runtime.server.backend import STOPPED

_MOST_CHARACTERS = 500
_HEALTH_TIMEOUT_S = 5

Refuse = Callable[[int, Any], RequestError]
"""Words a reply's status and its JSON, or its text, as the request's error."""


def refusal(status: int, said: Any) -> RequestError:
    """For errors in OpenAI's shape."""
    error = said.get("error", said) if isinstance(said, dict) else said
    words = str(error.get("message", error) if isinstance(error, dict) else error)
    words = words[:_MOST_CHARACTERS].strip().rstrip(".")
    if status in (400, 422):
        return RequestError(ErrorCode.INVALID_REQUEST, f"The engine refused it: {words}.")
    if status == 501:
        return RequestError(ErrorCode.NOT_SUPPORTED, f"The engine cannot do that: {words}.")
    return RequestError(ErrorCode.INTERNAL, f"The engine failed with status {status}: {words}.")


class ServerClient:
    """A broken connection is `replica_lost`, on which the gateway has another replica go on."""

    def __init__(self, port: int, key: str, refuse: Refuse = refusal) -> None:
        self._refuse = refuse
        self._session = aiohttp.ClientSession(
            f"http://127.0.0.1:{port}",
            # A server may close an idle connection just as it is used again.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(),
            headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
            skip_auto_headers=["Accept-Encoding"],
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def is_healthy(self) -> bool:
        timeout = aiohttp.ClientTimeout(total=_HEALTH_TIMEOUT_S)
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self._session.get("/health", timeout=timeout) as reply:
                return reply.status == 200
        return False

    async def call(self, path: str, body: object = None) -> Any:
        """Gives the reply's JSON. With no body it is a GET."""
        async with self._reply(path, body) as reply:
            return _parsed(await reply.read())

    async def stream(self, path: str, body: object) -> AsyncGenerator[Any, None]:
        """Gives the JSON of each server-sent event. Closing it cancels the server's work."""
        async with self._reply(path, body) as reply:
            rest = b""
            while chunk := await reply.content.readany():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data: {"):
                        event = _parsed(line[6:])
                        if error := event.get("error"):
                            code = error.get("code") if isinstance(error, dict) else None
                            raise self._refuse(code if isinstance(code, int) else 500, event)
                        yield event

    @asynccontextmanager
    async def _reply(self, path: str, body: object) -> AsyncIterator[aiohttp.ClientResponse]:
        method, data = ("GET", None) if body is None else ("POST", to_json(body))
        if self._session.closed:
            raise RequestError.from_problem(STOPPED)
        try:
            async with self._session.request(method, path, data=data) as reply:
                if reply.status != 200:
                    said: Any = (await reply.read()).decode(errors="replace")
                    with suppress(ValueError):
                        said = json.loads(said)
                    raise self._refuse(reply.status, said)
                yield reply
        except aiohttp.ClientError:
            raise RequestError.from_problem(STOPPED) from None


def _parsed(text: bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return json.loads(text.decode(errors="replace"))
