"""Databricks' two keys, beside OpenAI's error object: its routes have clients of both kinds."""

from starlette.responses import Response

from wakeful_api.contract.errors import Problem
from wakeful_api.dialects.body import Json
from wakeful_api.dialects.encoding import problem_response
from wakeful_api.dialects.openai.errors import error_document

# MLflow's client takes the status from the code, and not from the reply.
_CODES = {
    400: "INVALID_PARAMETER_VALUE",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "RESOURCE_DOES_NOT_EXIST",
    429: "REQUEST_LIMIT_EXCEEDED",
    503: "TEMPORARILY_UNAVAILABLE",
}


def own_keys(problem: Problem) -> Json:
    status = problem.http_status
    code = _CODES.get(status, "BAD_REQUEST" if status < 500 else "INTERNAL_ERROR")
    return {"error_code": code, "message": problem.message}


def error_response(problem: Problem) -> Response:
    return problem_response(problem, own_keys(problem) | error_document(problem))
