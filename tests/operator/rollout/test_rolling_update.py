"""Capacity moves from the old revision to the new one with no dip."""

import pytest

from tests.operator.simulator import NEW, OLD, awake


def fewest_ready(cluster):
    return min(status.ready_replicas for status in cluster.statuses)


def assert_settled(cluster, model, count):
    assert (cluster.running, len(cluster.deployments)) == ([model] * count, 1)
    assert (cluster.status.phase, cluster.status.retiring_revisions) == ("Ready", None)


def promoted(**spec):
    cluster = awake(**spec).edit(model=NEW)
    while cluster.run(1).status.model.name == OLD:
        pass
    return cluster


def test_old_replicas_answer_until_new_ones_are_ready():
    cluster = promoted(replicas=4)
    assert cluster.status.retiring_revisions == [cluster.statuses[0].serving_revision]
    assert sorted(cluster.run(2).running) == [OLD] * 3 + [NEW] * 4
    assert_settled(cluster.run(10), NEW, 4)
    assert fewest_ready(cluster) == 4


def test_a_single_replica_is_never_listed_as_retiring():
    cluster = awake().edit(model=NEW).run(15)
    assert not any(status.retiring_revisions for status in cluster.statuses)


def test_the_busiest_old_replica_retires_last():
    cluster = awake(replicas=2)
    busy = cluster.pods[-1]
    busy.in_flight = 3
    cluster.edit(model=NEW).run(9)
    assert [each for each in cluster.pods if each.model == OLD and not each.gone_at] == [busy]


def test_with_no_spare_gpu_the_replicas_move_over_one_at_a_time():
    cluster = awake(node_gpus=4, gpus=1, replicas=4).edit(model=NEW).run(60)
    assert_settled(cluster, NEW, 4)
    assert (fewest_ready(cluster), cluster.started) == (3, [NEW] * 4)


@pytest.mark.parametrize(("replicas", "fewest"), [(1, 0), (3, 2)])
def test_a_full_gpu_quota_is_handed_over_like_a_full_node(replicas, fewest):
    cluster = awake(node_gpus=8, gpus=1, replicas=replicas)
    cluster.gpu_quota = replicas
    assert_settled(cluster.edit(model=NEW).run(70), NEW, replicas)
    assert fewest_ready(cluster) == fewest
    assert "PodRejected" not in cluster.events
    assert {status.condition("Ready").status for status in cluster.statuses} == {"True"}


def test_a_quota_that_could_never_hold_the_pod_takes_nothing_from_the_old_one():
    cluster = awake(node_gpus=8, gpus=1)
    cluster.gpu_quota = 1
    cluster.edit(gpus=2).run(40)
    assert (cluster.reason("Progressing"), fewest_ready(cluster)) == ("PodRejected", 1)


def test_a_full_node_of_cpus_is_vacated_too():
    cluster = awake(replicas=3, resources={"requests": {"cpu": 4}}).edit(model=NEW).run(40)
    assert_settled(cluster, NEW, 3)
    assert fewest_ready(cluster) >= 2


def test_if_the_new_revision_breaks_after_its_promotion_the_old_replicas_stay():
    cluster = promoted(replicas=3).run(1)
    cluster.missing_models.add(NEW)
    assert (cluster.run(60).status.phase, cluster.status.ready_replicas) == ("Degraded", 2)


INTERRUPTIONS = {
    "changed back": (lambda cluster: cluster.edit(model=OLD), OLD),
    "changed again": (lambda cluster: cluster.edit(model="org/third"), "org/third"),
    "operator restarted": (lambda cluster: cluster.restart_operator(), NEW),
}


@pytest.mark.parametrize("after_s", [0, 1, 3, 5])
@pytest.mark.parametrize(("interrupt", "model"), INTERRUPTIONS.values(), ids=INTERRUPTIONS)
def test_an_interrupted_retirement_ends_with_no_dip(interrupt, model, after_s):
    cluster = promoted(replicas=4).run(after_s)
    interrupt(cluster)
    assert_settled(cluster.run(30), model, 4)
    assert fewest_ready(cluster) == 4


def test_a_pause_takes_the_retiring_replicas_too():
    assert promoted(replicas=4).edit(replicas=0).run(5).pods == []
