"""What feeds the page, without a browser."""

import pytest

from tests.console.pages import MODEL, asleep, awake, failed
from tests.gateway.harness import endpoint, until
from wakeful_api.console.traffic import SPAN_S, History, Totals

on_one_loop = pytest.mark.asyncio(loop_scope="package")


def test_a_history_keeps_each_busy_seconds_own_counts_for_a_while():
    history = History()
    history.record(10, Totals(), held=2, running=0)
    history.record(11, Totals(3, 1, 40), held=0, running=1)
    history.record(12, Totals(3, 1, 40), held=0, running=0)
    history.record(13, Totals(4, 1, 10**400), held=0, running=0)
    assert list(history.samples) == [
        (10, 0, 0, 0, 2, 0),
        (11, 3, 1, 40, 0, 1),
        (13, 1, 0, 2**53, 0, 0),
    ]
    assert [history.count_after(second) for second in (10, 11, 13)] == [(4, 1), (1, 0), (0, 0)]
    history.record(11 + SPAN_S, Totals(4, 1, 10**400), held=0, running=0)
    assert [sample.second for sample in history.samples] == [13]


@on_one_loop
async def test_a_key_is_told_only_of_its_own_endpoints_and_their_traffic(rig, keys_file):
    rig.cache.put(awake("secret"))
    rig.cache.put(asleep("green", "tea"))
    await rig.start(keys_file=keys_file)
    await rig.replica("secret")
    await rig.ask(model="secret", key="sk-everything")

    async def look(path, key):
        return await rig.call("GET", f"/console/api/{path}", key)

    async def is_counted():
        reply = await look("endpoint?id=secret.default", "sk-everything")
        return reply.data["lastMinute"] == {"requests": 1, "errors": 0}

    await until(is_counted)
    listing = await look("endpoints", "sk-tea-only")
    assert [row["id"] for row in listing.data["items"]] == ["green.tea"]
    assert "secret" not in str(listing.data)
    assert (listing.headers["Connection"], listing.headers["Cache-Control"]) == (
        "close",
        "no-store",
    )
    hidden, absent = [
        await look(f"endpoint?id={n}.default", "sk-tea-only") for n in ("secret", "x")
    ]
    assert (hidden.status, absent.status) == (404, 404)
    assert str(hidden.data).replace("secret", "x") == str(absent.data)
    for path in ("endpoints", "endpoint?id=green.tea"):
        assert [(await look(path, key)).status for key in (None, "guess")] == [401, 401]
    assert (await look("server", None)).data["needsKey"] is True

    assert (await look("endpoint?id=green.tea", "sk-tea-only")).data["samples"] == []
    assert [each.name for each in await rig.demand()] == ["secret"]


@on_one_loop
async def test_an_endpoints_task_is_known_while_it_sleeps(rig):
    everything = {"routes": [{"endpoint": "vectors", "weight": 100}], "model": None}
    rig.cache.put(asleep("vectors", status={"model": MODEL | {"task": "embed"}}))
    rig.cache.put(endpoint("router", **everything))
    rig.cache.put(endpoint("worker", model=None, engine="handler", image="worker:1"))
    rig.cache.put(failed("unread", "No."))
    await rig.start()
    tasks = {"vectors": "embed", "router": "embed", "worker": "run", "unread": None}
    for name, task in tasks.items():
        assert (await rig.call("GET", f"/console/api/endpoint?id={name}")).data["task"] == task


@on_one_loop
async def test_the_files_are_served_under_a_strict_policy(rig, keys_file):
    await rig.start(keys_file=keys_file)

    async def get(path, **headers):
        async with rig.http.get(rig.url + path, headers=headers, allow_redirects=False) as reply:
            return reply

    assert (await get("/", Accept="text/html")).headers["Location"] == "console/"
    assert (await get("/console")).headers["Location"] == "console/"
    assert (await rig.call("GET", "/")).data == {"Hello": "World"}
    policy = (await get("/console/")).headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    script = await get("/console/scripts/main.js")
    assert script.content_type == "text/javascript"
    unchanged = await get("/console/scripts/main.js", **{"If-None-Match": script.headers["ETag"]})
    assert unchanged.status == 304
    assert (await get("/console/routes.py")).status == 404
