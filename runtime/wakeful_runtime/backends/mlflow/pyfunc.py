"""Any other flavour: MLflow's own scoring server runs it, in the image that the spec names."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp

from wakeful_api.contract import scoring
from wakeful_api.contract.backend import Info
from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError
from wakeful_api.contract.replica import ReplicaState, RuntimeSettings, Stage
from wakeful_api.contract.running import Returned, RunEvent, RunRequest, Taken
from wakeful_api.resource.status import Download, FailureReason, LoadedModel, Task
from wakeful_runtime.backends.mlflow.fields import FOR_WEIGHTS, refuse_fields
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.mlmodel import RegisteredModel
from wakeful_runtime.model_store.store import ModelStore
from wakeful_runtime.server.backend import STOPPED, BaseBackend
from wakeful_runtime.utils.background import in_background

_CAPACITY = 4
_START_POLL_S, _WATCH_POLL_S = 0.02, 1.0
_MOST_CHARACTERS = 2000


class PyfuncBackend(BaseBackend):
    def __init__(
        self, settings: RuntimeSettings, registered: RegisteredModel, cache: ModelCache, notes: Path
    ) -> None:
        super().__init__()
        unfit = (*FOR_WEIGHTS, "max_context", "prompt", "defaults")
        refuse_fields(settings, unfit, "runs in an image of its own")
        if "python_function" not in registered.flavours:
            raise registered.unsupported("has no python_function flavour. Log it with one")
        self._registered, self._cache, self._notes = registered, cache, notes
        self._pins = {registered.model: registered.commit}

    async def _serve(self) -> None:
        name, commit = self._registered.model, self._registered.commit
        tell = asyncio.get_running_loop().call_soon_threadsafe
        store = ModelStore(self._cache, self._pins, lambda at: tell(self._show_download, at))
        folder = await asyncio.wrap_future(
            in_background("download", partial(store.copies.fetch_whole, name))
        )
        self._set_state(ReplicaState(stage=Stage.LOADING))
        scoring.leave_note(self._notes / scoring.ORDER, {"folder": str(folder)})
        port = await self._server_port()
        async with aiohttp.ClientSession(
            f"http://127.0.0.1:{port}",
            connector=aiohttp.TCPConnector(force_close=True),
            timeout=aiohttp.ClientTimeout(),
        ) as self._session:
            model = LoadedModel(name=name, commit=commit, task=Task.RUN)
            self._mark_ready(
                Info(
                    engine="pyfunc",
                    model=model,
                    pins=self._pins,
                    capacity=_CAPACITY,
                    is_batched=False,
                )
            )
            while self.state.stage is Stage.DRAINING or await _listens(port):  # noqa: ASYNC110
                await asyncio.sleep(_WATCH_POLL_S)
        raise FatalError(
            FailureReason.HANDLER_FAILED,
            f"The scoring server of {name} has stopped. See its container's log, and its memory"
            " limit.",
        )

    def _show_download(self, download: Download) -> None:
        self._set_state(ReplicaState(stage=Stage.DOWNLOADING, download=download))

    async def _server_port(self) -> int:
        """A report may be left from before either container's restart."""
        path = self._notes / scoring.REPORT
        while True:
            report = scoring.read_note(path)
            if "error" in report:
                path.unlink(missing_ok=True)
                raise self._registered.unsupported(
                    f"cannot be loaded in its image ({report['error'][:_MOST_CHARACTERS]}). Name"
                    " one with MLflow and the model's requirements.txt in spec.image"
                )
            if "port" in report and await _listens(report["port"]):
                return int(report["port"])
            await asyncio.sleep(_START_POLL_S)

    async def _run_job(self, request: RunRequest) -> AsyncGenerator[RunEvent, None]:
        """The input is the body of a call to `/invocations`, and the output is its reply."""
        yield Taken(capacity=_CAPACITY)
        try:
            async with self._session.post("/invocations", json=request.input or {}) as reply:
                body = await reply.read()
        except aiohttp.ClientError:
            raise RequestError.from_problem(STOPPED) from None
        document: Any = None
        with suppress(ValueError):
            document = json.loads(body)
        if reply.status == 200 and document is not None:
            yield Returned(output=document)
            return
        said = document if isinstance(document, dict) else {}
        if trace := str(said.get("stack_trace") or "").strip():
            yield Returned(error=trace.splitlines()[-1][:_MOST_CHARACTERS])
        elif reply.status == 400:
            raise RequestError(ErrorCode.INVALID_REQUEST, _shortened(str(said.get("message"))))
        else:
            yield Returned(error=f"The scoring server answered with status {reply.status}.")

    def _not_supported(self, deed: str) -> RequestError:
        message = f"{self._registered.model} scores data frames, and cannot {deed}."
        return RequestError(ErrorCode.NOT_SUPPORTED, message)


def _shortened(message: str) -> str:
    """MLflow quotes the input before it names the cause."""
    return message if len(message) <= _MOST_CHARACTERS else f"...{message[-_MOST_CHARACTERS:]}"


async def _listens(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return False
    writer.close()
    return True
