import pytest
from aiohttp import web

from tests.api.kube_client import connected
from tests.operator.objects import KEY, pod
from wakeful_operator.controller.cache import ObjectCache
from wakeful_operator.controller.writer import ChangeWriter
from wakeful_operator.kube.changes import Delete
from wakeful_operator.kube.cluster import KubernetesCluster


def deleted(grace_s):
    manifest = pod(version=2)
    manifest["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    manifest["metadata"]["deletionGracePeriodSeconds"] = grace_s
    return manifest


REPLIES = {
    "a pod that drains": (deleted(300), [deleted(300)]),
    "one that had no node": (deleted(0), []),
    "another kind": ({"kind": "Status", "metadata": {}, "status": "Success"}, []),
}


@pytest.mark.parametrize(("reply", "left"), REPLIES.values(), ids=REPLIES)
async def test_a_deleted_pod_is_known_until_it_has_gone_though_the_watch_was_first(reply, left):
    async def handle(_):
        cache.put(deleted(300))
        return web.json_response(reply)

    cache = ObjectCache(lambda _: None)
    cache.put(pod())
    async with connected(handle) as kube:
        await ChangeWriter(KubernetesCluster(kube), cache).apply(KEY, [Delete(pod())])
    assert cache.find(KEY, "Pod") == left
