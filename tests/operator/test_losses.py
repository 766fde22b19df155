"""Losses that the operator has to read from a pod alone, having seen nothing of them."""

from types import SimpleNamespace

import pytest

from tests.operator.objects import GPU, KEY, Clock, pod
from tests.operator.test_probes import probing
from wakeful_operator.controller.observed import Replica
from wakeful_operator.kube.fields import format_timestamp
from wakeful_operator.workload import prober as probes_module
from wakeful_operator.workload.health import Health

BEGAN = 1000


def condition(kind, holds, since):
    return {"type": kind, "status": str(holds), "lastTransitionTime": format_timestamp(since)}


@pytest.mark.parametrize("cause", ["OOMKilled", "Error"])
@pytest.mark.parametrize(
    ("unready_since", "has_failed"),
    [(BEGAN + 500, False), (BEGAN, True), (BEGAN - 2, True)],
    ids=["it had served", "never ready", "last ready in an earlier run"],
)
def test_a_new_operator_takes_no_restart_for_a_failed_start(cause, unready_since, has_failed):
    ended = {"exitCode": 137, "reason": cause, "startedAt": format_timestamp(BEGAN)}
    container = {"state": {"running": {}}, "lastState": {"terminated": ended}, "restartCount": 2}
    manifest = pod(container=container, conditions=[condition("Ready", False, unready_since)])
    health = Health.of(None, [Replica(manifest)], GPU, BEGAN + 501)
    assert (health.failure is not None) == has_failed
    assert (health.wait.reason == "Restarting") != has_failed


PLACED = {"phase": "Pending", "conditions": [condition("PodScheduled", True, BEGAN)]}
PENDING = {
    "its node never answers": (PLACED, 30, True),
    "its node may yet": (PLACED, 29, False),
    "it pulls a large image": (PLACED | {"startTime": format_timestamp(BEGAN)}, 900, False),
    "it has no node": (PLACED | {"conditions": [condition("PodScheduled", False, 0)]}, 900, False),
}


@pytest.mark.parametrize(("status", "after_s", "is_lost"), PENDING.values(), ids=PENDING)
async def test_a_pod_that_was_placed_on_a_vanished_node_is_lost(
    signer, monkeypatch, status, after_s, is_lost
):
    clock = Clock()
    monkeypatch.setattr(probes_module, "time", SimpleNamespace(monotonic=clock))
    async with probing(signer) as (probes, _):
        probes.observe(KEY, [pod(**status)])
        clock.now += after_s
        [replica] = probes.observe(KEY, [pod(**status)])
        probes.observe(KEY, [])
    assert replica.is_lost == is_lost
