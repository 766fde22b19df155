import pytest

from tests.operator.objects import GPU, over_quota, pod
from wakeful_operator.workload.admission import PodAdmissionError
from wakeful_operator.workload.evictions import eviction_of
from wakeful_operator.workload.replica import Replica

DISRUPTED = [{"type": "DisruptionTarget", "status": "True", "message": "Low on memory"}]
EVICTIONS = {
    "killed": ({"phase": "Failed", "reason": "Evicted", "message": "No disk"}, "No disk."),
    "turned away": ({"phase": "Failed", "reason": "OutOfcpu", "message": "Full"}, "(OutOfcpu)"),
    "drained, under pressure": ({"phase": "Succeeded", "conditions": DISRUPTED}, "Low on memory."),
    "drained, with no word": ({"phase": "Succeeded"}, "Events say why."),
}


@pytest.mark.parametrize(("status", "words"), EVICTIONS.values(), ids=EVICTIONS)
def test_a_pod_that_ended_was_evicted_unless_it_was_deleted(status, words):
    manifest = pod(**status)
    assert words in eviction_of(Replica(manifest))
    manifest["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    assert eviction_of(Replica(manifest)) is None


@pytest.mark.parametrize(
    ("requested", "used", "limited", "expected"),
    [(1, 4, 4, 1), (4, 3, 4, 3), (1, 6, 4, 3), (8, 0, 4, 0)],
)
def test_what_others_must_give_back_to_a_quota(requested, used, limited, expected):
    error = PodAdmissionError(over_quota(requested, used, limited)["message"])
    assert (error.shortfall(GPU), error.shortfall("amd.com/gpu")) == (expected, 0)


@pytest.mark.parametrize(
    ("requested", "limited", "expected"),
    [
        ("pods=1", "pods=1", True),
        ("requests.cpu=500m,requests.memory=2Gi", "requests.cpu=1,requests.memory=3G", True),
        ("requests.cpu=500m,requests.memory=2Gi", "requests.cpu=1,requests.memory=2G", False),
        ("pods=1", "pods=0", False),
    ],
)
def test_a_quota_is_worth_waiting_for_if_it_could_hold_the_pod(requested, limited, expected):
    cause = f"exceeded quota: q, requested: {requested}, used: {limited}, limited: {limited}"
    assert PodAdmissionError(cause).is_transient is expected
