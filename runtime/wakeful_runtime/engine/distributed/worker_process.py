"""The process of a rank other than 0. It runs the calls that it is sent, and sends heartbeats.

Its connection is an inherited socket pair, so only rank 0 can write what it unpickles.
"""

import ctypes
import os
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Callable
from enum import Enum, auto
from multiprocessing.connection import Connection
from typing import NoReturn

from wakeful_api.telemetry.logs import configure_logging
from wakeful_runtime.utils.imports import importing

HEARTBEAT_INTERVAL_S = 1.0
_PR_SET_PDEATHSIG = 1


class MessageKind(Enum):
    """A worker sends pairs of one of these and a value."""

    HEARTBEAT = auto()
    PROGRESS = auto()
    RESULT = auto()
    FAILURE = auto()


def run_worker(connection: Connection, worker_name: str, rank: int) -> NoReturn:
    lock = threading.Lock()

    def send(kind: MessageKind, value: object = None) -> None:
        try:
            with lock:
                connection.send((kind, value))
        except OSError:
            os._exit(0)

    threading.Thread(target=_send_heartbeats, args=(send,), name="heartbeat", daemon=True).start()
    try:
        configure_logging()
        with importing():
            worker = pkgutil.resolve_name(worker_name)(rank, lambda: send(MessageKind.PROGRESS))
        while True:
            try:
                method, arguments, wants_result = connection.recv()
            except (EOFError, OSError):
                os._exit(0)
            result = getattr(worker, method)(*arguments)
            if wants_result:
                send(MessageKind.RESULT, result)
    except Exception as error:
        from wakeful_runtime.utils.errors import as_fatal

        send(MessageKind.FAILURE, as_fatal(error).failure)
    # If it exited, the other ranks would fail too, and their error might be taken for the cause.
    while True:
        signal.pause()


def _send_heartbeats(send: Callable[[MessageKind], None]) -> None:
    while True:
        send(MessageKind.HEARTBEAT)
        time.sleep(HEARTBEAT_INTERVAL_S)


if __name__ == "__main__":
    if sys.platform == "linux":
        # A broken connection ends it too, but not if it is stopped, or stuck in a driver.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # The module is imported under its real name, so that rank 0 can unpickle its messages.
    from wakeful_runtime.engine.distributed import worker_process

    worker_process.run_worker(Connection(int(sys.argv[1])), sys.argv[2], int(sys.argv[3]))
