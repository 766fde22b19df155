import pytest

from tests.operator.objects import GPU, KEY, endpoint, pod, unschedulable
from tests.operator.standby.simulator import pool_manifest, standby_manifest
from wakeful_api.resource.names import REVISION_LABEL
from wakeful_operator.controller.observed import Observed, Replica
from wakeful_operator.controller.plan import PlanState, plan
from wakeful_operator.handover import SCHEDULER_PATIENCE_S
from wakeful_operator.resources.revision import Revision, build_deployment
from wakeful_operator.settings import Installation
from wakeful_operator.standby.pod import StandbyPod
from wakeful_operator.standby.room import Footprint, Room, Seat, Want
from wakeful_operator.standby.template import ResolvedPool

OTHER = KEY._replace(namespace="other")
PODS = {
    gpus: ResolvedPool.of(
        pool_manifest(gpus=gpus, pod={"nodeSelector": {"zone": "a"}}), Installation(), "key"
    ).template.pod
    for gpus in (0, 1)
}


def standbys(*uids, gpus=1):
    """The first letter of each is its node."""
    return [StandbyPod(standby_manifest(PODS[gpus], uid, node=uid[0])) for uid in uids]


def waiting(key=KEY, gpus=1, is_by_quota=False, selector=()):
    room = Room(lambda: None)
    room.note(key, Footprint(wants=(Want(key, "rev", 0, gpus, is_by_quota, selector),)))
    return room


CASES = {
    "one GPU is enough": ({}, standbys("a1", "a2"), {"a1"}),
    "several come from one node": ({"gpus": 2}, standbys("a1", "b1", "b2", "b3"), {"b1", "b2"}),
    "a standby with no GPU is in nobody's way": ({}, standbys("a1", gpus=0), set()),
    "unless it is CPU that is short": ({"gpus": 0}, standbys("a1", gpus=0), {"a1"}),
    "another namespace shares the nodes": ({"key": OTHER}, standbys("a1"), {"a1"}),
    "but not the quota": ({"key": OTHER, "is_by_quota": True}, standbys("a1"), set()),
    "nodes where it cannot go": ({"selector": (("zone", "b"),)}, standbys("a1"), set()),
}


@pytest.mark.parametrize(("want", "there", "leaving"), CASES.values(), ids=CASES)
def test_only_standbys_that_are_in_the_way_go(want, there, leaving):
    room = waiting(**want)
    assert room.review(there, 0) == room.review(there, 1) == leaving
    assert room.is_wanted(there[0].manifest, there[0].gpus, 1) == bool(leaving)


def test_two_replicas_get_a_standby_each():
    room = waiting()
    room.note(OTHER, Footprint(wants=(Want(OTHER, "rev", 0, 1, False, ()),)))
    assert room.review(standbys("a1", "a2", "a3"), 0) == {"a1", "a2"}


def test_a_hopeless_replica_costs_three_nodes_their_standbys():
    room, there, gone = waiting(gpus=8), standbys(*"abcdef"), set()
    for now in range(0, 600, 5):
        gone |= room.review([each for each in there if each.pod.uid not in gone], now)
    assert len(gone) == 3
    assert not room.is_wanted(PODS[1], 1, 600)
    assert not room.may_free_gpus(KEY, 600)

    room.note(OTHER, Footprint(seats=(Seat("f", 7, is_leaving=True),)))
    assert room.review(standbys("e", "f"), 600) == {"f"}


def test_the_other_nodes_have_their_turn_later():
    room, there, gone = waiting(gpus=8), standbys(*"abcdef"), {}
    for now in range(0, 1200, 5):
        present = [each for each in there if now - gone.get(each.pod.uid, -100) >= 100]
        gone |= dict.fromkeys(room.review(present, now) & {s.pod.uid for s in present}, now)
    assert gone.keys() == set("abcdef")


NO_GPU = f"Insufficient {GPU}"
TAINTED = "node(s) had untolerated taint {example.com/spot: true}"
# What the scheduler says of three nodes, and whether a standby that has no GPU is in the way.
SHORTAGES = {
    "every GPU is taken": (f"3 {NO_GPU}", False),
    "and one node is full besides": (f"1 Insufficient cpu, 3 {NO_GPU}", False),
    "and another is out of bounds": (f"1 Insufficient cpu, 1 {TAINTED}, 2 {NO_GPU}", False),
    "a node with a free GPU lacks CPU": (f"1 Insufficient cpu, 2 {NO_GPU}", True),
    "or a place for a pod": (f"1 {NO_GPU}, 1 Too many pods, 1 {TAINTED}", True),
}


@pytest.mark.parametrize(("causes", "gives_way"), SHORTAGES.values(), ids=SHORTAGES)
def test_a_standby_without_gpus_gives_way_on_a_node_whose_gpu_is_free(causes, gives_way):
    asking, installation = endpoint(gpus=1), Installation()
    revision = Revision.of(asking, installation)
    pending = pod(**unschedulable(""))
    pending["metadata"]["labels"][REVISION_LABEL] = revision.id
    pending["status"]["conditions"][0]["message"] = f"0/3 nodes are available: {causes}."
    observed = Observed(0, [build_deployment(asking, revision, 1, [])], [], [Replica(pending)])

    room = Room(lambda: None)
    room.note(KEY, plan(asking, observed, installation, PlanState()).footprint)
    assert bool(room.review(standbys("a1", gpus=0), 0)) == gives_way


def test_a_node_that_was_of_no_use_is_tried_again_when_a_replica_leaves_it():
    room = waiting(gpus=2)
    room.note(OTHER, Footprint(seats=(Seat("a", 1, is_leaving=False),)))
    assert room.review(standbys("a1"), 0) == {"a1"}
    room.review([], SCHEDULER_PATIENCE_S)
    assert room.review(standbys("a2"), 100) == set()
    room.note(OTHER, Footprint(seats=(Seat("a", 1, is_leaving=True),)))
    assert room.review(standbys("a2"), 101) == {"a2"}


def test_no_standby_is_pending_while_a_gpu_passes_to_a_replica_that_has_waited_long():
    room = waiting()
    room.note(OTHER, Footprint(seats=(Seat("a", 1, is_leaving=False),)))
    room.review([], 0)
    assert not room.is_wanted(PODS[1], 1, 100)
    room.note(OTHER, Footprint(seats=(Seat("a", 1, is_leaving=True),)))
    room.review([], 100)
    assert room.is_wanted(PODS[1], 1, 101)
    room.note(KEY, Footprint())
    assert not room.is_wanted(PODS[1], 1, 101)
