"""Demand, metrics and stopping."""

import asyncio
import json

import aiohttp
import openai
import pytest

from tests.gateway.harness import endpoint, error_of, next_report, text_of, until
from wakeful_api.contract.demand import DEMAND_PATH
from wakeful_api.http.server import ListenError, bind
from wakeful_gateway.balancer import manager as fleet


async def status_of(rig, path, **options):
    async with rig.http.get(rig.internal_url + path, **options) as reply:
        return reply.status


async def open_stream(rig):
    stream = await (await rig.sdk()).chat.completions.create(
        model="chat", messages=[{"role": "user", "content": "Hi"}], stream=True
    )
    assert [(await anext(stream)).choices[0].delta.content for _ in range(2)] == ["", "one"]
    return stream


async def test_demand_needs_a_token_for_this_gateway(gateway):
    assert await status_of(gateway, DEMAND_PATH) == 401
    assert await status_of(gateway, DEMAND_PATH, headers=gateway.signer.headers("other")) == 401


async def test_new_demand_reaches_every_reader_ahead_of_the_interval(gateway, monkeypatch):
    monkeypatch.setattr(fleet, "REPORT_INTERVAL_S", 3600)
    async with gateway.demand_stream() as one, gateway.demand_stream() as other:
        assert [(await next_report(each)).endpoints for each in (one, other)] == [[], []]
        asking = gateway.ask()
        for reader in (one, other):
            [demand] = (await asyncio.wait_for(next_report(reader), 10)).endpoints
            assert (demand.name, demand.held, demand.idle_s) == ("chat", 1, 0)
        asking.cancel()


async def test_a_request_between_two_reports_is_seen_until_it_is_old(gateway, monkeypatch):
    monkeypatch.setattr(fleet, "REPORT_INTERVAL_S", 0.06)
    await gateway.replicas(1)
    await gateway.ask()
    async with gateway.demand_stream() as reader:
        [first], [second] = [(await next_report(reader)).endpoints for _ in range(2)]
        assert (first.held, first.in_flight) == (0, {})
        assert 0 <= first.idle_s < second.idle_s
    monkeypatch.setattr(fleet, "RECENT_S", second.idle_s)
    assert await gateway.demand() == []


async def test_metrics_count_what_happened(gateway):
    await gateway.replicas(1)
    await gateway.ask()
    gateway.catalog.put(endpoint(replicas=0))
    await gateway.ask()

    chat = {"namespace": "default", "endpoint": "chat"}
    for name, labels, value in (
        ("requests_total", {"outcome": "ok"}, 1),
        ("requests_total", {"outcome": "endpoint_paused"}, 1),
        ("tokens_total", {"kind": "prompt"}, 3),
        ("tokens_total", {"kind": "completion"}, 2),
        ("time_to_first_token_seconds_count", {}, 1),
        ("time_between_tokens_seconds_count", {}, 1),
        ("hold_seconds_count", {}, 0),
    ):
        assert await gateway.metric(name, **chat, **labels) == value, name


async def test_series_go_with_their_endpoint_even_if_an_answer_outlives_it(gateway):
    [replica] = await gateway.replicas(1, capacity=1)
    replica.gate.clear()
    running = gateway.ask()
    await until(lambda: replica.open)
    [held] = await gateway.hold(["Hi"])

    gateway.catalog.drop(endpoint())
    replica.gate.set()

    assert text_of(await running) == "one two"
    assert error_of(await held) == (404, "model_not_found")
    assert 'endpoint="chat"' not in await gateway.metrics_page()


async def test_a_stopping_gateway_is_unready_but_still_takes_requests_for_a_moment(rig):
    rig.catalog.put(endpoint())
    await rig.start(shutdown_delay_seconds=60)
    await rig.replica()
    assert await status_of(rig, "/readyz") == 200

    rig.stop()

    assert [await status_of(rig, path) for path in ("/readyz", "/healthz")] == [503, 200]
    assert text_of(await rig.ask()) == "one two"


async def test_a_stopping_gateway_finishes_streams_and_goes_on_waking(rig):
    rig.catalog.put(endpoint())
    await rig.start(drain_seconds=60)
    [replica] = await rig.replicas(1, capacity=1)
    replica.gate.clear()
    stream = await open_stream(rig)
    [held] = await rig.hold(["Hi"])

    stopping = rig.stop()
    assert await status_of(rig, "/readyz") == 503
    with pytest.raises(aiohttp.ClientConnectionError):
        await rig.ask()

    async with rig.demand_stream() as reader:
        assert (await next_report(reader)).endpoints[0].held == 1
        await rig.replica()
        assert text_of(await held) == "one two"
        replica.gate.set()
        assert [chunk.choices[0].finish_reason async for chunk in stream] == [None, "stop"]
        await stopping
        [last] = json.loads((await reader.read()).splitlines()[-1])["endpoints"]
        assert (last["held"], last["in_flight"]) == (0, {})


async def test_past_the_drain_limit_requests_end_with_an_error(rig):
    rig.catalog.put(endpoint())
    await rig.start(drain_seconds=0.05)
    [replica] = await rig.replicas(1, capacity=1)
    replica.gate.clear()
    stream = await open_stream(rig)
    [held] = await rig.hold(["Hi"])

    await rig.stop()

    assert error_of(await held) == (503, "gateway_stopping")
    with pytest.raises(openai.APIError, match="gateway stopped"):
        await anext(stream)
    await until(lambda: replica.open == 0)


async def test_a_taken_port_is_named(rig):
    with bind("127.0.0.1", 0) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ListenError, match=f"port {port} .* another program"):
            await rig.start(internal_port=port)


async def test_no_name_is_denied_or_guessed_before_all_endpoints_are_known(gateway):
    await gateway.replicas(1)
    gateway.is_listed = False
    replies = [await gateway.ask(model=name) for name in ("chat", "not-listed-yet")]
    for reply in (*replies, await gateway.call("GET", "/v1/models")):
        assert error_of(reply) == (503, "gateway_starting")
        assert "Retry-After" in reply.headers

    gateway.is_listed = True

    assert text_of(await gateway.ask()) == "one two"
