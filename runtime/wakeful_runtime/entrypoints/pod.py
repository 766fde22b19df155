"""The process in a runtime pod."""

import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import uvloop

from wakeful_api.contract.errors import Failure, FatalError
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import Assignment, RuntimeSettings
from wakeful_api.contract.signing import AssignmentVerifier, Verifier
from wakeful_api.http.server import ListenError, bind, serve_app, stop_signal
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.running import REGISTRY_SCHEME
from wakeful_api.resource.status import FailureReason
from wakeful_api.telemetry.logs import configure_logging
from wakeful_api.telemetry.middleware import TelemetryMiddleware
from wakeful_runtime.entrypoints.environment import PodEnvironment
from wakeful_runtime.server.backend import BaseBackend, as_fatal
from wakeful_runtime.server.routes import create_app
from wakeful_runtime.server.standby import Standby
from wakeful_runtime.server.startup_timer import StartupTimer
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.imports import importing

logger = logging.getLogger(__name__)

# The kubelet keeps 4,096 bytes of the termination log, and half a JSON object is of no use.
_TERMINATION_LOG_BYTES = 4000
_LAST_WRITES_S = 1.0


def main() -> int:
    configure_logging()
    try:
        uvloop.run(_serve(PodEnvironment.read()))
    except Exception as error:
        failure = as_fatal(error).failure
        logger.error("%s: %s", failure.reason, failure.message)
        _write_termination_log(failure)
        return 1
    return 0


async def _serve(environment: PodEnvironment) -> None:
    try:
        verifier = Verifier(environment.public_key, environment.pod_uid)
        listener = bind(environment.host, environment.port)
    except ValueError as error:
        message = "WAKEFUL_PUBLIC_KEY is not an Ed25519 public key in base64."
        raise FatalError(FailureReason.INVALID_SPEC, message) from error
    except ListenError as error:
        raise FatalError(FailureReason.RUNTIME_CRASHED, str(error)) from error
    limits = Limits()
    if settings := environment.settings:
        replica = await _choose_replica(settings, environment.pins or {}, environment, limits)
    else:
        replica = _standby(environment, limits)
    replica.startup_timer = StartupTimer.of_process()
    app = TelemetryMiddleware(create_app(replica, verifier, limits))
    with stop_signal() as stop:
        async with serve_app(app, listener, drain_seconds=_LAST_WRITES_S) as port:
            logger.info("Listening on port %d.", port)
            await replica.run(stop, drain_seconds=environment.drain_seconds)


def _standby(environment: PodEnvironment, limits: Limits) -> Standby:
    with importing():
        from wakeful_runtime.backends.builtin.warmup import Warmup

    try:
        verifier = AssignmentVerifier(environment.operator_key or "", environment.pod_uid)
    except ValueError as error:
        message = "WAKEFUL_OPERATOR_KEY is not an Ed25519 public key in base64."
        raise FatalError(FailureReason.INVALID_SPEC, message) from error
    warming = Warmup(
        environment.model_cache(),
        environment.thread_count(),
        environment.gpus,
        wants_transformers=environment.preload == "transformers",
        tokenizer_bytes=environment.tokenizer_bytes,
    )

    async def choose(assignment: Assignment) -> BaseBackend:
        return await _choose_replica(assignment.settings, assignment.pins, environment, limits)

    record = Path(tempfile.gettempdir(), f"wakeful-assignment-{environment.pod_uid}.json")
    return Standby(warming, choose, verifier, record, startup_s=environment.startup_seconds)


async def _choose_replica(
    settings: RuntimeSettings, pins: dict[str, str], environment: PodEnvironment, limits: Limits
) -> BaseBackend:
    """Each engine is imported only where it runs."""
    is_registered = settings.model.startswith(REGISTRY_SCHEME)
    if settings.engine is Engine.HANDLER:
        return _handler_replica(environment)
    if settings.engine is Engine.EXTERNAL and not is_registered:
        with importing():
            from wakeful_runtime.backends.external.replica import ExternalReplica

        return ExternalReplica.of(settings)
    tuning = Tuning(
        threads=environment.thread_count(),
        kv_cache_bytes=environment.kv_cache_bytes,
        memory_request=environment.memory_request,
        keeps_weights=environment.keep_weights,
        # A revision's first replica is never a standby.
        is_proven=environment.settings is None,
    )
    cache = environment.model_cache()
    if is_registered:
        from wakeful_runtime.backends.mlflow.choosing import choose_replica

        return await choose_replica(settings, cache, pins=pins, tuning=tuning, limits=limits)
    if settings.engine in (Engine.LLAMACPP, Engine.VLLM):
        with importing():
            from wakeful_runtime.backends.servers.choosing import replica_class

            make = replica_class(settings.engine)
        listener = bind("127.0.0.1", environment.worker_port) if environment.worker_port else None
        return make(settings, cache, pins=pins, tuning=tuning, limits=limits, listener=listener)
    with importing():
        from wakeful_runtime.backends.builtin.backend import BuiltinBackend

    return BuiltinBackend(settings, cache, pins=pins, tuning=tuning, limits=limits)


def _handler_replica(environment: PodEnvironment) -> BaseBackend:
    from wakeful_runtime.backends.handler.backend import HandlerBackend
    from wakeful_runtime.backends.handler.limits import HandlerLimits

    listener = bind("127.0.0.1", environment.worker_port)
    return HandlerBackend(listener, environment.pod_uid, HandlerLimits(), environment.drain_seconds)


def _write_termination_log(failure: Failure) -> None:
    while len(failure.to_line()) > _TERMINATION_LOG_BYTES:
        message = failure.message[: len(failure.message) * 3 // 4] + "..."
        failure = Failure(reason=failure.reason, message=message)
    # Outside Kubernetes there may be nowhere to write it, and the log has said it all.
    with suppress(OSError):
        path = os.environ.get("WAKEFUL_TERMINATION_LOG") or "/dev/termination-log"
        Path(path).write_bytes(failure.to_line())
