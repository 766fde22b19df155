"""Any other MLflow flavor: MLflow's scoring server runs it, in the image that the spec names."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp

from wakeful_api.contract import scoring
from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError, invalid_request
from wakeful_api.contract.replica import ReplicaState, RuntimeSettings, Stage
from wakeful_api.contract.running import Returned, RunEvent, RunRequest, Taken
from wakeful_api.resource.status import Download, FailureReason, LoadedModel, Task
from wakeful_runtime.backends.validation import ENGINE_FIELDS, reject_fields
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.mlmodel import RegisteredModel
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.server.backend import STOPPED, BaseBackend
from wakeful_runtime.utils.background import to_daemon_thread

_CAPACITY = 4
_START_POLL_S, _WATCH_POLL_S = 0.02, 1.0
_MAX_ERROR_CHARS = 2000


class PyfuncBackend(BaseBackend):
    def __init__(
        self,
        settings: RuntimeSettings,
        registered: RegisteredModel,
        cache: ModelCache,
        shared_folder: Path,
    ) -> None:
        super().__init__()
        unused = (*ENGINE_FIELDS, "max_context", "prompt", "defaults")
        reject_fields(settings, unused, because="runs in an image of its own")
        if "python_function" not in registered.flavors:
            raise registered.unsupported("has no python_function flavour. Log it with one")
        self._registered, self._cache, self._shared_folder = registered, cache, shared_folder
        self._pins = {registered.model: registered.commit}

    async def _serve(self) -> None:
        name, commit = self._registered.model, self._registered.commit
        call_soon = asyncio.get_running_loop().call_soon_threadsafe
        store = ModelStore(
            self._cache, self._pins, lambda download: call_soon(self._report_download, download)
        )
        folder = await to_daemon_thread("download", store.remote.fetch_all, name)
        self._set_state(ReplicaState(stage=Stage.LOADING))
        scoring.leave_note(self._shared_folder / scoring.ORDER, {"folder": str(folder)})
        port = await self._wait_for_server()
        async with aiohttp.ClientSession(
            f"http://127.0.0.1:{port}",
            connector=aiohttp.TCPConnector(force_close=True),
            timeout=aiohttp.ClientTimeout(),
        ) as self._session:
            model = LoadedModel(name=name, commit=commit, task=Task.RUN)
            info = Info(
                engine="pyfunc", model=model, pins=self._pins, capacity=_CAPACITY, is_batched=False
            )
            self._mark_ready(info)
            while self.state.stage is Stage.DRAINING or await _is_listening(port):  # noqa: ASYNC110
                await asyncio.sleep(_WATCH_POLL_S)
        raise FatalError(
            FailureReason.HANDLER_FAILED,
            f"The scoring server of {name} has stopped. See its container's log, and its memory"
            " limit.",
        )

    def _report_download(self, download: Download) -> None:
        self._set_state(ReplicaState(stage=Stage.DOWNLOADING, download=download))

    async def _wait_for_server(self) -> int:
        """Returns its port. The port is probed, as a report may predate a container's restart."""
        path = self._shared_folder / scoring.REPORT
        while True:
            report = scoring.read_note(path)
            if "error" in report:
                path.unlink(missing_ok=True)
                raise self._registered.unsupported(
                    f"cannot be loaded in its image ({report['error'][:_MAX_ERROR_CHARS]}). Name"
                    " one with MLflow and the model's requirements.txt in spec.image"
                )
            if "port" in report and await _is_listening(report["port"]):
                return int(report["port"])
            await asyncio.sleep(_START_POLL_S)

    async def _run_job(self, request: RunRequest) -> AsyncGenerator[RunEvent, None]:
        """A job's input is the body of a call to `/invocations`, and its output is the response."""
        yield Taken(capacity=_CAPACITY)
        try:
            async with self._session.post("/invocations", json=request.input or {}) as response:
                body = await response.read()
        except aiohttp.ClientError:
            raise RequestError.from_problem(STOPPED) from None
        document: Any = None
        with suppress(ValueError):
            document = json.loads(body)
        if response.status == 200 and document is not None:
            yield Returned(output=document)
            return
        error = document if isinstance(document, dict) else {}
        if trace := str(error.get("stack_trace") or "").strip():
            yield Returned(error=trace.splitlines()[-1][:_MAX_ERROR_CHARS])
        elif response.status == 400:
            raise invalid_request(_truncate_start(str(error.get("message"))))
        else:
            yield Returned(error=f"The scoring server answered with status {response.status}.")

    def _not_supported(self, action: str) -> RequestError:
        message = f"{self._registered.model} scores data frames, and cannot {action}."
        return RequestError(ErrorCode.NOT_SUPPORTED, message)


def _truncate_start(message: str) -> str:
    """Keeps the end, because MLflow quotes the input before it names the cause."""
    return message if len(message) <= _MAX_ERROR_CHARS else f"...{message[-_MAX_ERROR_CHARS:]}"


async def _is_listening(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return False
    writer.close()
    return True
