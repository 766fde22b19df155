"""Rollouts and upgrades go on when others have taken the room that they counted on."""

from tests.operator.objects import GPU
from tests.operator.simulator import NEW, awake
from tests.operator.test_upgrade import Fleet
from wakeful_operator.controller import plan


def test_a_handover_is_made_again_if_a_neighbour_took_the_gpu():
    cluster = awake(node_gpus=1, gpus=1).edit(model=NEW).run(2)
    cluster.capacity[GPU] = 0
    assert len(cluster.run(60).pods) == 2
    # Of two pending pods, the scheduler may take either first.
    cluster.pods.sort(key=lambda each: each.model == NEW)
    cluster.capacity[GPU] = 1
    assert (cluster.run(30).running, cluster.status.model.name) == ([NEW], NEW)


def test_endpoints_that_fit_no_node_do_not_hold_an_upgrade_up_for_ever(monkeypatch):
    monkeypatch.setattr(plan, "BLOCKED_TURN_S", 20)
    fleet = Fleet(4)
    misfits = fleet.members[:2]
    for each in misfits:
        each.capacity["cpu"] = 0
    assert fleet.upgrade().run(15).states == {"Proving": 2, "Queued": 2}
    assert (fleet.run(30).upgraded, fleet.states["Proving"]) == (2, 2)
    for each in misfits:
        each.capacity["cpu"] = 16
    assert fleet.run(15).upgraded == 4
