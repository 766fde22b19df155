"""The HTTP calls to an outside API."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from wakeful_api.contract.errors import RequestError
from wakeful_runtime.backends.external.access import ApiAccess
from wakeful_runtime.backends.external.errors import ApiError, upstream_error
from wakeful_runtime.server.backend import STOPPED

logger = logging.getLogger(__name__)

Json = dict[str, Any]

_ATTEMPTS = 5
_CONNECT_S = 10
_MOST_REPLY_BYTES = 256 * 2**20
_MOST_EVENT_BYTES = 16 * 2**20
_MOST_ERROR_BYTES = 2**20
# After a longer one the API is asked again by each call, lest one bad header shut the endpoint.
_LONGEST_SHARED_PAUSE_S = 60


class ExternalClient:
    def __init__(self, access: ApiAccess, *, silence_s: float, patience_s: float) -> None:
        """A call waits out `Retry-After` for up to `patience_s` in all."""
        self._access, self._silence_s, self._patience_s = access, silence_s, patience_s
        self._clock = asyncio.get_running_loop().time
        self._pauses: dict[str, tuple[float, ApiError]] = {}
        self._quirks = frozenset[str]()
        address = urlsplit(access.base_url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"User-Agent": "wakeful", **access.headers},
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_S, sock_read=silence_s),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=None if proxy_bypass(address.netloc) else getproxies().get(address.scheme),
        )

    async def close(self) -> None:
        await self._session.close()

    async def call(self, route: str, body: Json) -> AsyncGenerator[Json, None]:
        """The events of a stream, or the one document of a whole reply. Closing it hangs up."""
        has_begun = False
        try:
            async with await self._accepted(route, body) as reply:
                has_begun = True
                if reply.content_type != "text/event-stream":
                    yield self._document(await _read(reply, _MOST_REPLY_BYTES))
                    return
                async for event in _events(reply.content.iter_any()):
                    yield self._document(event)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._explain(error, has_begun) from None
        except RuntimeError:
            if not self._session.closed:
                raise
            raise RequestError.from_problem(STOPPED) from None

    async def _accepted(self, route: str, body: Json) -> aiohttp.ClientResponse:
        deadline, quirks = self._clock() + self._patience_s, self._quirks
        post = partial(self._session.post, self._access.url(route), allow_redirects=False)
        for attempt in range(1, _ATTEMPTS + 1):
            await self._sit_out_pause(route, deadline)
            try:
                reply = await post(json=_suited(body, quirks))
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                # Most often a kept connection that the API had just closed.
                if attempt > 1:
                    raise
                continue
            if reply.status == 200:
                # Only a quirk that helped is kept, so that no caller can feign one.
                self._quirks |= quirks
                return reply
            async with reply:
                refusal = await self._refusal(reply)
            if refusal.asks_to_wait and (wait_s := refusal.wait_s or 0) <= _LONGEST_SHARED_PAUSE_S:
                self._pauses[route] = self._clock() + wait_s, refusal
            elif found := (_balked_at(refusal) & body.keys()) - quirks:
                quirks |= found
            else:
                break
        logger.warning("The outside API answered %s with status %d.", route, refusal.status)
        raise refusal.to_error(route)

    async def _sit_out_pause(self, route: str, deadline: float) -> None:
        """What the API asked of one call holds for all."""
        while route in self._pauses:
            until, refusal = self._pauses[route]
            if (left_s := until - self._clock()) <= 0:
                del self._pauses[route]
            elif until > deadline:
                raise replace(refusal, wait_s=left_s).to_error(route)
            else:
                await asyncio.sleep(left_s)

    async def _refusal(self, reply: aiohttp.ClientResponse) -> ApiError:
        document = None
        with suppress(ValueError, RecursionError, RequestError, aiohttp.ClientError):
            document = self._without_key(json.loads(await _read(reply, _MOST_ERROR_BYTES)))
        return ApiError.read(reply.status, document, reply.headers)

    def _without_key(self, value: object) -> object:
        if isinstance(value, dict):
            return {name: self._without_key(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self._without_key, value))
        return self._access.without_key(value) if isinstance(value, str) else value

    def _document(self, text: bytes) -> Json:
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            raise upstream_error("sent something that is not a JSON object. Is its address right?")
        if document.get("error") or document.get("object") == "error":
            message = ApiError.read(200, self._without_key(document), {}).message
            raise upstream_error(f"gave up on the answer: {message or 'it did not say why.'}")
        return document

    def _explain(self, error: Exception, has_begun: bool) -> RequestError:
        """aiohttp's own words hold the address, which is not for callers."""
        if self._session.closed:
            return RequestError.from_problem(STOPPED)
        cause = type(error).__name__
        logger.warning("A call to the outside API failed: %s.", cause)
        if isinstance(error, aiohttp.SocketTimeoutError):
            return upstream_error(
                f"was silent for {self._silence_s:g} s (WAKEFUL_EXTERNAL_TIMEOUT)."
            )
        if has_begun:
            return upstream_error(f"broke off before its answer was complete ({cause}).")
        return upstream_error(f"could not be reached ({cause}).")


def _balked_at(refusal: ApiError) -> set[str]:
    """Fields of our own making, which not every API takes."""
    balked = {
        "stream_options": refusal.mentions("stream_options"),
        "stream": refusal.blames("stream") and refusal.code == "unsupported_value",
        "max_tokens": refusal.blames("max_tokens") and refusal.code == "unsupported_parameter",
    }
    return {field for field, is_so in balked.items() if is_so}


def _suited(body: Json, quirks: frozenset[str]) -> Json:
    unwanted = quirks | ({"stream_options"} if "stream" in quirks else set())
    suited = {name: value for name, value in body.items() if name not in unwanted}
    if "max_tokens" in quirks and "max_tokens" in body:
        suited["max_completion_tokens"] = body["max_tokens"]
    return suited


async def _read(reply: aiohttp.ClientResponse, most_bytes: int) -> bytes:
    body = bytearray()
    async for piece in reply.content.iter_any():
        body += piece
        if len(body) > most_bytes:
            raise upstream_error(f"sent a reply of over {most_bytes // 2**20} MiB.")
    return bytes(body)


async def _events(pieces: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """The data of each server-sent event. It reads on past `[DONE]`, to keep the connection."""
    rest, data = b"", b""
    async for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data += line[5:]
            elif not line.strip():
                if (data := data.strip()) == b"[DONE]":
                    with suppress(TimeoutError):
                        await asyncio.wait_for(anext(pieces, b""), 0.1)
                    return
                if data:
                    yield data
                data = b""
        if len(rest) + len(data) > _MOST_EVENT_BYTES:
            raise upstream_error(f"sent an event of over {_MOST_EVENT_BYTES // 2**20} MiB.")
