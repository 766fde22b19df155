"""One trace for each request, read back from the wire by a collector."""

import asyncio
import json
import logging

import pytest

from tests.collector import collecting
from tests.gateway.harness import endpoint, until
from wakeful_api.telemetry.logs import JsonFormatter

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
CHAT = {"model": "chat", "messages": [{"role": "user", "content": "a secret"}], "max_tokens": 9}


@pytest.fixture
def collector(monkeypatch):
    with collecting() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        yield collector


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "wakeful")
    caplog.set_level(logging.INFO, "wakeful_gateway")
    caplog.handler.setFormatter(JsonFormatter())
    return lambda: list(map(json.loads, caplog.text.splitlines()))


def chat(rig, flags="01", **fields):
    async def ask():
        headers = {"traceparent": f"00-{TRACE}-{CALLER}-{flags}", "x-request-id": "r-1"}
        url = f"{rig.url}/v1/chat/completions"
        async with rig.http.post(url, json=CHAT | fields, headers=headers) as reply:
            return reply.status, await reply.text()

    return asyncio.create_task(ask())


async def test_one_trace_runs_through_hold_wake_prefill_decode_and_resume(collector, gateway, log):
    answer = chat(gateway, stream=True)
    await gateway.reaches("held_requests", 1)
    doomed = await gateway.replica()
    doomed.dies_at = lambda request: None if request.produced else 1
    assert (await answer)[0] == 200
    await gateway.stop()

    phases = [{"hold": ["wake"]}, "prefill", "decode", {"resume": ["hold", "prefill"]}, "decode"]
    tree = collector.tree(CALLER)
    resume = tree[0]["POST"][0]["chat chat.default"][3]["resume"]
    resume[0] = next(iter(resume[0]))  # its only replica was set aside, so that hold is a wake too
    assert tree == [{"POST": [{"chat chat.default": phases}]}]
    assert {(span.trace, span.service) for span in collector.spans} == {(TRACE, "wakeful-gateway")}
    assert [span.has_failed for span in collector.named("decode")] == [True, False]
    assert collector.named("resume")[0].attributes == {"wakeful.resume.after_tokens": 1}
    [call], [request] = collector.named("chat chat.default"), collector.named("POST")
    assert not call.has_failed
    assert call.attributes.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.request.model", "chat.default"),
        ("gen_ai.request.max_tokens", 9),
        ("gen_ai.usage.output_tokens", 2),
    }
    assert call.attributes["gen_ai.response.finish_reasons"] == ["stop"]
    assert call.attributes["gen_ai.usage.input_tokens"] > 0
    assert all(request.start <= span.start <= span.end <= request.end for span in collector.spans)
    assert not any(b"a secret" in body for body in collector.bodies)

    lines = [line for line in log() if line.get("request_id") == "r-1"]
    assert {(line["trace_id"], line["span_id"]) for line in lines} == {(TRACE, request.id)}
    assert any(line["message"].startswith("Resuming an answer") for line in lines)
    assert lines[-1].items() >= {("status", 200), ("endpoint", "default/chat"), ("outcome", "ok")}


async def test_a_request_that_does_not_wait_has_no_hold_and_reads_have_no_trace(collector, gateway):
    await gateway.replicas(1)
    await gateway.call("GET", "/endpoints")
    await gateway.ask()
    await gateway.stop()

    assert collector.tree() == [{"POST": [{"text_completion chat.default": ["prefill", "decode"]}]}]


async def test_a_wake_that_never_ends_is_an_error(collector, rig):
    rig.cache.put(endpoint(autoscaling={"holdTimeout": "10ms"}))
    await rig.start()
    status, _ = await chat(rig)
    await rig.stop()

    failed = {s.name: s.attributes["error.type"] for s in collector.spans if s.has_failed}
    assert failed == {
        "POST": str(status),
        "chat chat.default": "hold_timeout",
        "hold": "hold_timeout",
    }


async def test_a_client_that_leaves_ends_its_spans(collector, gateway):
    [replica] = await gateway.replicas(1)
    replica.gate.clear()
    answer = chat(gateway)
    await until(lambda: replica.open)
    answer.cancel()
    await until(lambda: not replica.open)
    await gateway.stop()

    [request] = collector.named("POST")
    assert request.attributes["wakeful.outcome"] == "cancelled"
    assert request.attributes["http.response.status_code"] == 499
    assert collector.named("prefill")
    assert not any(span.has_failed for span in collector.spans)


async def test_the_callers_choice_not_to_sample_holds(collector, gateway):
    await gateway.replicas(1)
    assert (await chat(gateway, flags="00"))[0] == 200
    await gateway.stop()

    assert collector.spans == []


async def test_with_tracing_off_the_ids_still_reach_the_pod_and_the_log(gateway, log):
    [replica] = await gateway.replicas(1)
    seen = {}

    async def answer(request):
        seen.update((name.lower(), value) for name, value in request.headers.items())
        return await replica.answer(request)

    replica.script = answer
    await chat(gateway)

    assert (seen["traceparent"], seen["x-request-id"]) == (f"00-{TRACE}-{CALLER}-01", "r-1")
    await until(lambda: any(line.get("trace_id") == TRACE for line in log()))
