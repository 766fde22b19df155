"""The routes of RunPod's worker protocol, which the user's process calls on loopback."""

import hmac
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from wakeful_api.contract.errors import RequestError
from wakeful_api.contract.running import Chunk, Progress, Returned
from wakeful_api.http.responses import read_body
from wakeful_runtime.backends.handler.limits import HandlerLimits
from wakeful_runtime.backends.handler.worker import RunpodWorker

_JSON = "application/json"
_Handler = Callable[[Request], Awaitable[Response]]


class _WorkerMessage(BaseModel):
    """A POST from the SDK. It is UTF-8 JSON, although its content type says that it is a form."""

    output: Any = None
    error: Any = None
    status: Any = None
    stop_pod: bool = Field(default=False, alias="stopPod")

    def result(self) -> Returned:
        error = self.error or None
        if not isinstance(error, str | None):
            error = json.dumps(error, ensure_ascii=False)
        return Returned(output=self.output, error=error)


class _InvalidMessage(Exception):
    """The handler sent something that cannot be passed on, which fails its job."""


def create_worker_app(worker: RunpodWorker, token: str, limits: HandlerLimits) -> Starlette:
    async def take(request: Request) -> Response:
        jobs = await worker.take(1, is_idle=_is_idle(request))
        return Response(jobs[0].body, media_type=_JSON) if jobs else Response(status_code=204)

    async def take_batch(request: Request) -> Response:
        size = request.query_params.get("batch_size", "")
        if not (size.isdecimal() and int(size)):
            return JSONResponse({"error": "batch_size must be a whole number above 0."}, 422)
        if jobs := await worker.take(int(size), is_idle=_is_idle(request)):
            return Response(b"[%b]" % b",".join(job.body for job in jobs), media_type=_JSON)
        return Response(status_code=204)

    async def stop(request: Request) -> Response:
        job_ids = await worker.stop_signals()
        return JSONResponse({"jobsToStop": job_ids}) if job_ids else Response(status_code=204)

    async def stream(request: Request) -> Response:
        if job := worker.running.get(request.path_params["job"]):
            try:
                message = await _read(request, "A chunk", limits.max_chunk_bytes, "CHUNK")
                await job.stream(Chunk(output=message.output))
            except _InvalidMessage as error:
                job.end(Returned(error=str(error)))
        return JSONResponse({})

    async def done(request: Request) -> Response:
        job_id = request.path_params["job"]
        try:
            message = await _read(request, "The output", limits.max_output_bytes, "OUTPUT")
        except _InvalidMessage as error:
            # This may have been a progress update, so the worker may still have the job.
            if job := worker.running.get(job_id):
                job.end(Returned(error=str(error)))
            return JSONResponse({})
        if message.status != "IN_PROGRESS":
            worker.finish(job_id, message.result(), wants_refresh=message.stop_pod)
        elif job := worker.running.get(job_id):
            job.report_progress(Progress(output=message.output))
        return JSONResponse({})

    async def ping(request: Request) -> Response:
        query = request.query_params
        # A failed health check is also in the handler's log, and reaches status from there.
        if query.get("status") != "unhealthy":
            worker.on_ping(set(filter(None, query.get("job_id", "").split(","))))
        return JSONResponse({})

    def route(method: str, path: str, handle: _Handler) -> Route:
        async def guarded(request: Request) -> Response:
            given = request.headers.get("authorization", "").removeprefix("Bearer ")
            if not hmac.compare_digest(given.encode(), token.encode()):
                # On any status but 429, the SDK polls again with no delay.
                message = "Authorization must be this replica's RUNPOD_AI_API_KEY."
                return JSONResponse({"error": message}, 429 if "/job-take" in path else 401)
            worker.last_seen_at = time.monotonic()
            return await handle(request)

        return Route(path, guarded, methods=[method])

    return Starlette(
        routes=[
            route("POST", "/job-stream/{worker}/{job}", stream),
            route("POST", "/job-done/{worker}/{job}", done),
            route("GET", "/job-take/{worker}", take),
            route("GET", "/job-take-batch/{worker}", take_batch),
            route("GET", "/job-stop/{worker}", stop),
            route("GET", "/ping/{worker}", ping),
        ]
    )


def _is_idle(request: Request) -> bool:
    return request.query_params.get("job_in_progress", "0") == "0"


async def _read(request: Request, what: str, max_bytes: int, limit: str) -> _WorkerMessage:
    try:
        return _WorkerMessage.model_validate_json(await read_body(request, max_bytes))
    except RequestError:
        raise _InvalidMessage(
            f"{what} is over {max_bytes} bytes (WAKEFUL_MAX_{limit}_BYTES)."
        ) from None
    except ValidationError as error:
        cause = error.errors(include_input=False)[0]["msg"]
        raise _InvalidMessage(f"{what} cannot be read. {cause}.") from None
