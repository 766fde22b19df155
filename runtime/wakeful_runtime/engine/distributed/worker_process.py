"""The process of a rank other than 0: it does as the leader says, and shows that it lives.

Its link is a socket pair that it inherits, so nobody but the leader can write what it unpickles.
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

BEAT_S = 1.0
_PR_SET_PDEATHSIG = 1


class Word(Enum):
    """A follower sends one of these with a value."""

    ALIVE = auto()
    PROGRESS = auto()
    RESULT = auto()
    FAILURE = auto()


def follow(link: Connection, worker_name: str, rank: int) -> NoReturn:
    lock = threading.Lock()

    def say(word: Word, value: object = None) -> None:
        try:
            with lock:
                link.send((word, value))
        except OSError:
            os._exit(0)

    threading.Thread(target=_beat, args=(say,), name="beat", daemon=True).start()
    try:
        configure_logging()
        with importing():
            worker = pkgutil.resolve_name(worker_name)(rank, lambda: say(Word.PROGRESS))
        while True:
            try:
                method, arguments, wants_result = link.recv()
            except (EOFError, OSError):
                os._exit(0)
            result = getattr(worker, method)(*arguments)
            if wants_result:
                say(Word.RESULT, result)
    except Exception as error:
        from wakeful_runtime.utils.errors import as_fatal

        say(Word.FAILURE, as_fatal(error).failure)
    # If it left, the other ranks would fail too, and might be taken for the cause.
    while True:
        signal.pause()


def _beat(say: Callable[[Word], None]) -> None:
    while True:
        say(Word.ALIVE)
        time.sleep(BEAT_S)


if __name__ == "__main__":
    if sys.platform == "linux":
        # A broken link ends it too, but not if it is stopped, or stuck in a driver.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # Under its own name, so that the leader can unpickle its words.
    from wakeful_runtime.engine.distributed import worker_process as follower

    follower.follow(Connection(int(sys.argv[1])), sys.argv[2], int(sys.argv[3]))
