import pytest

from tests.gateway.harness import endpoint, error_of
from wakeful_api.contract.demand import DEMAND_PATH
from wakeful_api.contract.replica import GENERATE_PATH, STATE_PATH

ENDPOINTS = ["default/chat", "a/chat", "a/solo", "a/twin", "b/twin"]
KEYS = """
- {name: all, key: all}
- {name: a, key: a, endpoints: [a/*]}
- {name: one, key: one, endpoints: [b/twin]}
- {name: none, key: none, endpoints: []}
- {name: slow, key: slow, requestsPerMinute: 2}
"""


@pytest.fixture
def start(rig, tmp_path):
    async def start(**settings):
        for each in ENDPOINTS:
            namespace, name = each.split("/")
            rig.cache.put(endpoint(name, namespace))
        (tmp_path / "keys.yaml").write_text(KEYS)
        await rig.start(keys_file=tmp_path / "keys.yaml", **settings)

    return start


FOUND = {
    "a name with its namespace": ({}, "all", "", "chat.a", "a/chat"),
    "the default namespace beats others": ({}, "all", "", "chat", "default/chat"),
    "another default namespace": ({"default_namespace": "b"}, "all", "", "twin", "b/twin"),
    "a name that is unique": ({}, "all", "", "solo", "a/solo"),
    "capitals and spaces": ({}, "all", "", " Solo ", "a/solo"),
    "a name that is unique within the scope": ({}, "a", "", "chat", "a/chat"),
    "the path beats the body": ({}, "all", "/endpoints/twin.b", "gpt-4o", "b/twin"),
    "a path with spare slashes": ({}, "all", "//endpoints//solo/", None, "a/solo"),
    "the only endpoint in scope": ({}, "one", "", None, "b/twin"),
    "the default endpoint": ({"default_endpoint": "solo"}, "all", "", "", "a/solo"),
    "a default that is out of scope": ({"default_endpoint": "solo"}, "one", "", None, "b/twin"),
}


@pytest.mark.parametrize(("settings", "key", "prefix", "model", "found"), FOUND.values(), ids=FOUND)
async def test_a_request_reaches_its_endpoint(rig, start, settings, key, prefix, model, found):
    await start(**settings)
    namespace, name = found.split("/")
    replica = await rig.replica(name, namespace)

    reply = await rig.ask(key=key, prefix=prefix, model=model)

    assert (reply.status, replica.prompts) == (200, ["Hi"])


REFUSED = {
    "no key": (None, "", "chat", 401, "Authorization"),
    "a wrong key": ("al", "", "chat", 401, "not valid"),
    "an unknown name": ("a", "", "nope", 404, "Choose from: chat, solo, twin."),
    "an unknown name in the path": ("all", "/endpoints/nope", "chat", 404, "'nope'"),
    "the wrong namespace": ("all", "", "solo.b", 404, "'solo.b'"),
    "a tie": ("all", "", "twin", 400, "twin.a, twin.b"),
    "no name, and several endpoints": ("a", "", None, 400, "chat, solo, twin"),
    "no name, and no endpoint": ("none", "", None, 404, "No endpoints"),
    "out of scope": ("one", "", "chat.default", 404, "Choose from: twin."),
    "out of scope in the path": ("one", "/endpoints/solo", "twin", 404, "Choose from: twin."),
}


@pytest.mark.parametrize(
    ("key", "prefix", "model", "status", "words"), REFUSED.values(), ids=REFUSED
)
async def test_a_refused_request_wakes_nothing(rig, start, key, prefix, model, status, words):
    await start()

    reply = await rig.ask(key=key, prefix=prefix, model=model)

    assert reply.status == status
    assert words in reply.data["error"]["message"]
    assert await rig.demand() == []
    assert await rig.metric("responses_total", status=str(status)) == 1
    assert "nope" not in await rig.metrics_page()


async def test_what_is_out_of_scope_looks_like_what_does_not_exist(rig, start):
    await start()
    paths = ["/v1/models/solo", "/endpoints/solo", "/endpoints/solo/v1/models", "/endpoints"]
    before = [(await rig.call("GET", path, "one")).data for path in paths]
    rig.cache.drop(endpoint("solo", "a"))
    assert [(await rig.call("GET", path, "one")).data for path in paths] == before


async def test_listing_gives_usable_names_and_wakes_nothing(rig, start):
    await start()
    sdk = await rig.sdk(key="all")

    names = [model.id async for model in sdk.models.list()]

    assert names == ["chat.a", "solo", "twin.a", "twin.b", "chat"]
    assert [(await sdk.models.retrieve(name)).id for name in names] == names
    prefixed = await rig.sdk("/endpoints/solo/v1", key="all")
    assert [model.id async for model in prefixed.models.list()] == ["solo"]
    assert await rig.demand() == []


async def test_endpoints_are_listed_with_their_status(rig, start):
    await start()
    rig.cache.put(endpoint("twin", "b", status={"phase": "Sleeping"}))

    [item] = (await rig.call("GET", "/endpoints/", "one")).data["items"]

    assert (item["namespace"], item["name"], item["status"]["phase"]) == ("b", "twin", "Sleeping")
    assert (await rig.call("GET", "/endpoints/twin", "one")).data == item
    assert (await rig.call("GET", "/endpoints")).status == 401


async def test_a_key_over_its_rate_is_told_when_to_return(rig, start):
    await start()
    await rig.replica()
    assert [(await rig.ask(key="slow")).status for _ in range(2)] == [200, 200]

    reply = await rig.ask(key="slow", model="solo")

    assert error_of(reply) == (429, "rate_limit_exceeded")
    assert 0 < int(reply.headers["Retry-After"]) <= 30
    assert [each.name for each in await rig.demand()] == ["chat"]
    assert (await rig.ask(key="all")).status == 200


async def test_only_health_is_open_on_the_public_port(rig, start):
    await start()
    assert (await rig.call("GET", "/health")).data == {"status": "ok"}
    for path in ("/metrics", "/healthz", "/readyz", DEMAND_PATH, STATE_PATH, GENERATE_PATH):
        for prefix in ("", "/endpoints/chat"):
            assert error_of(await rig.call("GET", prefix + path, "all")) == (404, "not_found")


@pytest.mark.parametrize(("has_keys", "status"), [(False, 403), (True, 200)])
async def test_host_and_origin_are_checked_only_without_keys(rig, start, has_keys, status):
    await (start() if has_keys else rig.start())
    headers = {"Origin": "https://page.example", "Authorization": "all"}
    async with rig.http.get(f"{rig.url}/v1/models", headers=headers) as reply:
        assert reply.status == status


WITHOUT_A_MODEL_FIELD = [
    ("/generate", {"inputs": "Hi"}),
    ("/generate_stream", {"inputs": "Hi"}),
    ("/", {"inputs": "Hi"}),
    ("/tokenize", {"inputs": "Hi"}),
    ("/invocations", {"inputs": "Hi"}),
    ("/invocations", {"prompt": "Hi"}),
    ("/chat", {"messages": [{"speaker": "ユーザー", "text": "Hi"}]}),
    ("/completion", {"prompt": "Hi"}),
    ("/info", None),
]


@pytest.mark.parametrize(("path", "body"), WITHOUT_A_MODEL_FIELD)
async def test_model_chooses_also_in_the_apis_of_single_model_servers(rig, start, path, body):
    await start()
    rig.cache.put(endpoint("solo", "a", replicas=0))

    async def ask(**model):
        options = {"json": body | model} if body else {"params": model}
        return str((await rig.call("POST" if body else "GET", path, "all", **options)).data)

    assert "a/solo is paused" in await ask(model="solo")
    assert "/endpoints/NAME" in await ask()
    assert "/endpoints/NAME" in await ask(model="nope")
