"""Whole handovers are in test_plan.py. These are the cases that its simulator cannot stage."""

import pytest

from tests.operator.objects import GPU, pod, unschedulable
from wakeful_operator.controller.observed import Replica
from wakeful_operator.handover import Handover, advance
from wakeful_operator.kube.fields import format_timestamp
from wakeful_operator.workload.health import Health


def health(*pods):
    return Health.of(None, list(map(Replica, pods)), GPU, now=0)


@pytest.mark.parametrize(("now", "limit"), [(999, None), (1001, 0)])
def test_a_draining_pod_is_awaited_only_for_its_grace_period(now, limit):
    stuck = pod("stuck")
    stuck["metadata"]["deletionTimestamp"] = format_timestamp(1000)
    old, new = health(stuck, pod(ready=True)), health(pod(**unschedulable(f"Insufficient {GPU}")))
    assert advance(Handover("new"), old, new, now).serving_limit == limit
