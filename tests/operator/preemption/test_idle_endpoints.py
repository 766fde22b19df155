import pytest

from tests.operator.preemption.fleet import MIN_AWAKE_S, MIN_IDLE_S, Fleet, node
from tests.operator.simulator import DRAIN_S, LOAD_S

pytestmark = pytest.mark.slow

SETTLED_S = MIN_AWAKE_S + 1
SWAP_S = DRAIN_S + LOAD_S + 6
A100 = {"pod": {"nodeSelector": {"card": "a100"}}}


def is_waiting(member, words):
    return member.reason("Progressing") == "WaitingForGPU" and words in member.message


def test_the_longest_idle_is_preempted_for_a_first_start_and_then_for_a_wake():
    fleet = Fleet(node("n", 2))
    a, b = fleet.started("a"), fleet.started("b")
    a.call()
    fleet.run(SETTLED_S)

    c = fleet.started("c")

    assert (a.status.phase, b.status.phase) == ("Ready", "Sleeping")
    assert (b.reason("Ready"), b.reason("Progressing")) == ("Sleeping", "GaveWay")
    assert b.kube_events[-1] == (
        "GaveWay",
        "Replicas 1 to 0. It was idle, and gave its GPUs to c.",
        False,
    )
    fleet.run(SETTLED_S)
    b.call()
    fleet.run(SWAP_S)
    assert (len(b.waits), c.status.phase) == (1, "Ready")
    assert fleet.preemptions == [("b", "c"), ("a", "b")]


KEPT = {
    "a request": ({}, {"load": 1}, "are in use"),
    "a job": ({}, {"jobs": 1}, "are in use"),
    "a higher priority": ({"priority": 1}, {}, "have a higher priority"),
    "a minimum": ({"scaleToZero": False}, {}, "kept by a minimum"),
    "a fixed count": ({"replicas": 1}, {}, "spec.replicas"),
    "another namespace, out of scope": ({"namespace": "other"}, {}, "other namespaces"),
}


@pytest.mark.parametrize(("spec", "work", "words"), KEPT.values(), ids=list(KEPT))
def test_a_replica_is_kept_by(spec, work, words):
    fleet = Fleet(node("n", 1), scope="namespace")
    holder = fleet.started("holder", **spec)
    vars(holder).update(work)
    preemptor = fleet.add("preemptor").call()

    fleet.run(SETTLED_S + 8)

    assert (fleet.preemptions, holder.status.phase) == ([], "Ready")
    assert is_waiting(preemptor, words), preemptor.message
    assert preemptor.events == ["WaitingForGPU"]


def test_sharing_can_be_turned_off():
    fleet = Fleet(node("n", 1), scope="none")
    holder, other = fleet.started("holder"), fleet.add("other").call()
    fleet.run(SETTLED_S + 8)
    assert (fleet.preemptions, holder.status.phase) == ([], "Ready")
    assert other.message == "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."


def test_a_job_of_low_priority_counts_though_it_is_no_load():
    fleet = Fleet(node("n", 1))
    fleet.started("holder").pods[0].in_flight = 1
    fleet.add("preemptor")
    fleet.run(SETTLED_S + 5)
    assert fleet.preemptions == []


def test_a_request_that_comes_as_the_choice_is_made_keeps_the_replica():
    fleet = Fleet(node("n", 1))
    holder = fleet.started("holder")
    fleet.add("preemptor")
    fleet.until(lambda: fleet.preemptor.victims(holder.key))

    holder.call()
    fleet.run(MIN_IDLE_S)

    assert (fleet.preemptions, holder.waits, holder.status.phase) == ([], [1], "Ready")
    fleet.run(3)
    assert fleet.preemptions == [("holder", "preemptor")]


def test_silence_and_a_restart_are_not_idleness():
    fleet = Fleet(node("n", 1))
    fleet.started("holder")
    fleet.is_gateway_silent = True
    preemptor = fleet.add("preemptor")
    fleet.run(SETTLED_S + 8)
    assert is_waiting(preemptor, "a gateway is not reporting")

    fleet.is_gateway_silent = False
    fleet.restart_operator()
    fleet.run(MIN_AWAKE_S)
    assert fleet.preemptions == []
    fleet.run(3)
    assert fleet.preemptions == [("holder", "preemptor")]


def test_another_namespace_is_never_named():
    fleet = Fleet(node("n", 1))
    holder = fleet.started("holder")
    fleet.started("secret", namespace="other")
    assert holder.message == "It was idle, and gave its GPUs to an endpoint of another namespace."


@pytest.mark.parametrize("may_read_nodes", [True, False])
def test_of_several_replicas_only_the_one_on_the_right_node_goes(may_read_nodes):
    nodes = node("n1", 1, card="a100"), node("n2", 2, card="a100"), node("n3", 1, card="t4")
    fleet = Fleet(*nodes, may_read_nodes=may_read_nodes)
    small = fleet.started("small", pod={"nodeSelector": {"card": "t4"}})
    wide = fleet.started("wide", autoscaling={"maxReplicas": 3, "targetConcurrency": 1}, **A100)
    wide.load = 3
    fleet.until(lambda: wide.status.ready_replicas == 3)
    wide.load = 0

    big = fleet.started("big", gpus=2, **A100)

    assert (small.nodes, wide.nodes, big.nodes) == (["n3"], ["n1"], ["n2"])
    assert fleet.preemptions == [("wide", "big")]


def test_nobody_sleeps_for_a_pod_that_still_would_not_fit():
    fleet = Fleet(node("n1", 2), node("n2", 1))
    fleet.started("busy").load = 1
    fleet.started("a")
    fleet.started("b")
    big = fleet.add("big", gpus=2)
    fleet.run(SETTLED_S + 8)
    assert fleet.preemptions == []
    assert is_waiting(big, "are in use or were a moment ago, or would not make room for this pod")


def test_a_node_where_room_was_made_in_vain_is_not_tried_again():
    fleet = Fleet(node("n1", 1), node("n2", 1))
    a, _ = fleet.started("a"), fleet.started("b")
    fleet.unreachable.add(("preemptor", "n1"))
    preemptor = fleet.started("preemptor")
    assert fleet.preemptions == [("a", "preemptor"), ("b", "preemptor")]
    assert (a.nodes, preemptor.nodes) == ([], ["n2"])


def test_under_a_quota_only_its_own_namespace_can_help():
    fleet = Fleet(node("n", 8))
    fleet.quotas["team"] = 2
    for name, namespace in ("stranger", "other"), ("a", "team"), ("b", "team"):
        fleet.started(name, namespace=namespace)
    fleet.run(SETTLED_S)
    fleet.started("c")
    assert fleet.preemptions == [("a", "c")]


def test_the_freed_gpu_goes_to_the_higher_priority_whatever_the_scheduler_prefers():
    fleet = Fleet(node("n", 1))
    holder = fleet.started("holder")
    holder.load = 1
    high = fleet.add("high", priority=1)
    fleet.run(2)
    low = fleet.add("low")
    holder.load = 0

    fleet.until(lambda: high.nodes or low.nodes)

    assert high.nodes
    assert {each.condition("Ready").reason for each in low.statuses[1:]} == {"WaitingForGPU"}


def test_a_scale_up_takes_a_gpu_only_while_the_load_lasts():
    fleet = Fleet(node("n", 3))
    idle, later = fleet.started("idle"), fleet.started("later")
    later.load = 1
    growing = fleet.started("growing", autoscaling={"maxReplicas": 3, "targetConcurrency": 1})
    growing.load = 3
    fleet.until(lambda: growing.status.ready_replicas == 2)
    growing.load, later.load = 2, 0

    fleet.run(SETTLED_S + 5)

    assert growing.status.desired_replicas == 3
    assert (idle.nodes, later.nodes) == ([], ["n"])


def test_the_retry_of_a_failed_endpoint_that_nobody_calls_takes_nothing():
    fleet = Fleet(node("n", 1))
    broken = fleet.add("broken", model="org/typo", autoscaling={"idleTimeout": 5})
    fleet.until(lambda: broken.statuses and broken.status.retries and not broken.pods)
    fleet.started("holder")
    fleet.clock.now = broken.plan.retry_at
    fleet.until(lambda: broken.pods)
    fleet.run(10)
    assert fleet.preemptions == []


def test_a_rollout_hands_over_its_own_gpu_and_loses_it_to_no_neighbour():
    fleet = Fleet(node("n", 2))
    neighbour, rolling = fleet.started("neighbour"), fleet.started("rolling")
    rolling.load = 1
    fleet.run(SETTLED_S)
    rolling.edit(model="org/new")
    fleet.until(lambda: rolling.status.model.name == "org/new")
    assert (fleet.preemptions, neighbour.nodes) == ([], ["n"])


def test_two_endpoints_that_are_called_in_turn_do_not_thrash():
    fleet = Fleet(node("n", 1))
    pair = fleet.started("a"), fleet.add("b")
    for turn in range(4):
        member = pair[(turn + 1) % 2].call()
        fleet.until(lambda member=member: not member.calls)
    assert len(fleet.preemptions) == 4
    assert min(pair[0].waits + pair[1].waits) >= MIN_AWAKE_S + LOAD_S
