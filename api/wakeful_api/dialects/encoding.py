"""Encodes responses for every dialect: JSON, server-sent events, and errors."""

import json
import logging
import re
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from json.encoder import encode_basestring_ascii

from starlette.responses import Response

from wakeful_api.contract.errors import ErrorCode, Problem, RequestError
from wakeful_api.http.responses import StreamResponse

logger = logging.getLogger(__name__)

EVENT_STREAM = "text/event-stream"
PLACEHOLDER = "\0"
"""Marks the place of the text in an `EventTemplate`."""

FieldNames = Mapping[str, str]
"""Maps the contract's field names to a dialect's, where they differ."""

# ASCII only: some clients split a stream's lines at a raw U+2028.
to_json = json.JSONEncoder(separators=(",", ":")).encode


def json_response(document: object, status: int = 200) -> Response:
    return Response(to_json(document), status, media_type="application/json")


def sse(document: object) -> bytes:
    return f"data: {to_json(document)}\n\n".encode()


def named_sse(event: Mapping[str, object]) -> bytes:
    """For the APIs whose clients read an event's `type` from an `event:` line too."""
    return f"event: {event['type']}\n".encode() + sse(event)


class EventTemplate:
    """Encodes an event once, for a stream whose events differ only in one text.

    The text replaces the document's last `PLACEHOLDER`.
    """

    __slots__ = ("_after", "_before")

    def __init__(self, document: object) -> None:
        self._before, _, self._after = sse(document).decode().rpartition(to_json(PLACEHOLDER))

    def render(self, text: str) -> bytes:
        return f"{self._before}{encode_basestring_ascii(text)}{self._after}".encode()


def problem_of(error: Exception) -> Problem:
    if isinstance(error, RequestError):
        return error.problem
    return Problem(code=ErrorCode.INTERNAL, message="The server failed. Its log has the cause.")


def problem_response(problem: Problem, document: object, status: int | None = None) -> Response:
    """A dialect's error document, with the headers that go with the problem."""
    response = json_response(document, status or problem.http_status)
    if problem.retry_after_s is not None:
        response.headers["Retry-After"] = str(problem.retry_after_s)
    if problem.code is ErrorCode.UNAUTHENTICATED:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


@contextmanager
def client_field_names(names: FieldNames) -> Iterator[None]:
    """Wraps a call to a backend, and rewords its errors with the client's name for the field."""
    try:
        yield
    except RequestError as error:
        problem = error.problem
        if not problem.field:
            raise
        field = re.sub(r"^\w+", lambda head: names.get(head[0], head[0]), problem.field)
        named = {"field": field, "message": f"{field}: {problem.message}"}
        raise RequestError.from_problem(problem.model_copy(update=named)) from error


def stream_response(
    chunks: AsyncGenerator[bytes, None],
    last_event: Callable[[Problem], bytes],
    media_type: str = EVENT_STREAM,
) -> Response:
    """Streams the chunks. An error before the first, which may be empty, gets its own status.

    A later error is sent as the stream's `last_event`.
    """
    return StreamResponse(_with_error_event(chunks, last_event), media_type)


async def _with_error_event(
    chunks: AsyncGenerator[bytes, None], last_event: Callable[[Problem], bytes]
) -> AsyncGenerator[bytes, None]:
    async with aclosing(chunks):
        yield await anext(chunks)
        try:
            async for chunk in chunks:
                yield chunk
        except Exception as error:
            if not isinstance(error, RequestError):
                logger.exception("A stream failed")
            yield last_event(problem_of(error))
