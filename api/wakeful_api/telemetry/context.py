"""Which request the running code works for. It needs no OpenTelemetry, so logs always have ids."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from opentelemetry.trace import Span

REQUEST_ID_HEADER = "x-request-id"
TRACEPARENT_HEADER = "traceparent"

_SANE_ID = re.compile(r"[\w.:/+=@-]{1,128}", re.ASCII)
# A later version than 00 may add fields.
_TRACEPARENT = re.compile(
    r"(?!ff|00-.{53})[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)

_current: ContextVar["RequestContext | None"] = ContextVar("request", default=None)


@dataclass(slots=True)
class RequestContext:
    request_id: str
    trace_id: str | None = None
    span_id: str | None = None
    trace_flags: str = "00"
    span: "Span | None" = None
    """Only while the request is traced and sampled."""
    facts: dict[str, str] = field(default_factory=dict)
    """What was learned on the way, for the request's line in the log."""
    status: int | None = None
    """Of the HTTP reply, once that has begun."""
    has_ended: bool = False

    @classmethod
    def of(cls, request_id: str = "", traceparent: str = "") -> Self:
        """A proxy's or a client's own id is kept, so that it finds the request in every log."""
        context = cls(request_id if _SANE_ID.fullmatch(request_id) else os.urandom(16).hex())
        if parent := _TRACEPARENT.fullmatch(traceparent.strip()):
            context.trace_id, context.span_id, context.trace_flags = parent.group(1, 2, 3)
        return context

    def headers(self) -> dict[str, str]:
        """For a call that is made on its behalf."""
        headers = {REQUEST_ID_HEADER: self.request_id}
        if self.trace_id:
            headers[TRACEPARENT_HEADER] = f"00-{self.trace_id}-{self.span_id}-{self.trace_flags}"
        return headers


def current_context() -> RequestContext | None:
    """A task that outlives the request which started it no longer works for that one."""
    context = _current.get()
    return None if context is None or context.has_ended else context


def add_log_fields(**facts: str | None) -> None:
    if context := current_context():
        context.facts |= {name: fact for name, fact in facts.items() if fact is not None}


@contextmanager
def use_context(context: RequestContext) -> Iterator[None]:
    token = _current.set(context)
    try:
        yield
    finally:
        context.has_ended = True
        _current.reset(token)
