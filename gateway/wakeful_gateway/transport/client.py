"""Signed calls to replicas, and the watch on their heartbeats."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from pydantic import ValidationError

from wakeful_api.contract.errors import Problem, RequestError
from wakeful_api.contract.replica import STATE_PATH, WAIT_QUERY, ReplicaState
from wakeful_api.contract.signing import Signer
from wakeful_api.resource.replica import ReplicaPod
from wakeful_api.telemetry.context import current_context
from wakeful_gateway.budget import Account
from wakeful_gateway.transport import errors as faults
from wakeful_gateway.transport import timeouts as patience
from wakeful_gateway.transport.connection import Connection, Connections
from wakeful_gateway.transport.errors import Cause, ReplicaFault

_PROBE_PATH = f"{STATE_PATH}?{WAIT_QUERY}"
_PROBE_TIMEOUT_S = 2.0
_END_TIMEOUT_S = 1.0
_MAX_SHORT_BYTES = 2**20


class Call:
    """The lines that answer one request."""

    def __init__(self, connection: Connection, account: Account) -> None:
        self._connection = connection
        self._account = account
        self._unended = bytearray()

    async def read(self) -> list[bytes]:
        """The whole lines that come next, with heartbeats among them as empty ones.

        Raises `ReplicaFault` or `RequestError`.
        """
        connection = self._connection
        data = await connection.read()
        if connection.status != 200:
            raise faults.of_reply(connection.status, await _read_short(connection, data))
        if not data:
            raise ReplicaFault(Cause.FAILED, "ended its answer early")
        lines = data.split(b"\n")
        rest = lines.pop()
        if self._unended and lines:
            lines[0] = b"".join((self._unended, lines[0]))
            self.forget_unended()
        if rest:
            self._unended += rest
            self._account.take(len(rest))
        return lines

    async def finish(self) -> None:
        """A connection can be used again only if its reply was read to the end."""
        if not self._connection.is_complete:
            with suppress(TimeoutError, ReplicaFault, RequestError):
                async with asyncio.timeout(_END_TIMEOUT_S):
                    await self._connection.read()

    def forget_unended(self) -> None:
        self._account.give_back(len(self._unended))
        self._unended.clear()


class ReplicaClient:
    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self._connections = Connections()
        self._in_use: set[Connection] = set()

    @classmethod
    @asynccontextmanager
    async def connect(cls, signer: Signer, timeout_s: float) -> AsyncIterator[Self]:
        client = cls(signer)
        watch = asyncio.create_task(client._watch(timeout_s), name="heartbeat watch")
        try:
            yield client
        finally:
            watch.cancel()
            client._connections.close_idle(for_s=0)

    async def state(self, pod: ReplicaPod) -> ReplicaState:
        """One that is loading answers the moment it is ready. Raises `ReplicaFault`."""
        try:
            async with patience.timeout(_PROBE_TIMEOUT_S), self._ask(pod, _PROBE_PATH) as line:
                body = await _read_short(line, b"")
                if line.status != 200:
                    raise faults.of_status(line.status)
            return ReplicaState.model_validate_json(body)
        except (TimeoutError, RequestError) as error:
            raise faults.silence() from error
        except ValidationError as error:
            raise faults.breach() from error

    @asynccontextmanager
    async def call(
        self, pod: ReplicaPod, path: str, payload: bytes, account: Account
    ) -> AsyncIterator[Call]:
        """Leaving the block cancels the replica's work. Long lines go on the account."""
        async with self._ask(pod, path, payload) as connection:
            call = Call(connection, account)
            try:
                yield call
            finally:
                call.forget_unended()

    def interrupt(self, problem: Problem) -> None:
        """Ends every open call with an error."""
        for connection in self._in_use:
            connection.end(RequestError.from_problem(problem))

    async def _watch(self, timeout_s: float) -> None:
        """Only a read that waits counts: a client that reads slowly is no replica's silence."""
        while True:
            await asyncio.sleep(timeout_s / patience.ROUNDS)
            for connection in self._in_use:
                connection.silent_rounds += connection.is_waiting
                if connection.silent_rounds > patience.ROUNDS:
                    connection.end(faults.silence())
            self._connections.close_idle()

    @asynccontextmanager
    async def _ask(
        self, pod: ReplicaPod, path: str, payload: bytes | None = None
    ) -> AsyncIterator[Connection]:
        assert pod.url is not None
        connection = await self._connections.take(pod.url)
        self._in_use.add(connection)
        try:
            headers = self._signer.headers(pod.uid) | {"Host": pod.url.removeprefix("http://")}
            if payload is not None and (context := current_context()):
                headers |= context.headers()
            connection.send(path, headers, payload)
            yield connection
        finally:
            self._in_use.remove(connection)
            self._connections.put_back(pod.url, connection)


async def _read_short(connection: Connection, body: bytes) -> bytes:
    while len(body) < _MAX_SHORT_BYTES and (more := await connection.read()):
        body += more
    return body
