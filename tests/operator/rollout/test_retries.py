"""A revision that cannot start gives back what it holds, and comes back by itself."""

import pytest

from tests.operator.simulator import LOAD_S, OLD, QUICK, TYPO, Simulator, asleep, awake


def never_started(**spec):
    return Simulator(model=TYPO, autoscaling=QUICK, node_gpus=1, gpus=1, **spec)


def broken_in_its_sleep():
    cluster = asleep(node_gpus=1, gpus=1)
    cluster.missing_models.add(OLD)
    cluster.load = 1
    cluster.run(1).load = 0
    return cluster


FAILED = {
    "new": never_started,
    "never to sleep": lambda: never_started(scaleToZero=False),
    "of a fixed count": lambda: never_started(replicas=1),
    "proved before": broken_in_its_sleep,
}
each_failure = pytest.mark.parametrize("prepare", FAILED.values(), ids=FAILED)


@each_failure
def test_it_gives_its_gpu_back_stays_failed_and_recovers_once_mended(prepare):
    cluster = prepare().run(40)
    assert (cluster.pods, cluster.plan.is_at_rest) == ([], True)
    assert (cluster.status.phase, cluster.reason("Ready")) == ("Failed", "ModelNotFound")
    assert 0 < cluster.plan.retry_at - cluster.clock.now < 60

    cluster.forget_history().missing_models.clear()
    assert cluster.run(60).phases[:2] == ["Failed", "Ready"]
    assert cluster.status.retries is None
    assert "Retrying" in cluster.events


@each_failure
def test_a_call_brings_the_retry_forward_and_keeps_the_pod(prepare):
    cluster = prepare().run(40).forget_history()
    cluster.load = 1
    assert len(cluster.run(1).pods) == 1
    assert len(cluster.run(100).started) == len(cluster.pods) == 1


@each_failure
def test_a_restart_of_the_operator_neither_retries_nor_forgets(prepare):
    cluster = prepare().run(40).forget_history()
    cluster.restart_operator()
    assert (cluster.run(20).changes, len(cluster.statuses)) == ([], 1)


def test_retries_grow_rarer_and_warn_once():
    cluster, delays = never_started(), []
    for _ in range(7):
        while not cluster.run(1).plan.retry_at:
            pass
        delays.append(cluster.plan.retry_at - cluster.clock.now)
        cluster.clock.now = cluster.plan.retry_at
    assert delays == [60, 120, 240, 480, 960, 1800, 1800]
    assert (cluster.phases, cluster.events.count("ModelNotFound")) == (["Starting", "Failed"], 1)


def test_a_change_of_the_spec_is_tried_at_once():
    assert never_started().run(40).edit(model=OLD).run(LOAD_S + 2).status.phase == "Ready"


def test_a_bad_change_gives_its_pod_up_however_busy_the_old_revision_is():
    cluster = awake().edit(model=TYPO).run(40)
    assert (cluster.running, cluster.status.phase) == ([OLD], "Degraded")


def test_starts_that_are_evicted_are_a_failure_and_do_not_haunt_the_retry():
    cluster = Simulator(autoscaling=QUICK)
    cluster.evicts_before_ready = True
    assert (cluster.run(5).reason("Ready"), cluster.status.phase) == ("Restarting", "Starting")
    assert (cluster.run(5).reason("Ready"), cluster.status.phase) == ("Evicted", "Failed")
    assert "Low on memory" in cluster.status.condition("Ready").message
    assert (cluster.run(30).pods, cluster.evicted) == ([], [])
    cluster.evicts_before_ready = False
    assert cluster.run(60).status.phase == "Ready"


def test_replicas_that_are_evicted_at_work_degrade_but_never_refuse_a_request():
    cluster = awake()
    for _ in range(3):
        cluster.evict(cluster.pods[0])
        cluster.run(LOAD_S + 2)
    assert (cluster.status.phase, cluster.reason("Progressing")) == ("Degraded", "Evicted")
    assert "Failed" not in cluster.phases
    cluster.clock.now += 3600
    assert cluster.run(1).status.phase == "Ready"
    assert cluster.edit(replicas=2).run(2).reason("Progressing") == "Starting"
