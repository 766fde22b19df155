"""Forty endpoints on four GPUs, for ten minutes of random calls."""

import random

import pytest

from tests.operator.preemption.fleet import MIN_AWAKE_S, Fleet, node
from tests.operator.simulator import DRAIN_S, LOAD_S

pytestmark = pytest.mark.slow

TURN_S = LOAD_S + MIN_AWAKE_S + DRAIN_S + 3
# An endpoint of the higher priority must fall asleep by itself, since others cannot preempt it.
SPECS = {0: {}, 1: {"priority": 1, "autoscaling": {"idleTimeout": MIN_AWAKE_S}}}


@pytest.mark.parametrize(
    ("seed", "may_read_nodes", "priorities"),
    [(0, True, [0]), (1, False, [0]), (2, True, [0, 0, 1])],
)
def test_all_are_answered_in_turn_and_none_is_preempted_in_vain(seed, may_read_nodes, priorities):
    rng = random.Random(seed)
    fleet = Fleet(node("n1", 2), node("n2", 2), may_read_nodes=may_read_nodes)
    priority = {f"e{number}": each for number, each in enumerate(rng.choices(priorities, k=40))}
    members = {name: fleet.add(name, **SPECS[each]).call() for name, each in priority.items()}

    for second in range(600):
        if second < 400 and rng.random() < 0.1:
            rng.choice(fleet.members).call()
        if second >= 400 and not any(each.calls for each in fleet.members):
            break
        known = len(fleet.preemptions)
        fleet.run(1)
        for victim, preemptor in fleet.preemptions[known:]:
            assert priority[victim] <= priority[preemptor]
            [pod] = members[victim].pods
            if priority[victim] == priority[preemptor]:
                assert fleet.clock.now - pod.scheduled_at >= LOAD_S + MIN_AWAKE_S

    assert not any(each.calls for each in fleet.members)
    assert max(wait for each in fleet.members for wait in each.waits) <= 40 / 4 * TURN_S * 1.5
    assert 30 < len(fleet.preemptions) <= fleet.num_starts - 4
