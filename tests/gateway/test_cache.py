from tests.gateway.harness import endpoint
from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.cache import EndpointCache

CHAT = EndpointKey("default", "chat")


def cache_of(*manifests):
    cache = EndpointCache()
    for manifest in manifests:
        cache.put(manifest)
    return cache


def successor(**spec):
    manifest = endpoint(**spec)
    manifest["metadata"]["uid"] = "successor"
    return manifest


def test_a_spec_that_cannot_be_read_leaves_the_last_good_one_under_the_new_status():
    bad = endpoint(gpus="many", generation=2, status={"phase": "Failed"})
    chat = cache_of(endpoint(autoscaling={"maxQueue": 7}), bad).endpoints[CHAT]
    assert (chat.spec.autoscaling.max_queue, chat.status.phase) == (7, "Failed")
    assert chat.metadata.generation == 2


def test_a_spec_is_not_inherited_from_an_earlier_endpoint_of_the_name():
    chat = cache_of(endpoint(replicas=0), successor(gpus="many")).endpoints[CHAT]
    assert not chat.spec.is_paused


def test_an_unknown_phase_does_not_hide_the_rest_of_the_status():
    status = cache_of(endpoint(status={"phase": "Dreaming"})).endpoints[CHAT].status
    assert (status.phase, status.serving_revision) == (None, "r1")


def test_a_name_that_cannot_be_asked_for_is_left_out():
    assert cache_of(endpoint("with.dot")).endpoints == {}


def test_the_late_deletion_of_an_endpoint_spares_its_successor():
    cache = cache_of(endpoint(), successor())
    cache.drop(endpoint())
    assert cache.by_name == {"chat": {CHAT}}
    cache.drop(successor())
    assert (cache.endpoints, cache.by_name) == ({}, {})


async def test_a_pod_may_be_known_before_its_endpoint_and_before_the_gateway_starts(rig):
    await rig.replica()
    await rig.start()
    rig.cache.put(endpoint())
    assert (await rig.ask()).status == 200
