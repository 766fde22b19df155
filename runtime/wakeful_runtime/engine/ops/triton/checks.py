"""Decides whether a kernel works on a card, by running its module's `check` there.

A replica does that in a child process, so a kernel that faults, crashes or hangs costs only its
own use. The verdict is kept for all later replicas with such a card and this release.
"""

import fcntl
import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import torch

from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.triton.kernel_cache import digest, release_digest, workspace
from wakeful_runtime.utils.background import in_background
from wakeful_runtime.utils.imports import importing

logger = logging.getLogger(__name__)

_CHILD = "wakeful_runtime.engine.ops.triton.check_process"
# It includes compiling, on what may be a fraction of a core.
_MAX_CHECK_SECONDS = 300.0
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)


class Check(NamedTuple):
    module: str
    device: torch.device
    variant: tuple[Hashable, ...]

    def run(self) -> None:
        import_module(self.module).check(self.device, *self.variant)


class Verdict(NamedTuple):
    failure: str | None
    is_final: bool = True
    """False if the failure may not be the kernel's own, such as a lack of memory."""


def start_triton() -> str | None:
    """Loads Triton and its launcher, which it may have to compile. Returns why it cannot."""
    is_off = os.environ.get("WAKEFUL_KERNELS") == "torch"
    return "WAKEFUL_KERNELS is torch" if is_off else _load_triton()


@cache
def _load_triton() -> str | None:
    workspace()
    try:
        with importing():
            import_module("triton")
        import_module("triton.runtime").driver.active.get_current_target()
    except ModuleNotFoundError:
        return "Triton is not installed"
    except subprocess.CalledProcessError as error:
        return f"{error.cmd[0]} failed to build Triton's launcher, which needs Python.h"
    # A missing compiler and a missing driver library have no common base.
    except Exception as error:
        return f"Triton cannot start: {cuda.summary(error)}"
    # Before its first launch Triton hashes its own 450 MB, which can go on beside the weights.
    in_background("triton", import_module("triton.runtime.cache").triton_key)
    return None


@cache
def failure_of(check: Check) -> str | None:
    """Returns why a kernel may not run. Outside `isolated`, it is checked here and afresh."""
    if _child:
        return _shared_failure(check, _child)
    try:
        check.run()
    except Exception as error:
        cuda.check_alive(check.device)
        return cuda.summary(error)
    return None


@contextmanager
def isolated() -> Iterator[None]:
    """Checks within it run in a child process, which gives its GPU memory back at the end."""
    global _child
    try:
        with closing(_child := _Child()):
            yield
    finally:
        _child = None


def _shared_failure(check: Check, child: "_Child") -> str | None:
    """The first rank to ask runs the check, and the others take its verdict, final or not."""
    card = cuda.card_name(check.device)
    name = f"{digest(card, release_digest(), check.module, check.variant)}.json"
    own = workspace() / name
    kept = Path(os.environ.get("WAKEFUL_KERNEL_CACHE_DIR") or workspace(), "verdicts", name)
    with own.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for path in (own, kept):
            with suppress(OSError, ValueError, LookupError, TypeError):
                record = json.loads(path.read_bytes())
                failure: str | None = record["failure"]
                break
        else:
            what = check.module.rpartition(".")[2]
            logger.info("Checking the %s kernel, once for each %s and release.", what, card)
            failure, is_final = child.run(check)
            record = {"card": card, "kernel": f"{what}{check.variant}", "failure": failure}
            if is_final:
                _keep(kept, json.dumps(record))
        # Another pod may replace the kept verdict before the next rank reads it.
        own.write_text(json.dumps(record))
    return failure


def _keep(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (temporary := path.with_name(f".{uuid4().hex}")).write_text(text)
        temporary.replace(path)
    except OSError as error:
        logger.warning("Each start checks its kernels anew: %s.", error)


class _Child:
    """Starts at the first check, and again after any that failed, since a GPU's fault lasts."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def run(self, check: Check) -> Verdict:
        try:
            process, connection = self._running = self._running or self._start()
        except OSError as error:
            return Verdict(f"its check cannot start: {error.strerror}", is_final=False)
        try:
            connection.send(check)
            verdict = Verdict(f"its check took over {_MAX_CHECK_SECONDS:g} s")
            if connection.poll(_MAX_CHECK_SECONDS):
                verdict = connection.recv()
        except (EOFError, OSError):
            code = process.wait()
            how = f"by {signal.Signals(-code).name}" if code < 0 else f"with code {code}"
            verdict = Verdict(f"its check ended {how}", is_final=-code in _CRASHES)
        if verdict.failure:
            self.close()
        return verdict

    def close(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            connection.close()
            process.kill()
            # A process that is stuck in the driver may never exit.
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        connection, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                # It imports from where this process does, and not from the working directory.
                [sys.executable, "-P", "-m", _CHILD, str(theirs.fileno())],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        return process, connection


_child: _Child | None = None
