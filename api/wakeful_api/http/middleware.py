"""Cancels a request's handler when its client disconnects, and times out stalled clients."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wakeful_api.contract.errors import ErrorCode, RequestError

# A client that neither reads nor disconnects would keep its replica awake for ever.
STALL_S = 600
STALL_SCOPE_KEY = "wakeful.stall_s"
_LINGER_S = 30


class CancelOnDisconnect:
    def __init__(self, app: ASGIApp, stall_s: float) -> None:
        self._app = app
        self._stall_s = stall_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue(maxsize=1)
        cancel_scope = asyncio.timeout(None)
        scope[STALL_SCOPE_KEY] = self._stall_s
        is_body_received = False

        async def watch() -> None:
            nonlocal is_body_received
            while (message := await receive())["type"] != "http.disconnect":
                is_body_received = not message.get("more_body")
                await messages.put(message)
            cancel_scope.reschedule(0)

        async def receive_with_timeout() -> Message:
            try:
                async with asyncio.timeout(self._stall_s):
                    return await messages.get()
            except TimeoutError:
                message = f"No more of the request's body came in {self._stall_s:g} s."
                raise RequestError(ErrorCode.BODY_TIMEOUT, message) from None

        def send_and_detect_end(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.body" and not message.get("more_body"):
                return send_last(message)
            return send(message)

        async def send_last(message: Message) -> None:
            if not is_body_received and _closes_connection(scope):
                # Closing with unread bytes resets the connection. A client that reads only once it
                # has sent everything, as urllib does, would never see the response.
                watcher.cancel()
                await send({**message, "more_body": True})
                await _discard_body(receive, min(self._stall_s, _LINGER_S))
                message = {"type": "http.response.body", "body": b""}
            await send(message)
            # uvicorn reports a finished response as a disconnect, which must not cancel clean-up.
            watcher.cancel()

        try:
            async with cancel_scope:
                watcher = asyncio.create_task(watch(), name="disconnect watcher")
                try:
                    await self._app(scope, receive_with_timeout, send_and_detect_end)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not cancel_scope.expired():
                raise


def _closes_connection(scope: Scope) -> bool:
    """On a connection that stays open, uvicorn itself discards the rest of a body."""
    return scope["http_version"] == "1.0" or any(
        name == b"connection" and b"close" in value.lower() for name, value in scope["headers"]
    )


async def _discard_body(receive: Receive, timeout_s: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            while (await receive()).get("more_body"):
                pass
