"""The processes of the ranks, and the watch over them. It imports no torch.

A rank that is lost leaves the others waiting in a collective, the engine's thread among them. So a
thread of its own watches, and says why the replica must end.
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
from wakeful_runtime.engine.distributed import worker_process as follower
from wakeful_runtime.engine.distributed.worker_process import BEAT_S, Word
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.errors import as_fatal

_RANK = "wakeful_runtime.engine.distributed.worker:Rank"
# A collective's error may come a moment before the news of the death that caused it.
_CAUSE_WAIT_S = 5.0


@dataclass(slots=True, eq=False)
class _Follower:
    rank: int
    process: subprocess.Popen[bytes]
    link: Connection
    results: SimpleQueue[Any] = field(default_factory=SimpleQueue)
    silent_s: float = 0.0


class MultiprocExecutor:
    """Each rank has a worker, made from its rank and a callable by which it reports progress.

    Calls come from one thread. `on_lost` is called at most once, on the watch's thread.
    """

    def __init__(
        self,
        size: int,
        limits: Limits,
        on_lost: Callable[[FatalError], None],
        worker_name: str = _RANK,
    ) -> None:
        self.size = size
        self.is_serving = False
        """Until then silence is no sign of a hang: loading a library stops every thread."""
        self._limits, self._on_lost, self._worker_name = limits, on_lost, worker_name
        # A file with no name leaves nothing behind, but only /proc can open one again.
        has_proc = Path("/proc/self/fd").is_dir()
        self._meeting = (tempfile.TemporaryFile if has_proc else tempfile.NamedTemporaryFile)()
        self.meeting_file = (
            f"/proc/self/fd/{self._meeting.fileno()}" if has_proc else self._meeting.name
        )
        self._followers: list[_Follower] = []
        self._is_busy, self._stalled_s = False, 0.0
        self._failure: FatalError | None = None
        self._has_started, self._has_ended = threading.Event(), threading.Event()
        self._orders, self._order_sender = Pipe(duplex=False)
        self._watch = in_background("ranks", self._start_and_watch)
        self._has_started.wait()
        atexit.register(self.close)

    @property
    def pids(self) -> list[int]:
        return [each.process.pid for each in self._followers]

    @cached_property
    def own(self) -> Any:
        """Rank 0's worker, made late so that all ranks import at once."""
        return pkgutil.resolve_name(self._worker_name)(0, self._note_progress)

    def ask(self, method: str, *arguments: object) -> list[Any]:
        """Calls every worker, and gives their results by rank. Any error is a `FatalError`."""
        return self._call(method, arguments, wants_results=True)

    def lead(self, method: str, *arguments: object) -> Any:
        """The same, but it waits only for rank 0's result."""
        return self._call(method, arguments, wants_results=False)[0]

    def close(self) -> None:
        atexit.unregister(self.close)
        self._order(None)
        with suppress(TimeoutError):
            self._watch.result(_CAUSE_WAIT_S)

    def _call(self, method: str, arguments: object, *, wants_results: bool) -> list[Any]:
        self._stalled_s, self._is_busy = 0.0, True
        try:
            self._check()
            message = pickle.dumps((method, arguments, wants_results))
            for each in self._followers:
                each.link.send_bytes(message)
            results = [getattr(self.own, method)(*arguments)]  # type: ignore[misc]
            if wants_results:
                results += [each.results.get() for each in self._followers]
            self._check()
            return results
        except Exception as error:
            # The ranks are no longer in step, whatever it was.
            if isinstance(error, FatalError) or not self._has_ended.wait(_CAUSE_WAIT_S):
                self._order(as_fatal(error))
                self._has_ended.wait()
            raise self._failure or error from None
        finally:
            self._is_busy = False

    def _check(self) -> None:
        if self._has_ended.is_set():
            raise self._failure or _crashed("The ranks have been stopped.")

    def _order(self, ending: FatalError | None) -> None:
        if not self._has_ended.is_set():
            self._order_sender.send(ending and ending.failure)

    def _note_progress(self) -> None:
        self._stalled_s = 0.0

    def _start_and_watch(self) -> None:
        """One thread does both, since a follower dies with the thread that started it."""
        # The followers inherit this: a signal to drain is for the leader alone.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT})
        try:
            for rank in range(1, self.size):
                self._followers.append(self._start(rank))
            self._has_started.set()
            self._failure = self._watch_until_the_end()
        except Exception as error:
            self._failure = as_fatal(error)
        try:
            if self._failure:
                self._on_lost(self._failure)
        finally:
            self._end()

    def _start(self, rank: int) -> _Follower:
        link, theirs = Pipe()
        arguments = [follower.__name__, str(theirs.fileno()), self._worker_name, str(rank)]
        with theirs:
            process = subprocess.Popen(
                # It imports from where the leader does, and not from the working directory.
                [sys.executable, "-P", "-m", *arguments],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), self._meeting.fileno()],
            )
        return _Follower(rank, process, link)

    def _watch_until_the_end(self) -> FatalError | None:
        links, then = [self._orders, *(each.link for each in self._followers)], monotonic()
        while True:
            ready = wait(links, BEAT_S)
            # A long gap may be a pause of the whole container, so it counts less.
            gap, then = min(monotonic() - then, 2 * BEAT_S), monotonic()
            if self._orders in ready:
                failure = self._orders.recv()
                return failure and FatalError(failure.reason, failure.message)
            reports = []
            for each in self._followers:
                each.silent_s += gap
                try:
                    reports.append(self._hear(each) if each.link in ready else None)
                except (EOFError, OSError):
                    return self._death(each)
            self._stalled_s += gap
            if failure := next(filter(None, reports), None) or self._hang():
                return failure

    def _hear(self, each: _Follower) -> FatalError | None:
        word, value = each.link.recv()
        each.silent_s = 0.0
        if word is Word.FAILURE:
            return FatalError(value.reason, f"{self._name(each)}: {value.message}")
        if word is Word.RESULT:
            each.results.put(value)
        if word is not Word.ALIVE:
            self._note_progress()
        return None

    def _death(self, each: _Follower) -> FatalError:
        if (code := each.process.wait()) >= 0:
            return _crashed(f"{self._name(each)} exited with code {code}. See the replica's log.")
        hint = "See the replica's log."
        if -code == signal.SIGKILL:
            hint = "If the kernel did that for lack of memory, raise resources.limits.memory."
        return _crashed(f"{self._name(each)} was killed by {signal.Signals(-code).name}. {hint}")

    def _hang(self) -> FatalError | None:
        step_s = self._limits.max_step_seconds
        silence_s = self._limits.max_rank_silence_seconds if self.is_serving else step_s
        for each in self._followers:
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

    def _name(self, each: _Follower) -> str:
        return f"Rank {each.rank} of {self.size}"

    def _end(self) -> None:
        self._has_ended.set()
        self._has_started.set()
        for each in self._followers:
            each.process.kill()
            each.results.put(None)
        if "own" in vars(self):
            self.own.close()
        for each in self._followers:
            each.process.wait()


def _crashed(message: str) -> FatalError:
    return FatalError(FailureReason.RUNTIME_CRASHED, message)
