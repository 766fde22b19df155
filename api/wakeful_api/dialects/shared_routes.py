"""Paths that several dialects have. The fields of a request's body decide which one handles it."""

from collections.abc import Callable
from dataclasses import dataclass

from starlette.responses import Response

from wakeful_api.contract.errors import ErrorCode, Problem
from wakeful_api.dialects.body import Json, invalid_field
from wakeful_api.dialects.databricks.errors import error_fields
from wakeful_api.dialects.databricks.routes import DATABRICKS
from wakeful_api.dialects.encoding import problem_response
from wakeful_api.dialects.llamacpp.responses import error_document
from wakeful_api.dialects.llamacpp.routes import LLAMACPP
from wakeful_api.dialects.openai.errors import error_type
from wakeful_api.dialects.openai.routes import OPENAI
from wakeful_api.dialects.operations import Dialect, ErrorFormatter, Probe
from wakeful_api.dialects.tgi import responses as tgi
from wakeful_api.dialects.tgi.routes import TGI


def _joint_error_response(problem: Problem) -> Response:
    """llama.cpp's error object with TGI's `error_type`, so that the clients of both can read it."""
    document: Json = error_document(problem) | {"error_type": error_type(problem)}
    document["error"]["code"] = status = tgi.status_of(problem)
    return problem_response(problem, document, status)


def _unhealthy(cause: str) -> Json:
    problem = Problem(code=ErrorCode.REPLICA_BUSY, message=cause)
    return error_document(problem) | {"error_type": "healthcheck"}


COMMON = Dialect(
    "Common",
    _joint_error_response,
    (
        Probe("/health", "Health", {"status": "ok"}, _unhealthy, aliases=("/v1/health",)),
        Probe("/", "Health, or to a browser a page", {"Hello": "World"}, _unhealthy, ("/v1",)),
    ),
)


@dataclass(frozen=True, slots=True)
class SharedRoute:
    choose: Callable[[Json], Dialect]
    """Picks the dialect from the body's fields that are not null."""
    error_response: ErrorFormatter
    """Formats an error that comes before the dialect is chosen."""


def _tokenize_dialect(fields: Json) -> Dialect:
    if not fields.keys() & {"inputs", "content"}:
        message = "send the text as `inputs` (TGI) or as `content` (llama.cpp)."
        raise invalid_field(message, "inputs")
    return TGI if "inputs" in fields else LLAMACPP


def _completions_dialect(fields: Json) -> Dialect:
    is_openai = "n_predict" not in fields and ("model" in fields or "max_tokens" in fields)
    return OPENAI if is_openai else LLAMACPP


def _embeddings_dialect(fields: Json) -> Dialect:
    return LLAMACPP if "content" in fields and "input" not in fields else OPENAI


def _invocations_dialect(fields: Json) -> Dialect:
    return TGI if isinstance(fields.get("inputs"), str) else DATABRICKS


def _invocation_error_response(problem: Problem) -> Response:
    return problem_response(problem, tgi.error_document(problem) | error_fields(problem))


SHARED_ROUTES = {
    ("POST", "/invocations"): SharedRoute(_invocations_dialect, _invocation_error_response),
    ("POST", "/tokenize"): SharedRoute(_tokenize_dialect, _joint_error_response),
    ("POST", "/completions"): SharedRoute(_completions_dialect, OPENAI.error_response),
    ("POST", "/embeddings"): SharedRoute(_embeddings_dialect, OPENAI.error_response),
}
