"""The calls beside `generate`, and what the gateway tells without a replica."""

import asyncio

import pytest

from tests.gateway.harness import (
    MODEL,
    aborted,
    conditions,
    endpoint,
    error_of,
    hang,
    hang_up,
    refuses,
    sends,
    until,
)
from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.replica import Outcome
from wakeful_api.contract.tokens import Detokenized, PlacedPiece, Tokenized
from wakeful_api.contract.vectors import Embeddings, Ranking

PIECE = PlacedPiece(id=7, text="Hi", start=0, end=2)
CALLS = {
    "/v1/embeddings": ({"input": "Hi"}, Embeddings(vectors=[[0.25]], prompt_tokens=4), "[0.25]"),
    "/v1/rerank": (
        {"query": "Hi", "documents": ["Ho"]},
        Ranking(scores=[0.75], prompt_tokens=4),
        "0.75",
    ),
    "/tokenize": ({"content": "Hi"}, Tokenized(text="Hi", tokens=[PIECE]), "[7]"),
    "/detokenize": ({"tokens": [7]}, Detokenized(text="Hello"), "Hello"),
}
ASLEEP = {"phase": "Sleeping", "engine": "builtin", "model": MODEL.to_manifest()}


def embed(rig):
    return asyncio.create_task(rig.call("POST", "/v1/embeddings", json={"input": "Hi"}))


@pytest.mark.parametrize("path", CALLS)
async def test_each_call_is_demand_waits_for_a_replica_and_outlives_it(gateway, path):
    body, result, expected = CALLS[path]
    asking = asyncio.create_task(gateway.call("POST", path, json=body))
    await gateway.reaches("held_requests", 1)
    assert (await gateway.demand())[0].held == 1
    doomed = await gateway.replica()
    doomed.script = sends(b"\n", then=hang_up)
    await gateway.reaches("retries_total", 1)
    gateway.cache.drop(doomed.pod())

    successor = await gateway.replica()
    successor.script = sends(b"\n", b"\n", Outcome(result=result).to_line())

    assert expected in str((await asking).data)
    assert await gateway.metric("tokens_total") == getattr(result, "prompt_tokens", 0)


REFUSALS = {
    "at once": refuses(ErrorCode.NOT_SUPPORTED),
    "after a heartbeat": sends(b"\n", aborted(ErrorCode.NOT_SUPPORTED)),
}


@pytest.mark.parametrize("script", REFUSALS.values(), ids=REFUSALS)
async def test_what_the_model_cannot_do_is_not_tried_again(gateway, script):
    [replica] = await gateway.replicas(1)
    replica.script = script
    assert error_of(await embed(gateway)) == (400, "not_supported")
    assert error_of(await gateway.ask(stream=True)) == (400, "not_supported")
    assert (len(replica.requests), await gateway.metric("usable_replicas")) == (2, 1)


async def test_a_client_that_leaves_cancels_its_call(gateway):
    [replica] = await gateway.replicas(1)
    replica.script = hang
    asking = embed(gateway)
    await until(lambda: replica.open)
    asking.cancel()
    await until(lambda: not replica.open)
    assert await gateway.metric("in_flight_requests") == 0


async def test_info_wakes_only_if_nothing_is_known(gateway):
    asking = asyncio.create_task(gateway.call("GET", "/info"))
    await gateway.reaches("held_requests", 1)
    replica = await gateway.replica(capacity=5)
    assert (await asking).data["max_concurrent_requests"] == 5

    gateway.cache.drop(replica.pod())

    assert (await gateway.call("GET", "/info")).data["max_concurrent_requests"] == 5
    assert await gateway.metric("hold_seconds_count") == 1


async def test_a_gateway_that_has_probed_no_replica_gives_info_from_the_status(gateway):
    gateway.cache.put(endpoint(status=ASLEEP, defaults={"temperature": 0.5, "maxTokens": 9}))
    assert (await gateway.call("GET", "/info")).data["max_total_tokens"] == MODEL.context_length
    assert (await gateway.call("GET", "/props")).data["is_sleeping"] is True
    assert await gateway.demand() == []


async def test_slots_show_the_replicas_capacity(gateway):
    [replica] = await gateway.replicas(1, capacity=3)
    replica.gate.clear()
    asking = gateway.ask()
    await until(lambda: replica.open)
    slots = (await gateway.call("GET", "/slots")).data
    assert [slot["is_processing"] for slot in slots] == [True, False, False]
    asking.cancel()


async def test_a_post_to_an_endpoints_base_url_generates(gateway):
    await gateway.replicas(1)
    reply = await gateway.call("POST", "/endpoints/chat/", json={"inputs": "Hi"})
    assert reply.data[0]["generated_text"] == "one two"


async def test_health_tells_of_an_endpoint_only_to_a_key_that_may_see_it(rig, tmp_path):
    keys = "[{name: a, key: all}, {name: b, key: narrow, endpoints: [default/well]}]"
    (tmp_path / "keys").write_text(keys)
    failure = {"phase": "Failed", "conditions": conditions("Ready", "GatedModel", "Ask.")}
    rig.cache.put(endpoint("ill", status=failure))
    rig.cache.put(endpoint("well", status=ASLEEP))
    await rig.start(keys_file=tmp_path / "keys")

    async def health(name, key):
        reply = await rig.call("GET", f"/endpoints/{name}/health", key)
        return reply.status, str(reply.data).replace(name, "NAME")

    assert [(await health(name, "all"))[0] for name in ("well", "ill")] == [200, 503]
    assert "GatedModel" in (await health("ill", "all"))[1]
    for key in (None, "wrong", "narrow"):
        assert await health("ill", key) == await health("absent", key)
    assert (await rig.call("GET", "/health", "all")).status == 200
    assert await rig.demand() == []


async def test_a_call_to_a_failed_endpoint_is_reported_but_not_held(gateway):
    gateway.cache.put(endpoint(status={"phase": "Failed"}))
    assert error_of(await gateway.ask()) == (503, "endpoint_failed")
    [demand] = await gateway.demand()
    assert (demand.held, demand.in_flight) == (0, {})


async def test_pages_of_the_given_origins_may_call(rig):
    await rig.start(cors_origins="HTTPS://App.example/, https://b.example")
    for origin, allowed in (("https://app.example", "https://app.example"), ("https://c.x", None)):
        async with rig.http.get(f"{rig.url}/v1/models", headers={"Origin": origin}) as reply:
            assert reply.headers.get("Access-Control-Allow-Origin") == allowed
