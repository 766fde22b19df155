"""The calls that `KubeWriter` makes, through the real client, and the errors that it ignores."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from tests.api.kube_client import connected
from wakeful_api.kube import KubeError
from wakeful_api.resource.names import API_VERSION, ENDPOINT_LABEL, KIND
from wakeful_gateway.databricks.writer import LOG_BYTES, LOG_LINES, ROUTER_LABEL, KubeWriter

ENDPOINTS_PATH = f"/apis/{API_VERSION}/namespaces/team/inferenceendpoints"
CHAT = {"metadata": {"name": "chat", "uid": "u1", "resourceVersion": "7"}}


@asynccontextmanager
async def writing(*responses):
    """Yields a writer and its calls. Each response is a status, a text or a JSON object."""
    calls, remaining = [], list(responses)

    async def handle(request):
        body = await request.json() if request.can_read_body else None
        calls.append((request.method, request.path, dict(request.query), body))
        match remaining.pop(0):
            case int(status):
                return web.json_response({"message": "no"}, status=status)
            case str(text):
                return web.Response(text=text)
            case document:
                return web.json_response(document)

    async with connected(handle) as kube:
        yield KubeWriter(kube, "team"), calls


def listing(*items):
    return {"items": items, "metadata": {"resourceVersion": "1"}}


def pod(name, year):
    metadata = {"name": name, "creationTimestamp": f"{year}-01-01T00:00:00Z"}
    return {"metadata": metadata, "spec": {"containers": [{"name": "model"}, {"name": "sidecar"}]}}


async def test_each_change_is_one_call_and_a_delete_names_the_uid():
    async with writing(CHAT, CHAT, CHAT, {}) as (writer, calls):
        assert await writer.create(CHAT) == CHAT
        assert await writer.read("chat") == CHAT
        assert await writer.replace(CHAT) == CHAT
        await writer.delete(CHAT)
    assert calls == [
        ("POST", ENDPOINTS_PATH, {}, CHAT),
        ("GET", f"{ENDPOINTS_PATH}/chat", {}, None),
        ("PUT", f"{ENDPOINTS_PATH}/chat", {}, CHAT),
        ("DELETE", f"{ENDPOINTS_PATH}/chat", {}, {"preconditions": {"uid": "u1"}}),
    ]


@pytest.mark.parametrize(("router", "selector"), [("chat", f"{ROUTER_LABEL}=chat"), (None, "")])
async def test_find_selects_by_the_routers_label(router, selector):
    async with writing(listing(CHAT)) as (writer, calls):
        assert await writer.find(router) == [CHAT | {"kind": KIND}]
    [(_, path, query, _)] = calls
    assert (path, query["labelSelector"]) == (ENDPOINTS_PATH, selector)


async def test_the_log_is_a_bounded_tail_from_the_newest_pod():
    pods = listing(pod("old", 2024), pod("new", 2026), pod("middle", 2025))
    async with writing(pods, "Ready\n", listing()) as (writer, calls):
        assert await writer.log("chat") == "Ready\n"
        assert await writer.log("asleep") is None
    assert calls[0][2]["labelSelector"] == f"{ENDPOINT_LABEL}=chat"
    bounds = {"container": "model", "tailLines": str(LOG_LINES), "limitBytes": str(LOG_BYTES)}
    assert calls[1] == ("GET", "/api/v1/namespaces/team/pods/new/log", bounds, None)


IGNORED_STATUSES = {
    "read": ("chat", [404]),
    "create": (CHAT, []),
    "replace": (CHAT, []),
    "delete": (CHAT, [404, 409]),
    "log": ("chat", [400, 404]),
}


@pytest.mark.parametrize("method", IGNORED_STATUSES)
@pytest.mark.parametrize("status", [400, 403, 404, 409, 500])
async def test_only_the_expected_errors_are_ignored(method, status):
    argument, ignored = IGNORED_STATUSES[method]
    before = [listing(pod("new", 2026))] if method == "log" else []
    async with writing(*before, status) as (writer, _):
        call = getattr(writer, method)(argument)
        if status in ignored:
            assert await call is None
        else:
            with pytest.raises(KubeError) as caught:
                await call
            assert caught.value.status == status


async def test_follow_reports_only_labelled_endpoints():
    seen = asyncio.Queue()

    class Sink:
        put = seen.put_nowait

    async with writing(listing(CHAT), "") as (writer, calls):
        following = asyncio.create_task(writer.follow(Sink()))
        assert await seen.get() == CHAT | {"kind": KIND}
        following.cancel()
        await asyncio.wait([following])
    assert (calls[0][1], calls[0][2]["labelSelector"]) == (ENDPOINTS_PATH, ROUTER_LABEL)
