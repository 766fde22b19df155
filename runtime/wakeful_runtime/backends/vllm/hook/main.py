"""Runs as `sitecustomize`, before the `vllm` program does, and takes the runtime's orders.

It works with any image and leaves the launcher as it is. The two exchange lines of JSON on
loopback: the hook says which build it is in, and gets the order to start. After that it only hands
over the compiled code when it is asked to.
"""

import gc
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import pkgutil
import shutil
import socket
import sys
import tempfile
import threading
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedRWPair

from wakeful_runtime.backends.vllm.hook.compiled import CompiledCode

VARIABLE = "WAKEFUL_VLLM_HOOK"
PLACEHOLDER = "--wakeful-standby"
"""Stands for the arguments that a standby has yet to get. vLLM itself would refuse it."""
PATH_SEPARATOR = "/:"
"""Joins our entry to PYTHONPATH. If that was empty, a bare colon would add the working folder."""

_SERVER_PACKAGES = ("vllm.entrypoints.cli",)
_SERVER_MODULES = ("vllm.v1.engine.async_llm", "vllm.v1.engine.core")
_ENGINE_MODULES = (
    "vllm.v1.executor.multiproc_executor",
    "vllm.v1.worker.{device}_worker",
    "vllm.v1.worker.{device}_model_runner",
    # It stands for the layers that most models share.
    "vllm.model_executor.models.llama",
)


def main(location: str) -> None:
    """`location` is our entry in PYTHONPATH."""
    _leave_path(location)
    _run_next_sitecustomize()
    options = json.loads(os.environ.pop(VARIABLE))
    compiled = CompiledCode() if options["keeps_compiled"] else None
    if is_standby := PLACEHOLDER in sys.argv:
        _preload(options["gpus"])
    stream = socket.create_connection(("127.0.0.1", options["port"])).makefile("rwb")
    _send(stream, {"token": options["token"], "build": _build()})
    if not (line := stream.readline()):
        os._exit(1)
    order = json.loads(line)
    if is_standby:
        at = sys.argv.index(PLACEHOLDER)
        sys.argv[at : at + 1] = order["arguments"]
        os.environ.update(order["variables"])
    if compiled and order["archive"]:
        compiled.unpack(order["archive"])
        threading.Thread(target=_hand_over, args=(stream, compiled), daemon=True).start()


def _leave_path(location: str) -> None:
    """Keeps the hook out of the processes that vLLM starts."""
    original = os.environ.pop("PYTHONPATH").removesuffix(PATH_SEPARATOR + location)
    if original:
        os.environ["PYTHONPATH"] = original
    else:
        sys.path.remove("/")
    sys.path.remove(location)


def _run_next_sitecustomize() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def _preload(gpus: int) -> None:
    from wakeful_runtime.backends.vllm.hook.spares import fork_spares

    def prepare_engine() -> None:
        # These may initialize CUDA, which would cost the API server's process GPU memory.
        _import(name.format(device="gpu" if gpus else "cpu") for name in _ENGINE_MODULES)
        # On one GPU the engine's process is the worker too.
        fork_spares(0 if gpus == 1 else max(gpus, 1))

    for package in _import(_SERVER_PACKAGES):
        found = pkgutil.iter_modules(sys.modules[package].__path__, f"{package}.")
        _import(each.name for each in found)
    _import(_SERVER_MODULES)
    fork_spares(1, prepare_engine)


def _import(names: Iterable[str]) -> list[str]:
    """Returns the names that could be imported. Another version of vLLM may lack some."""
    imported = []
    gc.disable()
    for name in names:
        try:
            importlib.import_module(name)
            imported.append(name)
        except Exception as error:
            print(f"{name} is not imported in advance: {error!r}", file=sys.stderr)
    # Collections would otherwise write to every page that the forked processes share.
    gc.freeze()
    gc.enable()
    return imported


def _build() -> list[str]:
    build = [sys.version, os.uname().machine]
    for name in ("vllm", "torch"):
        with suppress(importlib.metadata.PackageNotFoundError):
            build.append(importlib.metadata.version(name))
    return build


def _hand_over(stream: BufferedRWPair, compiled: CompiledCode) -> None:
    """Answers each line with the size of a new archive, and then the archive. 0 means no change."""
    while stream.readline():
        with tempfile.TemporaryFile() as archive:
            size = archive.tell() if compiled.pack(archive) else 0
            _send(stream, size)
            if size:
                archive.seek(0)
                shutil.copyfileobj(archive, stream)
                stream.flush()


def _send(stream: BufferedRWPair, message: object) -> None:
    stream.write(json.dumps(message).encode() + b"\n")
    stream.flush()
