"""What every Wakeful server needs: a socket, uvicorn, and replies that can be cancelled.

This is plain Starlette and ASGI. FastAPI would add its import time to every wake, and
Starlette's own streaming reply neither closes its generator nor can fail before the 200.
"""

import asyncio
import errno
import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError

logger = logging.getLogger(__name__)

ALL_ADDRESSES = ""
_BACKLOG = 4096
# Longer than proxies and clients keep an idle connection, so they never reuse one as it closes.
_KEEP_ALIVE_S = 620
# A client that neither reads nor leaves would keep its replica awake for ever.
STALL_S = 600
_STALL_IN_SCOPE = "wakeful.stall_s"
_DRAIN_POLL_S = 0.02
_CLEAN_UP_S = 2.0


class ListenError(Exception):
    """An address cannot be listened on. The message is meant for the user."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".").rpartition(".")[2] == "localhost"


def bind(host: str, port: int) -> socket.socket:
    """A listening socket. Port 0 picks a free one; "", 0.0.0.0 and :: mean IPv4 and IPv6."""
    is_everywhere = host in (ALL_ADDRESSES, "0.0.0.0", "::")
    is_dual = is_everywhere and socket.has_dualstack_ipv6()
    is_ipv6 = is_dual or (":" in host and not is_everywhere)
    try:
        listener = socket.create_server(
            ("" if is_everywhere else host, port),
            family=socket.AF_INET6 if is_ipv6 else socket.AF_INET,
            backlog=_BACKLOG,
            dualstack_ipv6=is_dual,
        )
    except (OSError, OverflowError) as error:
        is_taken = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        cause = "another program is using it. Stop that, or pick another" if is_taken else error
        where = "" if is_everywhere else f" of {host}"
        raise ListenError(f"Cannot listen on port {port}{where}: {cause}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def stop_signal() -> Iterator[asyncio.Event]:
    """An event that SIGTERM or SIGINT sets. A second signal has its usual effect."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    signals = (signal.SIGTERM, signal.SIGINT)

    def restore() -> None:
        for each in signals:
            loop.remove_signal_handler(each)

    def on_signal() -> None:
        stop.set()
        restore()

    for each in signals:
        loop.add_signal_handler(each, on_signal)
    try:
        yield stop
    finally:
        restore()


@asynccontextmanager
async def serve_app(
    app: ASGIApp, listener: socket.socket, *, drain_seconds: float = 0, stall_s: float = STALL_S
) -> AsyncIterator[int]:
    """Serves in the running loop (start it with `uvloop.run`), and yields the port.

    A handler is cancelled when its client leaves, and a client may stop sending its body, or
    reading a stream, for `stall_s`. On a clean exit or a `FatalError` the socket is closed, open
    requests get `drain_seconds` to finish, and the rest are cut. Signals are the caller's.
    """
    if sys.platform == "linux":
        # Closing a connection waits for its unread bytes to go. This has the kernel drop them,
        # well after a stream's own limit.
        limit_ms = min(int(2000 * stall_s), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, limit_ms)
    config = uvicorn.Config(
        _CancelOnDisconnect(app, stall_s),
        http="httptools",
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_S,
    )
    config.load()
    # Not `Server.serve`: it takes over the signals, and its stop leaves requests running.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    port, state = listener.getsockname()[1], server.server_state
    await server.startup([listener])
    [acceptor] = server.servers
    clock = asyncio.create_task(server.main_loop(), name="date header")

    async def drain() -> None:
        acceptor.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(drain_seconds):
                while state.connections or state.tasks:
                    for connection in list(state.connections):
                        connection.shutdown()
                    await asyncio.sleep(_DRAIN_POLL_S)

    try:
        yield port
    except FatalError:
        await drain()  # open streams have their end to tell
        raise
    else:
        await drain()
    finally:
        acceptor.close()
        for connection in list(state.connections):
            connection.transport.abort()
        clock.cancel()
        await asyncio.wait([clock, *state.tasks], timeout=_CLEAN_UP_S)


class _CancelOnDisconnect:
    def __init__(self, app: ASGIApp, stall_s: float) -> None:
        self._app = app
        self._stall_s = stall_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        inbox: asyncio.Queue[Message] = asyncio.Queue(maxsize=1)
        cutoff = asyncio.timeout(None)
        scope[_STALL_IN_SCOPE] = self._stall_s

        async def watch() -> None:
            while (message := await receive())["type"] != "http.disconnect":
                await inbox.put(message)
            cutoff.reschedule(0)

        async def receive_in_time() -> Message:
            try:
                async with asyncio.timeout(self._stall_s):
                    return await inbox.get()
            except TimeoutError:
                message = f"No more of the request's body came in {self._stall_s:g} s."
                raise RequestError(ErrorCode.BODY_TIMEOUT, message) from None

        def send_and_notice_end(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.body" and not message.get("more_body"):
                return send_last(message)
            return send(message)

        async def send_last(message: Message) -> None:
            await send(message)
            # The server reports a finished reply as a disconnect, which must not cut clean-up.
            watcher.cancel()

        try:
            async with cutoff:
                watcher = asyncio.create_task(watch(), name="disconnect watcher")
                try:
                    await self._app(scope, receive_in_time, send_and_notice_end)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not cutoff.expired():
                raise


class StreamResponse(Response):
    """Streams chunks, each of whole events, and always closes their generator.

    The 200 waits for the first chunk, so an exception before it reaches the app's handlers.
    From then on an event stream fills its pauses with bare newlines, which every client skips.
    """

    pause_s = 3.0
    """A pause is filled before it is twice as long. Some clients give up after ten seconds."""

    def __init__(self, chunks: AsyncGenerator[bytes, None], media_type: str) -> None:
        self.has_begun = False
        self._chunks = chunks
        self._is_event_stream = media_type.startswith("text/event-stream")
        self._has_written = False
        self.raw_headers = [
            (b"content-type", media_type.encode()),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),
        ]

    def fills_pause(self) -> bool:
        return self.has_begun and self._is_event_stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        stall_s = scope.get(_STALL_IN_SCOPE, STALL_S)
        # In a task of its own, a chunk needs no timer, and wakes none of the coroutines above.
        pump = asyncio.create_task(self._pump(send), name="stream")
        try:
            while not (await asyncio.wait([pump], timeout=self.pause_s))[0]:
                is_pause, self._has_written = not self._has_written, False
                if is_pause and (self.has_begun or self.fills_pause()):
                    # Even an empty write waits for a client that does not read.
                    async with asyncio.timeout(stall_s):
                        await self._write(send, b"\n" if self.fills_pause() else b"")
        except TimeoutError:
            logger.warning("Ending a stream that its client left unread for %g s", stall_s)
            return
        finally:
            pump.cancel()
            await asyncio.gather(pump, return_exceptions=True)
        pump.result()
        await send({"type": "http.response.body", "body": b""})

    async def _pump(self, send: Send) -> None:
        async with aclosing(self._chunks) as chunks:
            await self._write(send, await anext(chunks, b""))
            async for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
                self._has_written = True

    async def _write(self, send: Send, chunk: bytes) -> None:
        if not self.has_begun:
            self.has_begun = True
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": chunk, "more_body": True})


async def read_body(
    request: Request, max_bytes: int, setting: str = "WAKEFUL_MAX_BODY_BYTES"
) -> bytes:
    """Raises `RequestError` as soon as the body is known to be too large."""
    size = int(request.headers.get("content-length", 0))
    body = bytearray()
    if size <= max_bytes:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                break
        else:
            return bytes(body)
    raise RequestError(
        ErrorCode.TOO_LARGE,
        f"The request body is over the limit of {max_bytes} bytes ({setting}).",
    )


def metrics_response(registry: CollectorRegistry) -> Response:
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
