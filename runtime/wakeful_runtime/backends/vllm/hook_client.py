"""The runtime's end of the hook that it places in vLLM's interpreter.

vLLM's container sees the model cache read-only. So it hands its compiled code to the runtime as
one archive, which the runtime stores and never opens.
"""

import asyncio
import hashlib
import io
import json
import logging
import secrets
import zipfile
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from importlib.resources import files
from pathlib import Path, PurePath
from typing import NamedTuple

from wakeful_api.http.server import bind
from wakeful_runtime.backends.servers.backend import LOOPBACK
from wakeful_runtime.backends.servers.process import LaunchSpec, ServerProcess
from wakeful_runtime.backends.vllm import hook
from wakeful_runtime.backends.vllm.hook.main import PATH_SEPARATOR, VARIABLE
from wakeful_runtime.model_store.artifact_cache import ArtifactCache
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.utils.background import to_daemon_thread

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 2**20
# A wrapper may run Python for something else before it runs vLLM.
_SITECUSTOMIZE = f"""import os, sys
if "serve" in sys.argv and "{VARIABLE}" in os.environ:
    from {hook.__name__}.main import main
    main(os.path.dirname(__file__))
"""


class HookClient:
    def __init__(self, cache: ModelCache, *, gpus: int) -> None:
        """Raises `OSError` if the cache cannot be written."""
        self._token = secrets.token_urlsafe()
        self._location = _install(cache.root)
        self._listener = bind(LOOPBACK, 0)
        self._options = {
            "port": self._listener.getsockname()[1],
            "token": self._token,
            "gpus": gpus,
            "keeps_compiled": keeps_compiled_code(cache),
        }
        self._writer: asyncio.StreamWriter | None = None
        self._archive: Path | None = None
        self._saving: asyncio.Task[None] | None = None

    @property
    def variables(self) -> dict[str, str]:
        """These make vLLM's interpreter run the hook. To the launcher's shell, `+` appends."""
        return {
            "PYTHONPATH+": f"{PATH_SEPARATOR}{self._location}",
            VARIABLE: json.dumps(self._options),
        }

    @property
    def is_connected(self) -> bool:
        return self._writer is not None

    async def accept(self) -> None:
        """Waits for the hook. In a standby it calls once it has imported vLLM."""
        self._listener.setblocking(False)
        while self._writer is None:
            connection, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            reader, writer = await asyncio.open_connection(sock=connection, limit=_CHUNK_BYTES)
            with suppress(ValueError, LookupError, TypeError, OSError):
                hello = json.loads(await asyncio.wait_for(reader.readline(), 5))
                if secrets.compare_digest(hello["token"], self._token):
                    self._reader, self._writer, self._build = reader, writer, hello["build"]
                    return
            writer.transport.abort()

    async def start(
        self, spec: LaunchSpec, artifacts: ArtifactCache, model: Path, key: str
    ) -> None:
        """Lets vLLM run. Replicas share compiled code if model, `key` and build are the same."""
        await self.accept()
        assert self._writer
        if self._options["keeps_compiled"]:
            digest = hashlib.sha256(json.dumps([self._build, key]).encode()).hexdigest()[:16]
            name = f"vllm-compiled-{digest}.zip"
            self._artifacts, self._archive = artifacts, artifacts.path(model, name)
        order = {
            "arguments": list(spec.arguments),
            "variables": dict(spec.variables),
            "archive": self._archive and str(self._archive),
        }
        self._writer.write(json.dumps(order).encode() + b"\n")

    async def save_compiled_code(self) -> None:
        """Stores what vLLM has compiled, if that is more than it started with."""
        if self._archive:
            # A cancellation must not leave half an archive in the connection.
            self._saving = asyncio.create_task(self._save(self._archive, self._saving), name="save")
            await asyncio.shield(self._saving)

    def close(self) -> None:
        self._listener.close()
        if self._writer:
            self._writer.transport.abort()

    async def _save(self, path: Path, previous: "asyncio.Task[None] | None") -> None:
        if previous:
            await previous
        assert self._writer
        loop, artifacts = asyncio.get_running_loop(), self._artifacts

        def receive(size: int) -> Iterator[bytes]:
            for start in range(0, size, _CHUNK_BYTES):
                reading = self._reader.readexactly(min(_CHUNK_BYTES, size - start))
                yield asyncio.run_coroutine_threadsafe(reading, loop).result()

        def store(size: int) -> None:
            artifacts.write_later(path, size, chunks := receive(size), "compiled code")
            artifacts.flush()
            for _ in chunks:  # The cache had no room, or another replica was writing.
                pass

        try:
            self._writer.write(b"\n")
            if size := int(await self._reader.readline()):
                await to_daemon_thread("compiled code", store, size)
        except (OSError, EOFError, ValueError, RuntimeError):
            logger.warning("vLLM ended before its compiled code was kept.")


class WaitingVllm(NamedTuple):
    """A standby's vLLM, which has imported its modules and waits for its arguments."""

    server: ServerProcess
    hook: HookClient
    cleanup: AsyncExitStack


def keeps_compiled_code(cache: ModelCache) -> bool:
    """Beside the user's own model cache, vLLM's caches in the home folder outlive a replica."""
    return cache.root != ModelCache.of_user().root


def _install(root: Path) -> Path:
    """Puts the hook where vLLM's container can read it, in a zip that is named by its content."""
    package = PurePath(*hook.__name__.split("."))
    sources = {f"{parent}/__init__.py": "" for parent in package.parents if parent.name}
    sources["sitecustomize.py"] = _SITECUSTOMIZE
    modules = (each for each in files(hook).iterdir() if each.name.endswith(".py"))
    sources |= {f"{package}/{each.name}": each.read_text() for each in modules}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in sorted(sources.items()):
            archive.writestr(zipfile.ZipInfo(name), text)
    digest = hashlib.sha256(content.getvalue()).hexdigest()[:16]
    path = root.absolute() / "hooks" / f"vllm-{digest}.zip"
    if not (path.exists() and path.read_bytes() == content.getvalue()):
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = path.with_name(f".{secrets.token_hex()}")
        temporary.write_bytes(content.getvalue())
        temporary.replace(path)
    return path
