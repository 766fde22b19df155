"""A candidate that finds no GPU takes those of its endpoint's serving revision."""

import pytest

from tests.operator.objects import GPU
from tests.operator.simulator import NEW, OLD, TYPO, Simulator, awake
from wakeful_operator.preemption.model import SCHEDULER_TIMEOUT_S


def test_a_spare_gpu_needs_no_handover():
    cluster = awake(node_gpus=2, gpus=1).edit(model=NEW).run(15)
    assert cluster.running == [NEW]
    assert all(status.ready_replicas for status in cluster.statuses)


def test_the_only_gpu_is_handed_over_while_requests_are_held():
    cluster = awake(node_gpus=1, gpus=1).edit(model=NEW).run(20)
    assert cluster.started == cluster.running == [NEW]
    assert cluster.phases == ["Ready", "Waking", "Ready"]
    assert {status.condition("Ready").status for status in cluster.statuses} == {"True"}


def test_a_handover_takes_no_more_replicas_than_it_needs():
    cluster = awake(node_gpus=4, gpus=1, replicas=4).edit(model=NEW, gpus=2, replicas=4).run(100)
    assert cluster.running == [NEW, NEW]
    on_old = [each for each in cluster.statuses if each.model.name == OLD]
    assert min(status.ready_replicas for status in on_old) == 2


def test_the_old_revision_gets_its_gpu_back_and_the_new_one_is_retried():
    cluster = awake(node_gpus=1, gpus=1).edit(model=TYPO).run(40)
    assert (cluster.running, cluster.status.ready_replicas) == ([OLD], 1)
    assert (cluster.status.phase, cluster.reason("Progressing")) == ("Degraded", "ModelNotFound")
    cluster.missing_models.clear()
    assert cluster.run(60).running == [TYPO]
    assert (cluster.status.phase, cluster.events.count("ModelNotFound")) == ("Ready", 1)


FUTILE = {
    "more GPUs than the node has": {"gpus": 2},
    "more CPUs as well as the GPU": {"resources": {"requests": {"cpu": 80}}},
}


@pytest.mark.parametrize("change", FUTILE.values(), ids=FUTILE)
def test_a_handover_that_cannot_help_is_tried_once(change):
    cluster = awake(node_gpus=1, gpus=1).edit(model=NEW, **change).run(150)
    assert cluster.started == cluster.running == [OLD]
    cluster.capacity = {GPU: 3, "cpu": 99}
    assert cluster.run(15).running == [NEW]


def test_a_replica_on_cpu_is_not_given_up_for_a_gpu():
    cluster = awake().edit(model=NEW, gpus=1).run(60)
    assert (cluster.running, cluster.started, cluster.phases) == ([OLD], [], ["Ready"])
    assert cluster.events == [cluster.reason("Progressing")] == ["WaitingForGPU"]


INTERRUPTIONS = {
    "changed back": (lambda cluster: cluster.edit(model=OLD), OLD),
    "changed again": (lambda cluster: cluster.edit(model="org/third"), "org/third"),
    "paused a while": (lambda cluster: cluster.edit(replicas=0).run(40).edit(replicas=None), NEW),
    "operator restarted": (Simulator.restart_operator, NEW),
}


@pytest.mark.parametrize("after_s", [2, 4, 7])
@pytest.mark.parametrize(("interrupt", "model"), INTERRUPTIONS.values(), ids=INTERRUPTIONS)
def test_an_interrupted_handover_ends(interrupt, model, after_s):
    cluster = awake(node_gpus=1, gpus=1).edit(model=NEW).run(after_s)
    interrupt(cluster)
    assert cluster.run(30).running == [model]
    assert (cluster.status.phase, len(cluster.pods), len(cluster.deployments)) == ("Ready", 1, 1)


def test_a_handover_is_made_again_if_a_neighbour_took_the_gpu():
    cluster = awake(node_gpus=1, gpus=1).edit(model=NEW).run(2)
    cluster.capacity[GPU] = 0
    assert len(cluster.run(60).pods) == 2
    # Of two pending pods, the scheduler may take either first.
    cluster.pods.sort(key=lambda each: each.model == NEW)
    cluster.capacity[GPU] = 1
    assert (cluster.run(30).running, cluster.status.model.name) == ([NEW], NEW)


def test_a_draining_pod_is_awaited_only_for_its_grace_period():
    cluster = awake(node_gpus=2, gpus=1, replicas=2)
    stuck = cluster.pods[-1]
    stuck.gone_at, stuck.grace_ends_at = cluster.clock.now + 1000, cluster.clock.now + 20
    cluster.edit(model=NEW, replicas=1)
    assert cluster.run(19).plan.info.pending[0].is_old_draining
    assert not cluster.run(1).plan.info.pending[0].is_old_draining
    # The scheduler gets its time, counted from when the pod was last seen draining.
    assert cluster.run(SCHEDULER_TIMEOUT_S - 2).running == [OLD]
    assert cluster.run(1).running == []
