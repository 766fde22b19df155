"""Starts a server through its launcher, a shell script that relays its output and exit status."""

import asyncio
import logging
import os
import socket
import subprocess
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from wakeful_api.contract import launching
from wakeful_api.resource.engines import Engine
from wakeful_runtime.utils.errors import invalid_spec

logger = logging.getLogger(__name__)

# vLLM says what it loaded long before it is ready, and may warn about each weight in between.
_MAX_LINES = 4000
_MAX_LINE_BYTES = 2000


@dataclass(frozen=True, slots=True)
class LaunchSpec:
    arguments: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    """Added to the environment of the server's container. Unlike arguments, they are not logged."""


class ServerProcess:
    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self.lines: deque[str] = deque(maxlen=_MAX_LINES)

    async def wait(self) -> int | None:
        """Logs the server's output until it exits, and returns the shell's exit status.

        That is None if the launcher died too, as when the container is killed.
        """
        rest = b""
        with suppress(OSError):
            while chunk := await self._reader.read(2**16):
                *lines, rest = (rest + chunk).split(b"\n")
                rest = rest[-2 * _MAX_LINE_BYTES :]
                for line in lines:
                    text, is_last, status = line.partition(launching.END)
                    self._log(text)
                    if is_last and status.isdigit():
                        return int(status)
        self._log(rest)
        return None

    def _log(self, line: bytes) -> None:
        if text := line[:_MAX_LINE_BYTES].decode(errors="replace").rstrip():
            self.lines.append(text)
            logger.info("%s", text)


@asynccontextmanager
async def launch_server(
    engine: Engine, spec: LaunchSpec, listener: socket.socket | None
) -> AsyncIterator[ServerProcess]:
    """Runs the server for the duration of the block.

    In a pod the launcher connects to `listener`. Without one it runs as a child process.
    """
    try:
        message_bytes = launching.order(spec.arguments, spec.variables)
    except ValueError as error:
        raise invalid_spec(f"The server cannot be started, since {error}. Remove it.") from error
    async with _connect_launcher(engine, listener) as connection:
        reader, writer = await asyncio.open_connection(sock=connection)
        try:
            writer.write(message_bytes)
            yield ServerProcess(reader)
        finally:
            writer.transport.abort()


@asynccontextmanager
async def _connect_launcher(
    engine: Engine, listener: socket.socket | None
) -> AsyncIterator[socket.socket]:
    if listener:
        listener.setblocking(False)
        yield (await asyncio.get_running_loop().sock_accept(listener))[0]
        return
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            child = await asyncio.create_subprocess_exec(
                *launching.command(engine),
                env={**os.environ, launching.PORT_VARIABLE: ""},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                # Otherwise a Ctrl-C in the terminal would stop the server before the drain ends.
                start_new_session=True,
            )
        try:
            yield ours
        finally:
            with suppress(ProcessLookupError):
                child.terminate()
            await child.wait()
