"""All that a pod answers: health, metrics, and for callers with a signed token, the contract."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from wakeful_api.contract import replica as contract
from wakeful_api.contract.base import NDJSON, Message
from wakeful_api.contract.errors import ErrorCode, Problem, RequestError
from wakeful_api.contract.generation import Aborted, GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import HEARTBEAT_INTERVAL_S, Assignment, Outcome, Stage
from wakeful_api.contract.running import RunRequest
from wakeful_api.contract.signing import Verifier
from wakeful_api.contract.tokens import DetokenizeRequest, TokenizeRequest
from wakeful_api.contract.vectors import EmbedRequest, RerankRequest
from wakeful_api.http.responses import StreamResponse, metrics_response, read_body
from wakeful_runtime.server.backend import BaseBackend
from wakeful_runtime.server.standby import Standby

logger = logging.getLogger(__name__)

_JSON = "application/json"
_FAILED = Problem(code=ErrorCode.INTERNAL, message="The replica failed. Its log has the cause.")
# The gateway held the client to the limit. It then adds defaults, and the tokens of a resume.
_BODY_HEADROOM = 2
# It is read before its signature can be checked. An endpoint's whole object is smaller.
_MAX_ASSIGNMENT_BYTES = 4 << 20
_TAKEN = Problem(
    code=ErrorCode.INVALID_REQUEST,
    message="This pod has other settings, and serves one endpoint in its life.",
)

Asked = TypeVar("Asked", bound=Message)
Answer = AsyncGenerator[Message, None]


def create_app(first: BaseBackend, verifier: Verifier, limits: Limits) -> Starlette:
    standby = first if isinstance(first, Standby) else None

    def current() -> BaseBackend:
        return (standby and standby.successor) or first

    async def liveness(request: Request) -> Response:
        replica = current()
        ill = "crashed" if replica.has_crashed else "hung" if replica.is_hung() else None
        return PlainTextResponse(ill or "alive", 503 if ill else 200)

    async def readiness(request: Request) -> Response:
        stage = "hung" if current().is_hung() else current().state.stage
        return PlainTextResponse(stage, 200 if stage == Stage.READY else 503)

    async def warmth(request: Request) -> Response:
        is_warm = standby is None or standby.is_warm
        return PlainTextResponse("warm" if is_warm else "warming", 200 if is_warm else 503)

    async def drained(request: Request) -> Response:
        await first.has_drained.wait()
        await current().has_drained.wait()
        return PlainTextResponse("drained")

    async def metrics(request: Request) -> Response:
        return metrics_response(current().metrics.registry)

    async def state(request: Request) -> Response:
        verifier.check(request.headers.get("authorization"))
        if contract.WAIT_QUERY in request.query_params and current().state.stage != Stage.READY:
            with suppress(TimeoutError):
                async with asyncio.timeout(contract.WAIT_S):
                    await first.is_past_loading.wait()
                    await current().is_past_loading.wait()
        replica = current()
        # To its callers a hung engine is the same as a frozen process.
        if replica.is_hung():
            await asyncio.Event().wait()
        timed = replica.state.model_copy(update={"startup": replica.startup_timer.read()})
        return Response(timed.to_line(), media_type=_JSON)

    async def assign(request: Request) -> Response:
        if standby:
            body = await read_body(request, _MAX_ASSIGNMENT_BYTES, "fixed")
            standby.verifier.check(request.headers.get("authorization"), body)
            if standby.assign(_parse(body, Assignment)):
                return Response(status_code=204)
        return Response(_TAKEN.to_line(), 409, media_type=_JSON)

    def call(path: str, form: type[Asked], answer: Callable[[BaseBackend, Asked], Answer]) -> Route:
        async def handle(request: Request) -> Response:
            verifier.check(request.headers.get("authorization"))
            body = await read_body(request, limits.max_body_bytes * _BODY_HEADROOM)
            return _BeatingReply(current(), answer(current(), _parse(body, form)))

        return Route(path, handle, methods=["POST"])

    return Starlette(
        routes=[
            Route("/healthz", liveness),
            Route("/readyz", readiness),
            Route(contract.WARM_PATH, warmth),
            Route(contract.DRAINED_PATH, drained),
            Route("/metrics", metrics),
            Route(contract.STATE_PATH, state),
            Route(contract.SETTINGS_PATH, assign, methods=["PUT"]),
            call(contract.GENERATE_PATH, GenerateRequest, lambda it, asked: it.generate(asked)),
            call(contract.EMBED_PATH, EmbedRequest, _once(lambda it: it.embed)),
            call(contract.RERANK_PATH, RerankRequest, _once(lambda it: it.rerank)),
            call(contract.TOKENIZE_PATH, TokenizeRequest, _once(lambda it: it.tokenize)),
            call(contract.DETOKENIZE_PATH, DetokenizeRequest, _once(lambda it: it.detokenize)),
            call(contract.RUN_PATH, RunRequest, lambda it, asked: it.run_job(asked)),
        ],
        exception_handlers={RequestError: _refuse, Exception: _refuse},
    )


class _BeatingReply(StreamResponse):
    """Fills each pause with heartbeats, from the call's arrival, unless the engine hangs."""

    pause_s = HEARTBEAT_INTERVAL_S

    def __init__(self, replica: BaseBackend, answer: Answer) -> None:
        super().__init__(self._lines(answer), NDJSON)
        self._replica = replica

    def fills_pause(self) -> bool:
        return not self._replica.is_hung()

    async def _lines(self, answer: Answer) -> AsyncGenerator[bytes, None]:
        try:
            async with aclosing(answer):
                async for message in answer:
                    yield message.to_line()
        except Exception as error:
            problem = error.problem if isinstance(error, RequestError) else _FAILED
            if problem is _FAILED:
                logger.exception("A call failed.")
            # `replica_lost` tells the gateway that the request is not to blame.
            problem = _FAILED if self._replica.has_crashed else problem
            if not self.has_begun:
                raise RequestError.from_problem(problem) from None
            yield Aborted(problem=problem).to_line()


def _once(
    method_of: Callable[[BaseBackend], Callable[[Asked], Awaitable[Message]]],
) -> Callable[[BaseBackend, Asked], Answer]:
    async def answer(replica: BaseBackend, request: Asked) -> Answer:
        yield Outcome(result=await method_of(replica)(request))

    return answer


def _parse(body: bytes, form: type[Asked]) -> Asked:
    try:
        return form.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        field = ".".join(map(str, first["loc"])) or None
        raise RequestError(ErrorCode.INVALID_REQUEST, f"{first['msg']}.", field=field) from None


async def _refuse(request: Request, error: Exception) -> Response:
    problem = error.problem if isinstance(error, RequestError) else _FAILED
    headers = {"Retry-After": str(problem.retry_after_s)} if problem.retry_after_s else None
    return Response(problem.to_line(), problem.http_status, headers, _JSON)
