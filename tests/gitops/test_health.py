"""The statuses are those that the operator's own plan writes. The cluster's tests add real ones."""

import itertools

import pytest

from tests.gitops.checks import argo, health
from tests.operator.simulator import NEW, QUICK, TYPO, Simulator, asleep, awake
from wakeful_api.resource.status import UpgradeState
from wakeful_operator.settings import Images, Installation

pytestmark = pytest.mark.slow


def stored(cluster):
    cluster.manifest["metadata"].setdefault("generation", 1)
    return cluster.manifest


def waking():
    cluster = asleep()
    cluster.load = 1
    return cluster


def upgraded(state_for):
    class FakeLimiter:
        def state_for(self, key):
            return state_for

        def update(self, *_):
            pass

    cluster = asleep()
    cluster.installation = Installation(images=Images(runtime="runtime:next"))
    cluster.upgrade_limiter = FakeLimiter()
    return cluster


COURSES = {
    "new, and then asleep": (lambda: Simulator(autoscaling=QUICK), ["Progressing", "Healthy"]),
    "new, and wrong": (lambda: Simulator(model=TYPO), ["Progressing", "Degraded"]),
    "a wake": (waking, ["Healthy"]),
    "a change": (lambda: awake().edit(model=NEW), ["Progressing", "Healthy"]),
    "a change in sleep": (lambda: asleep().edit(model=NEW), ["Progressing", "Healthy"]),
    "a failed change": (lambda: awake().edit(model=TYPO), ["Progressing", "Degraded"]),
    "a failed change in sleep": (lambda: asleep().edit(model=TYPO), ["Progressing", "Degraded"]),
    "an invalid change": (lambda: awake().edit(gpus=-1), ["Progressing", "Degraded"]),
    "a change that finds no GPU": (lambda: awake().edit(gpus=1), ["Progressing"]),
    "a failed change undone": (
        lambda: awake().edit(model=TYPO).run(10).edit(model="org/model"),
        ["Progressing", "Healthy"],
    ),
    "a pause": (lambda: awake().edit(replicas=0), ["Progressing", "Suspended"]),
    "an upgrade that is queued": (lambda: upgraded(UpgradeState.QUEUED), ["Healthy"]),
    "an upgrade that is proved": (lambda: upgraded(UpgradeState.PROVING), ["Healthy"]),
    "routes alone, to nothing": (
        lambda: Simulator().edit(model=None, routes=[{"endpoint": "other", "weight": 100}]),
        ["Progressing"],
    ),
}


@pytest.mark.parametrize(("begin", "course"), COURSES.values(), ids=COURSES)
def test_health_follows_the_manifest_and_not_the_traffic(begin, course):
    cluster = begin()
    words = [health(stored(cluster))]
    for _ in range(40):
        known = len(cluster.statuses)
        if len(cluster.run(1).statuses) > known:
            words.append(health(stored(cluster)))

    assert [word for word, _ in itertools.groupby(words)] == course


def test_argo_shows_why_a_change_failed_while_the_old_revision_serves():
    cluster = awake().edit(model=TYPO).run(10)

    assert cluster.status.ready_replicas == 1
    assert argo(stored(cluster))[1].startswith("ModelNotFound: ")
