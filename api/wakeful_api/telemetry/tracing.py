"""Turns tracing on, if OpenTelemetry's own variables name a collector.

While it is off nothing of OpenTelemetry is imported, and a request pays for one test of None.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from wakeful_api.http.urls import is_http_url
from wakeful_api.telemetry.context import TRACEPARENT_HEADER, RequestContext
from wakeful_api.version import version

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

logger = logging.getLogger(__name__)

_PROTOCOL = "http/protobuf"
_GRPC_PORT = 4317

tracer: "Tracer | None" = None


@contextmanager
def exporting(service: str) -> Iterator[None]:
    """Exports spans in batches from a thread, and flushes the last of them when the block ends."""
    global tracer
    if not _is_enabled(os.environ):
        yield
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    ours = Resource.create({"service.name": service, "service.version": version()})
    resource = ours.merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    tracer = provider.get_tracer("wakeful", version())
    try:
        yield
    finally:
        tracer = None
        provider.shutdown()


def _is_enabled(environment: Mapping[str, str]) -> bool:
    def setting(name: str) -> tuple[str, str]:
        names = (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")
        return next(((n, environment[n].strip()) for n in names if environment.get(n)), ("", ""))

    name, endpoint = setting("ENDPOINT")
    is_disabled = environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if not endpoint or is_disabled or environment.get("OTEL_TRACES_EXPORTER") == "none":
        return False
    if not is_http_url(endpoint):
        raise SystemExit(f"{name} must be a URL such as http://collector:4318.")
    # An injector may set these for every pod of a namespace, which is no reason not to serve.
    if urlsplit(endpoint).port == _GRPC_PORT or setting("PROTOCOL")[1] not in ("", _PROTOCOL):
        logger.warning(
            "Traces are sent as %s, not gRPC or JSON: %s should name the collector's HTTP port,"
            " usually 4318.",
            _PROTOCOL,
            name,
        )
    return True


def begin_trace(
    context: RequestContext, name: str, attributes: Mapping[str, str], *, tracestate: str = ""
) -> "Span | None":
    """Starts the request's span, under its caller's if it named one. None unless it is sampled."""
    if tracer is None:
        return None
    from opentelemetry.context import Context
    from opentelemetry.trace import SpanKind
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier = {TRACEPARENT_HEADER: context.headers().get(TRACEPARENT_HEADER, "")}
    if tracestate:
        carrier["tracestate"] = tracestate
    parent = TraceContextTextMapPropagator().extract(carrier, Context())
    attributes = {**attributes, "wakeful.request.id": context.request_id}
    span = tracer.start_span(name, parent, SpanKind.SERVER, attributes)
    ids = span.get_span_context()
    context.trace_id, context.span_id = f"{ids.trace_id:032x}", f"{ids.span_id:016x}"
    context.trace_flags = f"{ids.trace_flags:02x}"
    context.span = span if span.is_recording() else None
    return context.span


def mark_failed(span: "Span", kind: str) -> None:
    """Leaves out the error's message, which may quote the request."""
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
