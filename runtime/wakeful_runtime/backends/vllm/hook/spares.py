"""Spare processes that have imported vLLM, and stand in for those that `multiprocessing` spawns.

vLLM spawns its engine and workers, and each imports everything again. It does not fork them,
because by then it has threads. A spare is forked right after the imports, while that is safe. It
later gets what a spawned interpreter would: the command, the environment and the file descriptors.
"""

import atexit
import fcntl
import json
import multiprocessing.util
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

_SPAWN_FLAG = "--multiprocessing-fork"
_MAX_DESCRIPTORS = 32
# A spare keeps its own descriptors from here up, clear of the numbers that it will be told to use.
_HIGH_DESCRIPTOR = 200
# OpenMP reads these when it is loaded, so a process that needs other values must be a new one.
_READ_AT_IMPORT = ("OMP_", "GOMP_", "KMP_")
_THREADS = "OMP_NUM_THREADS"

_spawn = multiprocessing.util.spawnv_passfds
_spares: list[tuple[int, socket.socket]] = []


def fork_spares(count: int, prepare: Callable[[], None] = lambda: None) -> None:
    """Returns once each spare has run `prepare`."""
    if count and (obstacle := _obstacle_to_forking()):
        print(f"vLLM's other processes will import it anew, since {obstacle}.", file=sys.stderr)
        return
    sys.stdout.flush()
    for _ in range(count):
        ours, theirs = (socket.socket(fileno=_raised(end.detach())) for end in socket.socketpair())
        if not (pid := os.fork()):
            for inherited in (ours, *(channel for _, channel in _spares)):
                inherited.close()
            _spares.clear()
            _run_spare(theirs, prepare)
        theirs.close()
        if ours.recv(1):
            _spares.append((pid, ours))
    settings = _import_settings()

    def spawn(path: bytes, arguments: Sequence[str], descriptors: Sequence[int]) -> int:
        is_plain = os.fsdecode(path) == sys.executable and arguments[-1] == _SPAWN_FLAG
        fits = (
            len(descriptors) <= _MAX_DESCRIPTORS and max(descriptors, default=0) < _HIGH_DESCRIPTOR
        )
        if _spares and is_plain and fits and _import_settings() == settings:
            return _hand_to_spare(arguments[-2], descriptors)
        return _spawn(path, arguments, descriptors)

    multiprocessing.util.spawnv_passfds = spawn  # type: ignore[assignment]


def _obstacle_to_forking() -> str | None:
    if threading.active_count() > 1:
        return "its imports have started a thread"
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        # A library may have initialized the driver without torch's knowledge, so only a try tells.
        if not (pid := os.fork()):
            try:
                torch.cuda.init()
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(pid, 0)[1]:
            return "a forked process cannot use the GPU"
    return None


def _import_settings() -> dict[str, str]:
    found = {name: value for name, value in os.environ.items() if name.startswith(_READ_AT_IMPORT)}
    return found | {_THREADS: ""}


def _hand_to_spare(code: str, descriptors: Sequence[int]) -> int:
    pid, channel = _spares.pop(0)
    with channel:
        socket.send_fds(channel, [b"\0"], descriptors)
        channel.sendall(json.dumps([code, list(descriptors), dict(os.environ)]).encode())
    return pid


def _run_spare(channel: socket.socket, prepare: Callable[[], None]) -> NoReturn:
    """Never returns, or the spare would go on to run the `vllm` program too."""
    status = 1
    try:
        prepare()
        channel.sendall(b"\0")
        if code := _receive_order(channel):
            exec(code, {"__name__": "__main__"})
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else int(bool(error.code))
        atexit._run_exitfuncs()
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _receive_order(channel: socket.socket) -> str | None:
    """Takes on the state of a spawned process, and returns its code. None if the parent is gone."""
    with channel, channel.makefile("rb") as stream:
        is_ordered, received, _, _ = socket.recv_fds(channel, 1, _MAX_DESCRIPTORS)
        if not is_ordered:
            return None
        code, numbers, environment = json.load(stream)
    for descriptor, number in zip([_raised(each) for each in received], numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    threads = environment.get(_THREADS)
    if threads and threads != os.environ.get(_THREADS) and (torch := sys.modules.get("torch")):
        torch.set_num_threads(int(threads))
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[:] = ["-c", _SPAWN_FLAG]
    return str(code)


def _raised(descriptor: int) -> int:
    raised = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
    os.close(descriptor)
    return raised
