"""Anthropic's error object."""

from starlette.responses import Response

from wakeful_api.contract.errors import ErrorCode, Problem
from wakeful_api.dialects.body import Json
from wakeful_api.dialects.encoding import named_sse, problem_response
from wakeful_api.telemetry.context import current_context

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


def error_response(problem: Problem) -> Response:
    return problem_response(problem, _document(problem))


def error_event(problem: Problem) -> bytes:
    return named_sse(_document(problem))


def _document(problem: Problem) -> Json:
    status, context = problem.http_status, current_context()
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    error: Json = {"type": kind, "message": _message(problem)}
    if problem.field == "thread":
        # The SDK's tool runner asks for a thread, and on this code sends whole histories instead.
        error["details"] = {"error_code": "thread_unsupported_request"}
    return {"type": "error", "error": error, "request_id": context and context.request_id}


def _message(problem: Problem) -> str:
    if problem.code is not ErrorCode.CONTEXT_LENGTH_EXCEEDED:
        return problem.message
    # Claude Code compacts its history when it reads these words, by as much as the numbers say.
    overflow = problem.overflow
    numbers = f": {overflow.prompt_tokens} tokens > {overflow.limit} maximum" if overflow else ""
    return f"prompt is too long{numbers}. {problem.message}"
