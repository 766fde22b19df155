import pytest

from wakeful_operator.kube.changes import FIELD_MANAGER, foreign_pod_managers, satisfies

CASES = {
    "added defaults": ({"a": 1, "dnsPolicy": "ClusterFirst"}, {"a": 1}, True),
    "dropped empty values": ({}, {"paused": False, "value": "", "items": []}, True),
    "a respelt quantity": ({"limits": {"cpu": "500m"}}, {"limits": {"cpu": "0.5"}}, True),
    "a respelt size": ([{"sizeLimit": "1Gi"}], [{"sizeLimit": "1024Mi"}], True),
    # A revision that still serves may be reading a CA bundle which the chart no longer has.
    "a key that is no longer wanted": ({"data": {"a": "1", "b": "2"}}, {"data": {"a": "1"}}, True),
    "another quantity": ({"limits": {"cpu": "501m"}}, {"limits": {"cpu": "0.4"}}, False),
    "text that looks like a quantity": ({"value": "1000m"}, {"value": "1"}, False),
    "a changed count": ({"replicas": 1}, {"replicas": 0}, False),
    "a removed key": ({"data": {}}, {"data": {"ca-bundle.crt": "pem"}}, False),
    "an added item": ({"env": [1, 2]}, {"env": [1]}, False),
    "another shape": ({"a": "text"}, {"a": {"b": 1}}, False),
}
POD_SPEC = {"f:template": {"f:spec": {}}}
MANAGERS = {
    "the operator": (FIELD_MANAGER, POD_SPEC, False),
    "kubectl edit": ("kubectl-edit", POD_SPEC, True),
    "kubectl rollout restart": ("kubectl-rollout", {"f:template": {"f:metadata": {}}}, False),
    "kubectl scale": ("kubectl", {"f:replicas": {}}, False),
}


@pytest.mark.parametrize(("actual", "desired", "expected"), CASES.values(), ids=CASES)
def test_only_a_real_difference_is_drift(actual, desired, expected):
    assert satisfies(actual, desired) is expected


@pytest.mark.parametrize(("manager", "fields", "expected"), MANAGERS.values(), ids=MANAGERS)
def test_foreign_fields_count_only_inside_the_pod(manager, fields, expected):
    entry = {"manager": manager, "fieldsV1": {"f:spec": fields}}
    assert bool(foreign_pod_managers({"metadata": {"managedFields": [entry]}})) is expected
