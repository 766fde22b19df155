import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web

from tests.api.kube_client import connected
from wakeful_api import kube as kube_module
from wakeful_api.kube import ENDPOINTS, PODS, Collection, KubeError, list_and_watch

COLLECTION = Collection(PODS, "team", "app=chat")


class ApiServer:
    """Each call waits until the test answers it, so the test sees the sink between two calls."""

    def __init__(self):
        self._calls = asyncio.Queue()

    async def handle(self, request):
        reply = asyncio.get_running_loop().create_future()
        self._calls.put_nowait((request, reply))
        response = await reply
        if response is None:
            request.transport.abort()
        return web.Response() if response is None else response

    async def next_call(self):
        self.request, self._reply = await self._calls.get()
        return dict(self.request.query)

    async def answer(self, response):
        """Gives the query of the call that follows."""
        self._reply.set_result(response)
        return await self.next_call()


class Pool:
    def __init__(self):
        self.uids = set()

    def put(self, manifest):
        assert manifest["kind"] == "Pod"
        self.uids.add(manifest["metadata"]["uid"])

    def drop(self, manifest):
        self.uids.remove(manifest["metadata"]["uid"])


def page(uids, version="1", **metadata):
    items = [{"metadata": {"uid": uid}} for uid in uids]
    return web.json_response({"items": items, "metadata": {"resourceVersion": version, **metadata}})


def events(*pairs):
    return web.Response(text="".join(json.dumps({"type": t, "object": o}) + "\n" for t, o in pairs))


def pod(uid, version):
    return {"kind": "Pod", "metadata": {"uid": uid, "resourceVersion": version}}


@asynccontextmanager
async def watching():
    server, pool, listed = ApiServer(), Pool(), asyncio.Event()
    async with connected(server.handle) as kube:
        task = asyncio.create_task(list_and_watch(kube, COLLECTION, pool, listed))
        try:
            await server.next_call()
            yield server, pool, listed
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task


@pytest.fixture(autouse=True)
def no_delays(monkeypatch):
    monkeypatch.setattr(kube_module, "_SHORTEST_WATCH_S", 0)
    monkeypatch.setattr(kube_module, "backoff_delay", lambda *_, **__: 0)


async def test_a_list_is_taken_whole_or_not_at_all():
    async with watching() as (server, pool, listed):
        assert server.request.path == "/api/v1/namespaces/team/pods"
        query = await server.answer(page("ab", **{"continue": "a+b/c="}))
        assert (query["continue"], query["labelSelector"]) == ("a+b/c=", "app=chat")
        assert (pool.uids, listed.is_set()) == (set(), False)
        query = await server.answer(page("c", version="7"))
        assert (pool.uids, listed.is_set()) == (set("abc"), True)
        assert (query["watch"], query["resourceVersion"]) == ("true", "7")


async def test_a_watch_that_ends_goes_on_from_its_last_bookmark():
    async with watching() as (server, pool, _):
        await server.answer(page("a"))
        query = await server.answer(
            events(("ADDED", pod("b", "2")), ("DELETED", pod("a", "3")), ("BOOKMARK", pod("", "9")))
        )
        assert (pool.uids, query["watch"], query["resourceVersion"]) == ({"b"}, "true", "9")


BREAKS = {
    "410 in the stream": lambda: events(("ERROR", {"code": 410, "message": "too old"})),
    "410 as the status": lambda: web.json_response({"message": "too old"}, status=410),
    "a proxy's error page": lambda: web.Response(status=502, text="<html>"),
    "half a line": lambda: web.Response(text='{"type": "ADD'),
}


@pytest.mark.parametrize("broken", BREAKS.values(), ids=BREAKS)
async def test_the_pool_outlasts_an_outage_and_is_then_replaced(broken):
    async with watching() as (server, pool, _):
        await server.answer(page("ab"))
        for response in broken(), None, None, web.Response(status=503):
            assert "watch" not in await server.answer(response)
            assert pool.uids == set("ab")
        await server.answer(page("bc"))
        assert pool.uids == set("bc")


@pytest.mark.parametrize("body", ['{"message": "not allowed"}', "not allowed\n"])
async def test_a_refusal_carries_the_servers_words(body):
    async def refuse(_):
        return web.Response(status=403, text=body)

    async with connected(refuse) as kube:
        with pytest.raises(KubeError, match=r"^not allowed$") as caught:
            await kube.request("GET", ENDPOINTS.path(None))
    assert caught.value.status == 403


@pytest.mark.parametrize("media", ["json", "apply-patch+yaml", "merge-patch+json"])
async def test_a_body_arrives_as_given(media):
    async def echo(request):
        return web.json_response([request.path, request.content_type, await request.json()])

    body, content_type = {"spec": {"replicas": 0, "paused": False}}, f"application/{media}"
    async with connected(echo) as kube:
        path = ENDPOINTS.path("team", "chat")
        reply = await kube.request("PATCH", path, body, content_type=content_type)
    assert path == "/apis/wakeful.dev/v1alpha1/namespaces/team/inferenceendpoints/chat"
    assert reply == [path, content_type, body]
