"""Routing to adapters while replicas gain and lose them."""

import pytest

from tests.gateway.harness import endpoint, error_of, hang_up, once, sends, text_of, until
from wakeful_api.contract.adapters import AdapterReport
from wakeful_api.contract.generation import Started, Token

SQL = {"name": "sql", "model": "some/adapter"}
FAILED = SQL | {"state": "Failed", "reason": "UnsupportedModel", "message": "It is DoRA."}


def change(gateway, adapters, *statuses):
    status = {"latestRevision": "r1", "adapters": list(statuses)}
    quick = {"holdTimeout": "5s"}
    gateway.cache.put(endpoint(adapters=adapters, status=status, autoscaling=quick))


async def add_replica(gateway, **info):
    usable = await gateway.metric("usable_replicas")
    replica = await gateway.replica()
    replica.info |= {"adapter_set": ""} | info
    await gateway.reaches("usable_replicas", usable + 1)
    return replica


async def listed(gateway):
    return [each["id"] for each in (await gateway.call("GET", "/v1/models")).data["data"]]


async def test_a_request_is_held_for_the_first_replica_to_have_its_adapter(gateway):
    slow, quick = [await add_replica(gateway) for _ in range(2)]
    change(gateway, [SQL])
    held = await gateway.hold("abc", model="chat:sql")
    assert text_of(await gateway.ask("plain")) == "one two"
    assert await listed(gateway) == ["chat"]
    quick.info["adapters"] = ["sql"]
    assert [text_of(await each) for each in held] == ["one two"] * 3
    assert [each.adapter for each in slow.requests if each.adapter] == []
    assert await listed(gateway) == ["chat", "chat:sql"]
    change(gateway, [])
    assert error_of(await gateway.ask(model="chat:sql")) == (404, "model_not_found")
    assert await listed(gateway) == ["chat"]


async def test_a_failed_adapter_gives_its_cause_until_the_spec_changes(gateway):
    replica = await add_replica(gateway)
    change(gateway, [SQL])
    [held] = await gateway.hold("a", model="chat:sql")
    change(gateway, [SQL], FAILED)
    assert error_of(reply := await held) == (503, "endpoint_failed")
    assert "UnsupportedModel: It is DoRA." in reply.data["error"]["message"]
    assert text_of(await gateway.ask()) == "one two"
    change(gateway, [SQL | {"model": "some/other"}], FAILED)
    [held] = await gateway.hold("a", model="chat:sql")
    replica.info["adapters"] = ["sql"]
    assert text_of(await held) == "one two"


async def test_a_sleeping_endpoint_is_woken_even_for_an_adapter_that_failed(gateway):
    change(gateway, [SQL, SQL | {"name": "new"}], FAILED)
    assert await listed(gateway) == ["chat", "chat:new"]
    [held] = await gateway.hold("a", model="chat:sql")
    await add_replica(gateway, adapters=["sql", "new"])
    assert text_of(await held) == "one two"


def reporting(digest):
    return {"adapters": ["sql"], "adapter_reports": [AdapterReport(**SQL, digest=digest)]}


RESUMES = {
    "a replica that loads it on demand, though the name is gone": ({}, True),
    "one that started with that version": (reporting("v1") | {"adapter_set": None}, True),
    "not one that is bound to another": (reporting("v2") | {"adapter_set": None}, False),
}


@pytest.mark.parametrize(("info", "is_resumed"), RESUMES.values(), ids=RESUMES)
async def test_an_answer_resumes_with_its_version(gateway, info, is_resumed):
    change(gateway, [SQL])
    first = await add_replica(gateway, **reporting("v1"))
    first.gate.clear()

    async def die(request):
        await first.gate.wait()
        gateway.cache.drop(first.pod())
        await hang_up(request)

    started = Started(prompt_tokens=3, seed=1, adapter_version="v1").to_line()
    once(first, sends(started, Token(index=0, id=1, text="one").to_line(), then=die))
    asked = gateway.ask(model="chat:sql")
    await until(lambda: first.requests)
    second = await add_replica(gateway, **info)
    first.gate.set()
    assert (await asked).status == (200 if is_resumed else 503)
    assert [(it.adapter_version, it.produced) for it in second.requests] == [
        ("v1", [1])
    ] * is_resumed
