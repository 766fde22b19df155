import pytest

from tests.operator.objects import endpoint
from wakeful_operator.autoscaling.autoscaler import Demand, ScalingDecision, ScalingReason, decide

POLICY = {"maxReplicas": 5, "targetConcurrency": 4, "idleTimeout": 60}
SILENT = {"is_complete": False}
CASES = {
    "one held request wakes": (0, Demand(1, 1, 9999), 1, ScalingReason.WAKING),
    "a backlog is met in one step": (0, Demand(13, 13), 4, ScalingReason.WAKING),
    "a burst stops at the maximum": (1, Demand(40, 40), 5, ScalingReason.SCALING_UP),
    "an overloaded fleet says so": (5, Demand(40, 40), 5, ScalingReason.AT_MAX_REPLICAS),
    "and keeps saying so in a lull": (5, Demand(1, 40), 5, ScalingReason.AT_MAX_REPLICAS),
    "an exact fit changes nothing": (2, Demand(8, 8), 2, ScalingReason.STEADY),
    "a short lull keeps the replicas": (3, Demand(0, 12, 5), 3, ScalingReason.STEADY),
    "lasting light load sheds replicas": (5, Demand(1, 5), 2, ScalingReason.SCALING_DOWN),
    "the last replica waits for the idle timeout": (
        3,
        Demand(0, 0, 59),
        1,
        ScalingReason.SCALING_DOWN,
    ),
    "sparse traffic is not idleness": (1, Demand(0, 0, 20), 1, ScalingReason.STEADY),
    "lasting silence scales to zero": (2, Demand(0, 8, 60), 0, ScalingReason.IDLE),
    "a past peak wakes nothing": (0, Demand(0, 8, 1), 0, ScalingReason.IDLE),
    "a young operator sheds nothing": (3, Demand(0, None, 5), 3, ScalingReason.STEADY),
    "a silent gateway blocks sleep": (
        1,
        Demand(0, 0, 60, **SILENT),
        1,
        ScalingReason.GATEWAY_SILENT,
    ),
    "a silent gateway blocks shedding": (
        3,
        Demand(1, 1, **SILENT),
        3,
        ScalingReason.GATEWAY_SILENT,
    ),
    "a silent gateway does not block growth": (
        1,
        Demand(8, 8, **SILENT),
        2,
        ScalingReason.SCALING_UP,
    ),
    "a lowered maximum holds at once": (9, Demand(99, 99), 5, ScalingReason.SCALING_DOWN),
}
FLOORS = {
    "a minimum": ({"autoscaling": POLICY | {"minReplicas": 2}}, 2),
    "no scale to zero": ({"scaleToZero": False}, 1),
    "a fixed count above the maximum": ({"replicas": 7}, 7),
    "a pause": ({"replicas": 0, "scaleToZero": False}, 0),
}


@pytest.mark.parametrize(("current", "demand", "replicas", "reason"), CASES.values(), ids=CASES)
def test_replicas_follow_demand(current, demand, replicas, reason):
    decision = decide(endpoint(autoscaling=POLICY).spec, current, demand)
    assert decision == ScalingDecision(replicas, reason)
    assert decision.explanation.endswith(".")


@pytest.mark.parametrize("current", [0, 4])
@pytest.mark.parametrize(("spec", "replicas"), FLOORS.values(), ids=FLOORS)
def test_an_idle_endpoint_keeps_what_its_spec_asks_for(spec, replicas, current):
    assert decide(endpoint(**spec).spec, current, Demand(idle_s=9999)).replicas == replicas
