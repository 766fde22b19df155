import pytest

from tests.operator.objects import KEY, pod
from wakeful_api.resource.names import ENDPOINT_LABEL
from wakeful_operator.controller.cache import ObjectCache

HISTORIES = {
    "a newer write replaces": ([("put", 9), ("put", 10)], [10]),
    "a late event is ignored": ([("put", 10), ("put", 9)], [10]),
    "a deletion removes": ([("put", 1), ("drop", 2)], []),
    "a late reply revives nothing": ([("drop", 2), ("put", 1)], []),
    "an object that regains its label returns": ([("drop", 2), ("put", 3)], [3]),
}
LISTS = {
    "what vanished in a gap is dropped": ("Pod", None, 9, []),
    "a write after the list is kept": ("Pod", None, 4, [5]),
    "another namespace's list": ("Pod", "other", 9, [5]),
    "another kind's list": ("Deployment", None, 9, [5]),
}


def versions(cache, key=KEY):
    return [int(each["metadata"]["resourceVersion"]) for each in cache.find(key, "Pod")]


@pytest.mark.parametrize(("history", "expected"), HISTORIES.values(), ids=HISTORIES)
def test_the_newest_version_wins(history, expected):
    cache = ObjectCache(lambda _: None)
    for action, version in history:
        getattr(cache, action)(pod(version=version))
    assert versions(cache) == expected


@pytest.mark.parametrize(("kind", "namespace", "version", "expected"), LISTS.values(), ids=LISTS)
def test_a_fresh_list_corrects_what_it_covers(kind, namespace, version, expected):
    cache = ObjectCache(lambda _: None)
    cache.put(pod(version=5))
    cache.keep_only(kind, namespace, set(), version)
    assert versions(cache) == expected


def test_a_relabelled_pod_moves_and_an_unchanged_one_marks_nothing():
    marked, other = [], KEY._replace(name="other")
    cache = ObjectCache(marked.append)
    cache.put(pod())
    cache.put(pod())
    cache.keep_only("Pod", None, {"pod"}, 1)
    moved = pod(version=2)
    moved["metadata"]["labels"][ENDPOINT_LABEL] = other.name
    cache.put(moved)
    assert (versions(cache), versions(cache, other)) == ([], [2])
    assert marked == [KEY, KEY, other]


def test_of_managed_fields_only_another_manager_of_the_pod_spec_is_kept():
    in_pod, in_status = {"f:spec": {"f:template": {"f:spec": {}}}}, {"f:status": {}}
    owners = {"wakeful-operator": in_pod, "kube-controller-manager": in_status, "kubectl": in_pod}
    manifest, cache = pod() | {"kind": "Deployment"}, ObjectCache(lambda _: None)
    entries = [{"manager": name, "fieldsV1": fields} for name, fields in owners.items()]
    manifest["metadata"]["managedFields"] = entries
    cache.put(manifest)
    assert cache.find(KEY, "Deployment")[0]["metadata"]["managedFields"] == entries[2:]
