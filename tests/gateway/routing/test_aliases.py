"""The other names of an endpoint: its aliases, and its adapters."""

import pytest

from tests.gateway.harness import endpoint, error_of

KEYS = "[{name: all, key: all}, {name: b, key: b, endpoints: [b/*]}]"
ENDPOINTS = [
    endpoint("chat", "a", aliases=["GPT-3.5-turbo", "shared", "tied"]),
    endpoint("tuned", "a", aliases=["org/tuned"], adapters=[{"name": "sql", "model": "x/y"}]),
    endpoint("home", "default", aliases=["shared", "vendor.model"]),
    endpoint("thief", "b", aliases=["chat", "chat.a", "gone.a", "shared", "tied"]),
]


@pytest.fixture
async def gateway(rig, tmp_path):
    for manifest in ENDPOINTS:
        rig.cache.put(manifest)
    (tmp_path / "keys").write_text(KEYS)
    await rig.start(keys_file=tmp_path / "keys")
    return rig


FOUND = {
    "an alias, in any case": ("all", "", "gpt-3.5-TURBO", "a/chat", "GPT-3.5-turbo"),
    "an alias in the path": ("all", "/endpoints/shared", "gpt-4o", "default/home", "shared"),
    "a name beats an alias": ("all", "", "chat", "a/chat", "chat"),
    "a full name beats an alias": ("all", "", "chat.a", "a/chat", "chat"),
    "the default namespace beats others": ("all", "", "shared", "default/home", "shared"),
    "a dotted alias of the default namespace": ("all", "", "vendor.model", "default/home", None),
    "an alias within the scope": ("b", "", "shared", "b/thief", "shared"),
    "a name out of scope does not exist": ("b", "", "chat.a", "b/thief", "chat.a"),
    "an adapter": ("all", "", "tuned:sql", "a/tuned", "tuned:sql"),
    "an adapter of an alias": ("all", "", "org/tuned:sql", "a/tuned", "org/tuned:sql"),
    "an adapter in the path": ("all", "/endpoints/tuned:sql", "gpt-4o", "a/tuned", "tuned:sql"),
    "an adapter under the path": ("all", "/endpoints/tuned", "tuned:sql", "a/tuned", "tuned:sql"),
    "a foreign tag under the path": ("all", "/endpoints/tuned", "llama3:8b", "a/tuned", "tuned"),
}


@pytest.mark.parametrize(("key", "prefix", "model", "found", "called"), FOUND.values(), ids=FOUND)
async def test_a_name_reaches_its_endpoint(gateway, key, prefix, model, found, called):
    namespace, name = found.split("/")
    replica = await gateway.replica(name, namespace)
    replica.info["adapters"] = ["sql"]
    reply = await gateway.ask(key=key, prefix=prefix, model=model)
    assert reply.data["model"] == (called or model)
    assert [each.adapter for each in replica.requests] == ["sql" if ":" in (called or "") else None]


REFUSED = {
    "a tie": ("tied", 400, "chat, thief"),
    "the full name of another's deleted endpoint": ("gone.a", 404, "no endpoint"),
    "an unknown adapter": ("tuned:SQL2", 404, "Choose from: sql."),
    "another endpoint's adapter": ("chat:sql", 404, "It has none."),
}


@pytest.mark.parametrize(("model", "status", "words"), REFUSED.values(), ids=REFUSED)
async def test_a_name_that_leads_nowhere_wakes_nothing(gateway, model, status, words):
    reply = await gateway.ask(key="all", model=model)
    assert reply.status == status
    assert words in reply.data["error"]["message"]
    assert await gateway.demand() == []


async def test_the_list_has_just_the_names_that_work(gateway):
    sdk = await gateway.sdk(key="all")
    names = [model.id async for model in sdk.models.list()]
    assert names == [
        *("chat", "GPT-3.5-turbo"),
        *("tuned", "org/tuned", "tuned:sql"),
        "thief",
        *("home", "shared", "vendor.model"),
    ]
    assert [(await sdk.models.retrieve(name)).id for name in names] == names


async def test_an_alias_goes_with_an_edit_and_with_its_endpoint(gateway):
    gateway.cache.put(endpoint("chat", "a", aliases=["twice", "Twice"]))
    assert error_of(await gateway.ask(key="all", model="gpt-3.5-turbo"))[0] == 404
    gateway.cache.drop(endpoint("chat", "a"))
    gateway.cache.put(endpoint("chat", "a"))
    assert error_of(await gateway.ask(key="all", model="twice"))[0] == 404
