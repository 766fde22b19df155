"""The internal port, start-up and graceful shutdown."""

import json

import aiohttp
import openai
import pytest

from tests.gateway.harness import endpoint, error_of, next_report, text_of, until
from wakeful_api.contract.demand import DEMAND_PATH
from wakeful_api.http.server import ListenError, bind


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


async def test_a_stopping_gateway_is_unready_but_still_takes_requests_for_a_moment(rig):
    rig.cache.put(endpoint())
    await rig.start(shutdown_delay_seconds=60)
    await rig.replica()
    assert await status_of(rig, "/readyz") == 200

    rig.stop()

    assert [await status_of(rig, path) for path in ("/readyz", "/healthz")] == [503, 200]
    assert text_of(await rig.ask()) == "one two"


async def test_a_stopping_gateway_finishes_streams_and_goes_on_waking(rig):
    rig.cache.put(endpoint())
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
    rig.cache.put(endpoint())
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
    gateway.has_synced = False
    replies = [await gateway.ask(model=name) for name in ("chat", "not-listed-yet")]
    for reply in (*replies, await gateway.call("GET", "/v1/models")):
        assert error_of(reply) == (503, "gateway_starting")
        assert "Retry-After" in reply.headers

    gateway.has_synced = True

    assert text_of(await gateway.ask()) == "one two"
