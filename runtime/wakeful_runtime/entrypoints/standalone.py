"""`wakeful serve`: the dialects mounted straight over one replica, with no gateway."""

import asyncio
import hmac
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import uvloop
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from wakeful_api.console.routes import console_routes, to_console
from wakeful_api.console.view import ConsoleSource
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.replica import RuntimeSettings, Stage
from wakeful_api.dialects.app import create_app
from wakeful_api.dialects.catalog import Activity, ModelScope, ServedModel, api_key
from wakeful_api.http.middleware import STALL_S
from wakeful_api.http.responses import metrics_response
from wakeful_api.http.server import bind, is_loopback, serve_app, stop_signal
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.running import REGISTRY_SCHEME
from wakeful_api.resource.status import Download, Task
from wakeful_api.telemetry import tracing
from wakeful_api.telemetry.backend import TracedBackend
from wakeful_runtime.backends.builtin.backend import BuiltinBackend
from wakeful_runtime.entrypoints.console import ReplicaConsole
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.server.backend import BaseBackend
from wakeful_runtime.tuning import Tuning

_QUEUE_SIZE = 1024
_DRAIN_S = 30.0
_LAST_WRITES_S = 1.0


@dataclass(frozen=True, slots=True)
class ServerOptions:
    """How the server meets its clients."""

    host: str = "127.0.0.1"
    port: int = 8080
    alias: str | None = None
    api_key: str | None = None
    default_adapter: str | None = None
    cors_origins: tuple[str, ...] = ()
    static_folder: Path | None = None
    has_console: bool = True
    stall_s: float = STALL_S
    max_requests: int | None = None


def serve(
    settings: RuntimeSettings,
    tuning: Tuning,
    front: ServerOptions,
    *,
    on_download: Callable[[Download], None],
    on_ready: Callable[[int, Task], None],
) -> None:
    """Blocks until SIGTERM or SIGINT. Raises `FatalError`, or `ListenError` if the port is taken.

    `on_ready` is given the port and what the model does. Open streams are finished first, unless
    a second signal comes.
    """
    listener = bind(front.host, front.port)
    port = listener.getsockname()[1]

    async def run() -> None:
        def announce() -> None:
            assert replica.state.info
            on_ready(port, replica.state.info.model.task)

        replica = _replica_class(settings)(
            settings,
            ModelCache.of_user(),
            pins={},
            tuning=tuning,
            queue_size=front.max_requests or _QUEUE_SIZE,
            max_requests=front.max_requests,
            on_download=on_download,
            on_ready=announce,
        )
        admit, name = _OneModel(replica, settings, front).admit, front.alias or settings.model
        console = ReplicaConsole(replica, settings, name, admit, needs_key=bool(front.api_key))
        recording = asyncio.create_task(console.recorder.run(), name="traffic")
        app = create_standalone_app(
            replica, settings, front, console if front.has_console else None
        )
        with stop_signal() as stop:
            async with serve_app(
                app, listener, drain_seconds=_LAST_WRITES_S, stall_s=front.stall_s
            ):
                await replica.run(stop, drain_seconds=_DRAIN_S)
        recording.cancel()

    with listener, tracing.exporting("wakeful"):
        uvloop.run(run())


def create_standalone_app(
    replica: BaseBackend,
    settings: RuntimeSettings,
    front: ServerOptions,
    console: ConsoleSource | None = None,
) -> ASGIApp:
    async def metrics(request: Request) -> Response:
        return metrics_response(replica.metrics.registry)

    site = None
    if front.static_folder:
        from starlette.staticfiles import StaticFiles

        site = StaticFiles(directory=front.static_folder, html=True)
    return create_app(
        _OneModel(replica, settings, front),
        local_only=not front.api_key and is_loopback(front.host),
        routes=[Route("/metrics", metrics), *(console_routes(console) if console else ())],
        home=to_console if console else None,
        cors_origins=front.cors_origins,
        site=site,
    )


def _replica_class(settings: RuntimeSettings) -> Callable[..., BaseBackend]:
    if settings.engine in (Engine.LLAMACPP, Engine.VLLM):
        from wakeful_runtime.backends.servers.choosing import replica_class

        return replica_class(settings.engine)
    if not settings.model.startswith(REGISTRY_SCHEME):
        return BuiltinBackend
    from wakeful_runtime.backends.mlflow.transformers import MlflowTransformersBackend

    return MlflowTransformersBackend


class _OneModel:
    """A `Directory`, and its only `ModelScope`."""

    def __init__(
        self, replica: BaseBackend, settings: RuntimeSettings, front: ServerOptions
    ) -> None:
        self._replica = replica
        self._api_key = (front.api_key or "").encode()
        name = front.alias or settings.model
        backend = TracedBackend(replica, name, settings.model)
        self._model = ServedModel(name, backend, int(time.time()), adapter=front.default_adapter)
        self._adapters = {
            each.name: replace(self._model, name=f"{name}:{each.name}", adapter=each.name)
            for each in settings.adapters
        }

    def admit(self, request: Request) -> ModelScope:
        given = (api_key(request) or "").encode("latin-1")
        if self._api_key and not hmac.compare_digest(given, self._api_key):
            raise RequestError(
                ErrorCode.UNAUTHENTICATED,
                "The API key is missing or wrong. Send it as Authorization: Bearer KEY.",
            )
        return self

    def unhealthy_reason(self, request: Request) -> str | None:
        stage = self._replica.state.stage
        return None if stage == Stage.READY else f"The model is {stage}."

    def models(self) -> list[ServedModel]:
        return [self._model, *self._adapters.values()]

    def find(self, name: str | None) -> ServedModel:
        """Any name will do, as on the other one-model servers that clients are written for."""
        name = (name or "").strip()
        model = self._adapters.get(name) or self._adapters.get(name.rpartition(":")[2])
        if model is None and name.startswith(f"{self._model.name}:"):
            known = ", ".join(each.name for each in self.models())
            message = (
                f"There is no adapter {name.rpartition(':')[2][:200]!r}. Choose from: {known}."
            )
            raise RequestError(ErrorCode.MODEL_NOT_FOUND, message, field="model")
        info = self._replica.state.info
        slots = info.capacity if info else 0
        activity = Activity(slots=slots, busy_slots=min(self._replica.open_requests, slots))
        return replace(model or self._model, activity=activity)
