"""Errors that end a request, and failures that end a replica."""

from enum import StrEnum
from typing import Self

from pydantic import ValidationError

from wakeful_api.contract.base import Message
from wakeful_api.resource.status import FailureReason


class ErrorCode(StrEnum):
    INVALID_REQUEST = "invalid_request"
    CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded"
    NOT_SUPPORTED = "not_supported"
    """The request is well formed, but this model cannot do it: chat with an encoder, say."""
    UNAUTHENTICATED = "invalid_api_key"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    MODEL_NOT_FOUND = "model_not_found"
    METHOD_NOT_ALLOWED = "method_not_allowed"
    BODY_TIMEOUT = "request_timeout"
    TOO_LARGE = "request_too_large"
    QUEUE_FULL = "queue_full"
    RATE_LIMITED = "rate_limit_exceeded"
    INTERNAL = "internal_error"
    GATEWAY_STARTING = "gateway_starting"
    GATEWAY_STOPPING = "gateway_stopping"
    REPLICA_LOST = "replica_lost"
    REPLICA_BUSY = "replica_busy"
    """The replica is full, loading or draining. No work was done, so another may be tried."""
    HOLD_TIMEOUT = "hold_timeout"
    ENDPOINT_PAUSED = "endpoint_paused"
    ENDPOINT_FAILED = "endpoint_failed"
    STORE_UNAVAILABLE = "store_unavailable"
    UPSTREAM_ERROR = "upstream_error"
    """An external API failed, or refused the endpoint's own key."""
    UPSTREAM_RATE_LIMITED = "upstream_rate_limited"


_HTTP_STATUS = {
    ErrorCode.INVALID_REQUEST: 400,
    ErrorCode.CONTEXT_LENGTH_EXCEEDED: 400,
    ErrorCode.NOT_SUPPORTED: 400,
    ErrorCode.UNAUTHENTICATED: 401,
    ErrorCode.FORBIDDEN: 403,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.MODEL_NOT_FOUND: 404,
    ErrorCode.METHOD_NOT_ALLOWED: 405,
    ErrorCode.BODY_TIMEOUT: 408,
    ErrorCode.TOO_LARGE: 413,
    ErrorCode.QUEUE_FULL: 429,
    ErrorCode.RATE_LIMITED: 429,
    ErrorCode.INTERNAL: 500,
    ErrorCode.GATEWAY_STARTING: 503,
    ErrorCode.GATEWAY_STOPPING: 503,
    ErrorCode.REPLICA_LOST: 503,
    ErrorCode.REPLICA_BUSY: 503,
    ErrorCode.HOLD_TIMEOUT: 503,
    ErrorCode.ENDPOINT_PAUSED: 503,
    ErrorCode.ENDPOINT_FAILED: 503,
    ErrorCode.STORE_UNAVAILABLE: 503,
    ErrorCode.UPSTREAM_ERROR: 502,
    ErrorCode.UPSTREAM_RATE_LIMITED: 429,
}


class Problem(Message):
    """A request's error, in no dialect. It is the body of a replica's non-200 reply."""

    code: ErrorCode
    message: str
    field: str | None = None
    retry_after_s: int | None = None

    @property
    def http_status(self) -> int:
        return _HTTP_STATUS[self.code]


class RequestError(Exception):
    """Ends one request. Each dialect formats the problem in its own error shape."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        field: str | None = None,
        retry_after_s: int | None = None,
    ) -> None:
        super().__init__(message)
        self.problem = Problem(code=code, message=message, field=field, retry_after_s=retry_after_s)

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        return cls(**dict(problem))


def invalid_request(message: str, field: str | None = None) -> RequestError:
    """The error for a request that is wrong in itself. `field` names the part at fault."""
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)


class Failure(Message):
    """Why a replica cannot run: a reason, and a sentence with the cause and the fix."""

    reason: FailureReason
    message: str

    @classmethod
    def from_termination_log(cls, text: str) -> Self | None:
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return None


class FatalError(Exception):
    """Ends a replica. Its failure goes to the termination log, and from there to the status."""

    def __init__(self, reason: FailureReason, message: str) -> None:
        super().__init__(f"{reason}: {message}")
        self.failure = Failure(reason=reason, message=message)
