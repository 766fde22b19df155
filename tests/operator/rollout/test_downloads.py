from dataclasses import replace

import pytest

from tests.operator.objects import backing_off, exit_with, pod
from tests.operator.simulator import Simulator
from wakeful_api.contract.replica import ReplicaState, Stage
from wakeful_api.resource.status import Download, FailureReason
from wakeful_operator.rollout.downloads import STALLED_AFTER_S


class Downloading(Simulator):
    """While `rate` is set, its pods download instead of becoming ready."""

    rate, done_bytes, crash, last_crash = None, 0, None, None

    def _observe(self, each):
        replica = super()._observe(each)
        if self.rate is None or not each.scheduled_at:
            return replica
        state, container = None, self.crash and backing_off(self.crash, restarts=2)
        if not self.crash:
            self.done_bytes += self.rate
            download = Download(done_bytes=self.done_bytes, total_bytes=10**11)
            state = ReplicaState(stage=Stage.DOWNLOADING, download=download)
            if self.last_crash:
                container = {
                    "state": {"running": {}},
                    "lastState": self.last_crash,
                    "restartCount": 2,
                }
        manifest = pod(each.uid, container=container) if container else pod(each.uid)
        return replace(
            replica, manifest=replica.manifest | {"status": manifest["status"]}, state=state
        )


@pytest.fixture
def cluster():
    """It was woken on a node without the model, by a caller who has since given up."""
    cluster = Downloading(autoscaling={"idleTimeout": "10s"}).run(60)
    assert cluster.status.phase == "Sleeping"
    cluster.rate, cluster.load = 1000, 1
    cluster.forget_history().run(3).load = 0
    return cluster


def test_a_download_that_advances_is_not_idle(cluster):
    assert len(cluster.run(2 * STALLED_AFTER_S).started) == 1
    assert (cluster.status.phase, cluster.status.desired_replicas) == ("Waking", 1)
    cluster.rate = None
    assert cluster.run(20).status.phase == "Sleeping"


def test_a_download_that_stalls_gives_its_pod_up(cluster):
    cluster.run(30).rate = 0
    assert cluster.run(STALLED_AFTER_S - 10).running
    assert not cluster.run(20).running


def test_a_restarted_operator_lets_a_download_go_on(cluster):
    cluster.run(30).restart_operator()
    assert (len(cluster.run(60).started), len(cluster.running)) == (1, 1)


@pytest.mark.parametrize(
    "reason", [FailureReason.RUNTIME_CRASHED, FailureReason.STORAGE_UNREACHABLE]
)
def test_a_download_that_resumes_after_each_failure_keeps_its_pod(cluster, reason):
    for _ in range(3):
        cluster.run(60).crash = cluster.last_crash = exit_with(reason)
        cluster.run(5).crash = None
    assert (cluster.run(60).status.phase, len(cluster.started)) == ("Waking", 1)


def test_a_download_that_always_starts_over_gives_its_pod_up(cluster):
    for _ in range(8):
        cluster.run(60).crash = cluster.last_crash = exit_with(FailureReason.CACHE_DAMAGED)
        cluster.run(5).crash, cluster.done_bytes = None, 0
    assert cluster.status.retries[0].attempts > 0


def test_a_download_that_only_fails_backs_off(cluster):
    cluster.run(60).crash = exit_with(FailureReason.STORAGE_UNREACHABLE)
    assert (cluster.run(30).running, cluster.status.phase) == ([], "Failed")


def test_a_pause_stops_a_download(cluster):
    assert not cluster.run(30).edit(replicas=0).run(10).running
