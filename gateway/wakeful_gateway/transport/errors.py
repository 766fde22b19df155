"""Sorts what goes wrong in a call into the request's fault and the replica's."""

from enum import StrEnum

from pydantic import ValidationError

from wakeful_api.contract.errors import ErrorCode, Problem, RequestError

_REQUESTS_OWN = (
    ErrorCode.INVALID_REQUEST,
    ErrorCode.CONTEXT_LENGTH_EXCEEDED,
    ErrorCode.NOT_SUPPORTED,
    ErrorCode.FORBIDDEN,
    ErrorCode.MODEL_NOT_FOUND,
    ErrorCode.TOO_LARGE,
    # Another replica would only ask the same outside API again.
    ErrorCode.UPSTREAM_ERROR,
    ErrorCode.UPSTREAM_RATE_LIMITED,
)


class Cause(StrEnum):
    BUSY = "busy"
    UNREACHABLE = "unreachable"
    STOPPED = "stopped"
    """Its time to drain ran out, and it handed the request back."""
    FAILED = "failed"
    """The replica got the request, which may be what harmed it."""


class ReplicaFault(Exception):
    """The message completes "The replica ...". Callers read it, so it gives no address."""

    def __init__(self, cause: Cause, message: str, *, is_silence: bool = False) -> None:
        super().__init__(message)
        self.cause = cause
        self.is_silence = is_silence


def of_reply(status: int, body: bytes) -> Exception:
    try:
        return of_problem(Problem.model_validate_json(body))
    except ValidationError:
        return of_status(status)


def of_problem(problem: Problem) -> Exception:
    if problem.code in _REQUESTS_OWN:
        return RequestError.from_problem(problem)
    if problem.code is ErrorCode.UNAUTHENTICATED:
        return of_status(problem.http_status)
    if problem.code is ErrorCode.REPLICA_LOST:
        return ReplicaFault(Cause.STOPPED, "was stopped")
    cause = Cause.BUSY if problem.code is ErrorCode.REPLICA_BUSY else Cause.FAILED
    return ReplicaFault(cause, f"said: {problem.message.removesuffix('.')}")


def of_status(status: int) -> ReplicaFault:
    if status == 401:
        # The request did no harm: most likely the address has passed to another pod.
        message = "rejected the gateway's token: it is another pod, or their keys or clocks differ"
        return ReplicaFault(Cause.UNREACHABLE, message)
    return ReplicaFault(Cause.FAILED, f"answered with status {status}")


def silence() -> ReplicaFault:
    return ReplicaFault(Cause.FAILED, "stopped answering", is_silence=True)


def breach() -> ReplicaFault:
    return ReplicaFault(Cause.FAILED, "sent something that is not the contract")


def unless_newer(error: ValidationError) -> None:
    """Raises for a line that is no event. A kind that only a newer gateway knows is no fault."""
    if error.errors()[0]["type"] != "union_tag_invalid":
        raise breach() from None
