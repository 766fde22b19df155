from pathlib import Path

import pytest

from tests.cli.samples import endpoint
from wakeful_cli.errors import UserError
from wakeful_cli.local.applier import DesiredState
from wakeful_cli.local.cluster import LocalCluster
from wakeful_cli.manifests.loader import load_manifests
from wakeful_cli.manifests.sources import ManifestFile
from wakeful_operator.kube.changes import Create, Delete, Patch
from wakeful_operator.kube.cluster import WriteConflict

POOL = "apiVersion: wakeful.dev/v1alpha1\nkind: StandbyPool\nmetadata: {name: warm}\n"


def desired(*documents, standbys=1):
    source = ManifestFile("a.yaml", "\n---\n".join(documents).encode(), Path())
    return DesiredState.of(load_manifests([source]), standbys)


# The endpoint's spec, --standby, and then its pool and the sizes of all pools.
ASSIGNMENTS = {
    "the default": ({}, 1, "local", {"local": 1, "warm": 2}),
    "more of them": ({}, 3, "local", {"local": 3, "warm": 2}),
    "none at all": ({"standbyPool": "warm"}, 0, None, {}),
    "a pool of the manifests": ({"standbyPool": "warm"}, 1, "warm", {"warm": 2}),
    "a pool of the cluster": ({"standbyPool": "absent"}, 1, "local", {"local": 1, "warm": 2}),
    "requests, which do nothing here": (
        {"resources": {"requests": {"memory": "64Gi"}}},
        1,
        "local",
        {"local": 1, "warm": 2},
    ),
    "its own threads": ({"resources": {"limits": {"cpu": "1"}}}, 1, None, {"warm": 2}),
    "its own variables": ({"env": [{"name": "A", "value": "b"}]}, 1, None, {"warm": 2}),
    "llama.cpp": ({"model": "a/b:c.gguf"}, 1, "local-llamacpp", {"local-llamacpp": 1, "warm": 2}),
    "an engine that is not installed": ({"engine": "vllm"}, 1, None, {"warm": 2}),
}


@pytest.mark.parametrize(
    ("spec", "standbys", "pool", "sizes"), ASSIGNMENTS.values(), ids=ASSIGNMENTS
)
def test_an_endpoint_gets_a_pool_that_can_serve_it(spec, standbys, pool, sizes, monkeypatch):
    monkeypatch.setattr("wakeful_cli.local.standby.is_installed", lambda name: name == "llamacpp")
    chat = endpoint("chat", **{"model": "a/b"} | spec)
    found = desired(chat, POOL + "spec: {size: 2}", standbys=standbys)
    assert found.endpoints["default", "chat"]["spec"].get("standbyPool") == pool
    assert {key.name: each["spec"]["size"] for key, each in found.pools.items()} == sizes


def test_only_endpoints_with_the_same_token_share_a_default_pool():
    secrets = {"a": "ours", "b": "ours", "c": "theirs"}
    found = desired(
        *(endpoint(name, model="a/b", tokenSecretRef={"name": s}) for name, s in secrets.items())
    )
    pools = {key.name: each["spec"]["tokenSecretRef"]["name"] for key, each in found.pools.items()}
    assigned = {key.name: each["spec"]["standbyPool"] for key, each in found.endpoints.items()}
    assert {name: pools[pool] for name, pool in assigned.items()} == secrets
    assert len(pools) == 2


def test_what_has_no_effect_is_named():
    chat = endpoint("chat", model="a/b", standbyPool="absent")
    notes = desired(chat, POOL + "spec: {pod: {nodeSelector: {a: b}}}").notes.values()
    assert [note.split(": ")[1] for note in notes] == ["spec.standbyPool", "spec.pod.nodeSelector"]
    [note] = desired(POOL, standbys=0).notes.values()
    assert note.endswith("spec.size: has no effect with --standby 0")


MISTAKES = {
    POOL + "spec: {sise: 2}": "a.yaml:4: spec.sise: unknown field; did you mean size?",
    POOL + "spec: {model: a/b}": "a.yaml:4: spec.model: unknown field",
    POOL + "spec: {size: two}": "a.yaml:4: spec.size: should be a whole number, not 'two'",
    POOL.replace("Pool", "pool"): "'Standbypool' is unknown; did you mean StandbyPool?",
    f"{POOL}---\n{POOL}": "a.yaml:7: metadata.name: pool default/warm is already defined",
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.items())
def test_a_mistake_in_a_pool_is_located(text, message):
    with pytest.raises(UserError) as raised:
        desired(text)
    assert message in str(raised.value)


async def test_only_the_first_of_two_claims_is_made():
    cluster, owners = LocalCluster(pytest.fail), [{"uid": "pool"}]
    metadata = {"namespace": "a", "generateName": "b-", "labels": {"c": "d"}}
    pod = {"kind": "Pod", "metadata": metadata | {"ownerReferences": owners}}
    standby = await cluster.apply(Create(pod))
    fields = {"metadata": {"labels": {"c": None, "e": "f"}}}
    claimed = await cluster.apply(Patch(standby, fields, is_guarded=True))
    assert claimed["metadata"]["labels"] == {"e": "f"}
    for late in (Patch(standby, fields, is_guarded=True), Delete(standby, 1, is_guarded=True)):
        with pytest.raises(WriteConflict):
            await cluster.apply(late)
    assert cluster.find("Pod") == [claimed]
