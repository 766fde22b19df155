"""Weights on a node before any replica, and the names that the API server refuses."""

import pytest

from tests.e2e.endpoints import Endpoint, manifest
from tests.e2e.kubectl import CommandFailed, eventually


def test_a_paused_endpoint_prefetches_until_the_field_is_removed(kubectl):
    endpoint = Endpoint.create(kubectl, replicas=0, prefetch={})

    def pods():
        return kubectl.get("pods", "--selector=wakeful.dev/prefetch=tiny")

    nodes = eventually(lambda: endpoint.status()["prefetch"].get("nodes"))
    assert nodes[0] in {each["spec"]["nodeName"] for each in pods()}
    assert (endpoint.pods(), endpoint.status()["replicas"]) == ([], 0)
    [daemon_set] = kubectl.get("daemonsets")
    assert daemon_set["metadata"]["ownerReferences"][0]["name"] == "tiny"

    endpoint.change(prefetch=None)
    eventually(lambda: "prefetch" not in endpoint.status() and not pods())


def test_an_unknown_scheme_is_refused_at_apply(kubectl):
    unknown = {"model": "ollama://gemma"}
    for spec in unknown, {"adapters": [unknown | {"name": "a"}]}, {"speculate": unknown}:
        with pytest.raises(CommandFailed, match=r"hf://.*oci://"):
            kubectl.apply(manifest("unknown", **spec))
