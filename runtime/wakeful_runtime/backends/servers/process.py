"""The adapter's end of the launcher's connection: it starts the server, and hears it end."""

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
from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.status import FailureReason

logger = logging.getLogger(__name__)

_KEPT_LINES = 400
_LONGEST_LINE = 2000


@dataclass(frozen=True, slots=True)
class LaunchSpec:
    arguments: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    """Beside those of the server's container. Unlike arguments, they are not logged."""


@dataclass(frozen=True, slots=True)
class ServerExit:
    status: int | None
    """As a shell gives it. None if the launcher went too, as when a container is killed."""
    lines: list[str]
    """The last of its output."""


class ServerProcess:
    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self.lines: deque[str] = deque(maxlen=_KEPT_LINES)

    async def ending(self, level: int = logging.INFO) -> ServerExit:
        """Logs the server's output at `level` until there is no more."""
        rest = b""
        with suppress(OSError):
            while chunk := await self._reader.read(2**16):
                *lines, rest = (rest + chunk).split(b"\n")
                rest = rest[-2 * _LONGEST_LINE :]
                for line in lines:
                    said, is_last, status = line.partition(launching.END)
                    self._note(said, level)
                    if is_last and status.isdigit():
                        return ServerExit(int(status), list(self.lines))
        self._note(rest, level)
        return ServerExit(None, list(self.lines))

    def _note(self, line: bytes, level: int) -> None:
        if text := line[:_LONGEST_LINE].decode(errors="replace").rstrip():
            self.lines.append(text)
            logger.log(level, "%s", text)


@asynccontextmanager
async def launched(
    engine: Engine, order: LaunchSpec, listener: socket.socket | None
) -> AsyncIterator[ServerProcess]:
    """The launcher calls `listener`, or with none is our child. The server ends with the block."""
    try:
        words = launching.order(order.arguments, order.variables)
    except ValueError as error:
        message = f"The server cannot be started, since {error}. Remove it."
        raise FatalError(FailureReason.INVALID_SPEC, message) from error
    async with _connection(engine, listener) as connection:
        reader, writer = await asyncio.open_connection(sock=connection)
        try:
            writer.write(words)
            yield ServerProcess(reader)
        finally:
            writer.transport.abort()


@asynccontextmanager
async def _connection(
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
                # Or the terminal's Ctrl-C would reach the server while it still has work.
                start_new_session=True,
            )
        try:
            yield ours
        finally:
            with suppress(ProcessLookupError):
                child.terminate()
            await child.wait()
