import json
import os
import subprocess
import sys

import pytest

from wakeful_api.telemetry import tracing
from wakeful_api.telemetry.context import RequestContext

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENTS = {
    "plain": (f"00-{TRACE}-{SPAN}-01", TRACE),
    "a later version with more fields": (f"01-{TRACE}-{SPAN}-01-more", TRACE),
    "version 00 with more fields": (f"00-{TRACE}-{SPAN}-01-more", None),
    "the forbidden version": (f"ff-{TRACE}-{SPAN}-01", None),
    "a trace of zeros": (f"00-{'0' * 32}-{SPAN}-01", None),
    "a span of zeros": (f"00-{TRACE}-{'0' * 16}-01", None),
    "a second header line": (f"00-{TRACE}-{SPAN}-01\r\nHost: x", None),
    "nonsense": ("hello", None),
}


@pytest.mark.parametrize(("header", "trace"), TRACEPARENTS.values(), ids=TRACEPARENTS)
def test_only_a_valid_traceparent_is_passed_on(header, trace):
    passed = RequestContext.of("", header).headers().get("traceparent")
    assert passed == (trace and f"00-{trace}-{SPAN}-01")


@pytest.mark.parametrize(
    ("variables", "is_on"),
    [
        ({}, False),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:4318/v1/traces"}, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1", "OTEL_SDK_DISABLED": "True"}, False),
        (
            {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1", "OTEL_TRACES_EXPORTER": "none"},
            False,
        ),
    ],
)
def test_the_standard_variables_turn_tracing_on(monkeypatch, variables, is_on):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with tracing.exporting("test"):
        assert (tracing.tracer is not None) == is_on
    assert tracing.tracer is None


def test_a_collector_that_cannot_be_meant_is_named(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318")
    with pytest.raises(SystemExit, match="OTEL_EXPORTER_OTLP_ENDPOINT must be a URL"):
        tracing.exporting("test").__enter__()

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4317")
    with tracing.exporting("test"):
        assert "not gRPC" in caplog.text


PROGRAM = """
import logging, sys, warnings
from wakeful_api.telemetry import tracing
from wakeful_api.telemetry import middleware as requests
from wakeful_api.telemetry.context import RequestContext, use_context
from wakeful_api.telemetry.logs import configure_logging

configure_logging()
with tracing.exporting("test"), use_context(RequestContext.of("r-1")):
    try:
        1 / 0
    except ZeroDivisionError:
        logging.exception('two "lines"\\nof text')
warnings.warn("afterwards")
assert not any(name.startswith("opentelemetry") for name in sys.modules)
"""


@pytest.mark.slow
def test_in_a_cluster_every_line_is_json_and_nothing_of_opentelemetry_is_imported():
    environment = os.environ | {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, check=True
    )

    failure, warning = map(json.loads, run.stderr.splitlines())
    assert (failure["level"], failure["message"]) == ("error", 'two "lines"\nof text')
    assert failure["request_id"] == "r-1"
    assert failure["exception"].endswith("ZeroDivisionError: division by zero")
    assert "afterwards" in warning["message"]
    assert "request_id" not in warning
