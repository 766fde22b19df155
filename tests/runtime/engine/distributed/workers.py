"""Ranks that need no torch, and fail on request."""

import os
import sys
import threading

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.limits import Limits
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.distributed.executor import MultiprocExecutor

NAME = "tests.runtime.engine.distributed.workers:Worker"


class Worker:
    def __init__(self, rank, on_progress):
        self._rank, self._on_progress = rank, on_progress
        self._has_closed = threading.Event()

    def name(self, word):
        return f"{word} {self._rank}"

    def step(self, rank, fault):
        """Only `rank` does something. The others wait for it, as in a collective."""
        if rank == self._rank:
            getattr(self, fault)()
        self._has_closed.wait()
        raise RuntimeError("Connection closed by peer")

    def dawdle(self, seconds):
        for _ in range(int(seconds * 20)):
            self._has_closed.wait(0.05)
            if self._rank:
                self._on_progress()

    def exit(self):
        os._exit(3)

    def overflow(self):
        raise MemoryError

    def refuse(self):
        raise FatalError(FailureReason.UNSUPPORTED_MODEL, "The weights are damaged.")

    def wait(self):
        pass

    def close(self):
        self._has_closed.set()


if __name__ == "__main__":
    executor = MultiprocExecutor(2, Limits(), print, NAME)
    executor.collective_rpc("name", "rank")
    print(*executor.pids, flush=True)
    sys.stdin.read()
