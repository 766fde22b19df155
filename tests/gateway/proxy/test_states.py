"""The states that a proxied request passes through, for each way of losing a replica."""

import pytest

from tests.gateway.harness import (
    STARTED,
    endpoint,
    hang,
    hang_up,
    once,
    refuses,
    sends,
    text_of,
    until,
)
from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.replica import Stage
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


# What the replica does with each attempt, and whether it then stops taking requests.
STOPS_IN = {
    "SENT": ([hang], False),
    "RETRYING": ([BUSY], True),
    "STREAMING": ([sends(STARTED, then=hang)], False),
    "INTERRUPTED": ([DIES], True),
    "RESUMING": ([DIES, hang], False),
}


@pytest.mark.parametrize("state", STOPS_IN)
async def test_a_client_that_hangs_up_leaves_no_slot_or_demand(gateway, states, state):
    scripts, is_drained = STOPS_IN[state]
    [replica] = await gateway.replicas(1)
    remaining = list(scripts)

    def play(request):
        if is_drained:
            replica.stage = Stage.DRAINING
        return remaining.pop(0)(request)

    replica.script = play
    asking = gateway.ask()
    await until(lambda: not remaining and states[-1] == state)
    [demand] = await gateway.demand()
    assert (demand.held, sum(demand.in_flight.values())) == ((1, 0) if is_drained else (0, 1))

    asking.cancel()
    await gateway.reaches("requests_total", 1, outcome="cancelled")
    [demand] = await gateway.demand()
    assert (states[-2:], demand.held, demand.in_flight) == ([state, "CLOSED"], 0, {})
    await until(lambda: replica.open == 0)
