"""Errors with Databricks' two keys and OpenAI's error object, for clients of either kind."""

from starlette.responses import Response

from wakeful_api.contract.errors import Problem
from wakeful_api.dialects.body import Json
from wakeful_api.dialects.encoding import problem_response
from wakeful_api.dialects.openai.errors import error_document

# MLflow's client takes the status from this code, not from the HTTP response.
_CODES = {
    400: "INVALID_PARAMETER_VALUE",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "RESOURCE_DOES_NOT_EXIST",
    429: "REQUEST_LIMIT_EXCEEDED",
    503: "TEMPORARILY_UNAVAILABLE",
}


def error_fields(problem: Problem) -> Json:
    status = problem.http_status
    code = _CODES.get(status, "BAD_REQUEST" if status < 500 else "INTERNAL_ERROR")
    return {"error_code": code, "message": problem.message}


def error_response(problem: Problem) -> Response:
    return problem_response(problem, error_fields(problem) | error_document(problem))
