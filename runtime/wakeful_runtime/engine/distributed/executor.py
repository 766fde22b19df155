"""Starts the workers' processes, sends them calls, and monitors them. It imports no torch.

A rank that dies leaves the others waiting in a collective, the engine's thread among them. So a
separate thread monitors the workers, and reports why the replica must end.
"""

import atexit
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from queue import SimpleQueue
from time import monotonic
from typing import Any

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.limits import Limits
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.engine.distributed import worker_process
from wakeful_runtime.engine.distributed.worker_process import HEARTBEAT_INTERVAL_S, MessageKind
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.errors import as_fatal

_WORKER_CLASS = "wakeful_runtime.engine.distributed.worker:Worker"
# A collective may fail a moment before the exit that caused it is noticed.
_CAUSE_WAIT_S = 5.0


@dataclass(slots=True, eq=False)
class _WorkerProcess:
    rank: int
    process: subprocess.Popen[bytes]
    connection: Connection
    results: SimpleQueue[Any] = field(default_factory=SimpleQueue)
    silent_s: float = 0.0


class MultiprocExecutor:
    """Each rank has a worker, made from its rank and a callable by which it reports progress.

    Calls take turns. `on_lost` is called at most once, on the monitor's thread.
    """

    def __init__(
        self,
        size: int,
        limits: Limits,
        on_lost: Callable[[FatalError], None],
        worker_name: str = _WORKER_CLASS,
    ) -> None:
        self.size = size
        self.is_serving = False
        """Before serving, missed heartbeats are no hang, since an import can stop every thread."""
        self._limits, self._on_lost, self._worker_name = limits, on_lost, worker_name
        # A file with no name leaves nothing behind, but only /proc can open one again.
        has_proc = Path("/proc/self/fd").is_dir()
        self._store_file = (tempfile.TemporaryFile if has_proc else tempfile.NamedTemporaryFile)()
        self.store_path = (
            f"/proc/self/fd/{self._store_file.fileno()}" if has_proc else self._store_file.name
        )
        self._workers: list[_WorkerProcess] = []
        self._is_busy, self._stalled_s = False, 0.0
        self._failure: FatalError | None = None
        self._calling = threading.Lock()
        self._has_started, self._has_ended = threading.Event(), threading.Event()
        self._stop_requests, self._stop_sender = Pipe(duplex=False)
        self._monitor = in_background("ranks", self._start_and_monitor)
        self._has_started.wait()
        atexit.register(self.close)

    @property
    def pids(self) -> list[int]:
        return [each.process.pid for each in self._workers]

    @cached_property
    def driver_worker(self) -> Any:
        """Rank 0's worker, made late so that all ranks import at once."""
        return pkgutil.resolve_name(self._worker_name)(0, self._on_progress)

    def collective_rpc(self, method: str, *arguments: object) -> list[Any]:
        """Calls every worker, and returns their results by rank. Any error is a `FatalError`."""
        with self._calling:
            return self._call(method, arguments, wants_results=True)

    def execute(self, method: str, *arguments: object) -> Any:
        """Calls every worker, but waits only for rank 0's result."""
        with self._calling:
            return self._call(method, arguments, wants_results=False)[0]

    def close(self) -> None:
        atexit.unregister(self.close)
        self._request_stop(None)
        with suppress(TimeoutError):
            self._monitor.result(_CAUSE_WAIT_S)

    def _call(self, method: str, arguments: object, *, wants_results: bool) -> list[Any]:
        self._stalled_s, self._is_busy = 0.0, True
        try:
            self._check()
            message = pickle.dumps((method, arguments, wants_results))
            for each in self._workers:
                each.connection.send_bytes(message)
            results = [getattr(self.driver_worker, method)(*arguments)]  # type: ignore[misc]
            if wants_results:
                results += [each.results.get() for each in self._workers]
            self._check()
            return results
        except Exception as error:
            # Whatever the error was, the ranks no longer make the same calls, so all must stop.
            if isinstance(error, FatalError) or not self._has_ended.wait(_CAUSE_WAIT_S):
                self._request_stop(as_fatal(error))
                self._has_ended.wait()
            raise self._failure or error from None
        finally:
            self._is_busy = False

    def _check(self) -> None:
        if self._has_ended.is_set():
            raise self._failure or _crashed("The ranks have been stopped.")

    def _request_stop(self, failure: FatalError | None) -> None:
        if not self._has_ended.is_set():
            self._stop_sender.send(failure and failure.failure)

    def _on_progress(self) -> None:
        self._stalled_s = 0.0

    def _start_and_monitor(self) -> None:
        """One thread does both, since a worker dies with the thread that started it."""
        # The workers inherit this mask, because only rank 0 should act on a signal to drain.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT})
        try:
            for rank in range(1, self.size):
                self._workers.append(self._start(rank))
            self._has_started.set()
            self._failure = self._monitor_until_stopped()
        except Exception as error:
            self._failure = as_fatal(error)
        try:
            if self._failure:
                self._on_lost(self._failure)
        finally:
            self._shut_down()

    def _start(self, rank: int) -> _WorkerProcess:
        connection, theirs = Pipe()
        arguments = [worker_process.__name__, str(theirs.fileno()), self._worker_name, str(rank)]
        with theirs:
            process = subprocess.Popen(
                # It imports from where rank 0 does, and not from the working directory.
                [sys.executable, "-P", "-m", *arguments],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), self._store_file.fileno()],
            )
        return _WorkerProcess(rank, process, connection)

    def _monitor_until_stopped(self) -> FatalError | None:
        connections = [self._stop_requests, *(each.connection for each in self._workers)]
        then = monotonic()
        while True:
            ready = wait(connections, HEARTBEAT_INTERVAL_S)
            # A long gap may be a pause of the whole container, so it is capped.
            gap, then = min(monotonic() - then, 2 * HEARTBEAT_INTERVAL_S), monotonic()
            if self._stop_requests in ready:
                failure = self._stop_requests.recv()
                return failure and FatalError(failure.reason, failure.message)
            reports = []
            for each in self._workers:
                each.silent_s += gap
                try:
                    reports.append(self._receive(each) if each.connection in ready else None)
                except (EOFError, OSError):
                    return self._exit_error(each)
            self._stalled_s += gap
            if failure := next(filter(None, reports), None) or self._hang_error():
                return failure

    def _receive(self, each: _WorkerProcess) -> FatalError | None:
        kind, value = each.connection.recv()
        each.silent_s = 0.0
        if kind is MessageKind.FAILURE:
            return FatalError(value.reason, f"{self._name(each)}: {value.message}")
        if kind is MessageKind.RESULT:
            each.results.put(value)
        if kind is not MessageKind.HEARTBEAT:
            self._on_progress()
        return None

    def _exit_error(self, each: _WorkerProcess) -> FatalError:
        if (code := each.process.wait()) >= 0:
            return _crashed(f"{self._name(each)} exited with code {code}. See the replica's log.")
        hint = "See the replica's log."
        if -code == signal.SIGKILL:
            hint = "If the kernel did that for lack of memory, raise resources.limits.memory."
        return _crashed(f"{self._name(each)} was killed by {signal.Signals(-code).name}. {hint}")

    def _hang_error(self) -> FatalError | None:
        step_s = self._limits.max_step_seconds
        silence_s = self._limits.max_rank_silence_seconds if self.is_serving else step_s
        for each in self._workers:
            if each.silent_s > silence_s:
                return _crashed(
                    f"{self._name(each)} hangs: it has been silent for {silence_s:g} s. Check the"
                    " node's memory and its GPUs."
                )
        if self._is_busy and self._stalled_s > step_s:
            return _crashed(
                f"The {self.size} ranks hang {'in a step' if self.is_serving else 'while loading'}:"
                f" they made no progress for {step_s:g} s (WAKEFUL_MAX_STEP_SECONDS). On GPUs, set"
                " NCCL_DEBUG=INFO to see why."
            )
        return None

    def _name(self, each: _WorkerProcess) -> str:
        return f"Rank {each.rank} of {self.size}"

    def _shut_down(self) -> None:
        self._has_ended.set()
        self._has_started.set()
        for each in self._workers:
            each.process.kill()
            each.results.put(None)
        if "driver_worker" in vars(self):
            self.driver_worker.close()
        for each in self._workers:
            each.process.wait()


def _crashed(message: str) -> FatalError:
    return FatalError(FailureReason.RUNTIME_CRASHED, message)
