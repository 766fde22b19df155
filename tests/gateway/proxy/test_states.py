"""The states that a proxied request passes through, for each way of losing a replica."""

import pytest

from tests.gateway.harness import STARTED, endpoint, hang_up, once, refuses, sends, text_of
from wakeful_api.contract.errors import ErrorCode
from wakeful_gateway.proxy.request import ProxiedRequest

BUSY = refuses(ErrorCode.REPLICA_BUSY)
DIES = sends(STARTED, then=hang_up)
PATHS = {
    "no failure": ([], "QUEUED SENT STREAMING"),
    "a busy replica": ([BUSY], "QUEUED SENT RETRYING SENT STREAMING"),
    "a lost replica": ([DIES], "QUEUED SENT STREAMING INTERRUPTED RESUMING STREAMING"),
    "a lost replica, then a busy one": (
        [DIES, BUSY],
        "QUEUED SENT STREAMING INTERRUPTED RESUMING INTERRUPTED RESUMING STREAMING",
    ),
}


@pytest.fixture
def states(monkeypatch):
    seen = []

    def record(request, name, value):
        if name == "_state":
            seen.append(value.name)
        object.__setattr__(request, name, value)

    monkeypatch.setattr(ProxiedRequest, "__setattr__", record)
    return seen


@pytest.mark.parametrize(("failures", "path"), PATHS.values(), ids=PATHS)
async def test_a_request_moves_through_its_states(gateway, states, failures, path):
    [replica] = await gateway.replicas(1)
    once(replica, *failures)
    assert text_of(await gateway.ask()) == "one two"
    assert states == [*path.split(), "CLOSED"]


async def test_a_request_is_queued_again_when_the_target_of_its_route_fails(gateway, states):
    gateway.cache.put(endpoint("canary"))
    gateway.cache.put(endpoint(routes=[{"endpoint": "canary", "weight": 100}]))
    await gateway.replica()
    canary = await gateway.replica("canary")

    async def fail(request):
        gateway.cache.put(endpoint("canary", status={"phase": "Failed"}))
        return await BUSY(request)

    canary.script = fail
    assert text_of(await gateway.ask()) == "one two"
    assert states == ["QUEUED", "SENT", "RETRYING", "QUEUED", "SENT", "STREAMING", "CLOSED"]
