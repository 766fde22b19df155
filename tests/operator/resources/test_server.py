"""Pods of llama.cpp and vLLM, and which engine an endpoint gets and keeps."""

import json

import pytest

from tests.api.resource.engines import GGUF, VLLM
from tests.operator.objects import GPU, backing_off, ended, endpoint, exit_with, pod
from tests.operator.pod_templates import build, mounts, variables
from tests.operator.simulator import Simulator, asleep
from wakeful_api.contract import launching
from wakeful_api.resource import choice
from wakeful_api.resource.engines import Engine
from wakeful_cli.local.node.environment import expand
from wakeful_operator.controller.observed import Observed
from wakeful_operator.controller.plan import PlanState, plan
from wakeful_operator.settings import Images, Installation
from wakeful_operator.workload.health import Health
from wakeful_operator.workload.replica import Replica

DEFAULTS = Installation()
AMD = Installation(gpu={"resourceName": "amd.com/gpu"})


def test_the_server_has_the_resources_and_the_runtime_the_credentials():
    spec, runtime, server = build(
        GGUF
        | {"gpus": 2, "resources": {"limits": {"cpu": "3500m"}}, "tokenSecretRef": {"name": "hf"}}
        | {"env": [{"name": "LLAMA_LOG_COLORS", "value": "off"}], "engineArgs": ["-mg", 1]}
    )
    images = DEFAULTS.images.runtime, DEFAULTS.engines.llamacpp.gpu_image
    assert (runtime["image"], server["image"]) == images
    assert server["resources"]["limits"] == {"cpu": "3500m", GPU: "2"}
    assert GPU not in runtime["resources"]["limits"]
    ours, theirs = variables(runtime), variables(server)
    assert (ours["WAKEFUL_THREADS"], ours["NVIDIA_VISIBLE_DEVICES"]) == ("3", "void")
    assert ours["WAKEFUL_CPU_REQUEST"]["resourceFieldRef"]["containerName"] == server["name"]
    settings = json.loads(ours["WAKEFUL_SETTINGS"])
    assert (settings["engine"], settings["engine_args"]) == ("llamacpp", ["-mg", "1"])
    assert ours[launching.PORT_VARIABLE] == theirs[launching.PORT_VARIABLE]
    assert "HF_TOKEN" in ours
    assert theirs.keys() == {launching.PORT_VARIABLE, "HOME", "USER", "LLAMA_LOG_COLORS"}
    assert mounts(runtime) == {"tmp": False, "cache": False, "shm": False}
    assert mounts(server) == {"server-tmp": False, "cache": True, "shm": False}
    assert {volume["name"] for volume in spec["volumes"]} == {*mounts(runtime), *mounts(server)}


def test_the_launcher_reaches_the_server_unchanged_and_stops_after_the_runtime():
    _, runtime, server = build(VLLM | {"image": "acme/vllm:1"})
    assert [expand(word, {}) for word in server["command"]] == launching.command(Engine.VLLM)
    port = runtime["ports"][0]["containerPort"]
    assert server["lifecycle"] == {"preStop": {"httpGet": {"path": "/drained", "port": port}}}
    assert (server["image"], "shm" in mounts(server)) == ("acme/vllm:1", True)
    assert "scoring" not in mounts(server)


@pytest.mark.parametrize(
    ("restricted", "user", "runs_as", "shares_processes"),
    [(True, None, 2000, True), (True, 65532, 65532, False), (False, None, None, False)],
)
def test_a_server_that_could_act_as_the_runtime_does_not_see_its_process(
    restricted, user, runs_as, shares_processes
):
    values = {"engines": {"vllm": {"image": "a", "gpuImage": "b", "restricted": restricted}}}
    spec, runtime, server = build(VLLM | {"pod": {"runAsUser": user}}, values)
    security = server["securityContext"]
    assert security.get("runAsUser") == runs_as
    assert security.get("readOnlyRootFilesystem", False) == restricted
    assert spec.get("shareProcessNamespace", False) == shares_processes
    assert ("lifecycle" in runtime) != shares_processes


@pytest.mark.parametrize(("gpus", "size"), [(1, "1Gi"), (8, "2048Mi")])
def test_shared_memory_grows_with_the_ranks(gpus, size):
    spec, _ = build({"model": "a/b", "gpus": gpus})
    assert {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}} in spec["volumes"]


@pytest.mark.parametrize(
    ("runtime", "server", "reason", "words"),
    [
        ({}, {"state": {"waiting": {"reason": "ErrImagePull"}}}, "ImagePullFailed", "engines"),
        ({}, backing_off(ended(128, "StartError")), "RuntimeCrashed", "must have bash"),
        ({}, backing_off(ended(137, "OOMKilled")), "OutOfMemory", "The server was killed"),
        (
            backing_off(exit_with("UnsupportedModel", "vLLM ended: no."), 1),
            backing_off(ended(137, "Error"), 1),
            "UnsupportedModel",
            "vLLM ended: no.",
        ),
    ],
)
def test_a_server_that_cannot_start_shows_why(runtime, server, reason, words):
    manifest = pod(container={"state": {"running": {}}} | runtime)
    status = {"name": "server", "image": "vllm", "restartCount": 0} | server
    manifest["status"]["containerStatuses"].append(status)
    failure = Health.of([Replica(manifest)], GPU, now=0).failure
    assert (failure.reason, words in failure.message) == (reason, True)


@pytest.mark.parametrize(
    ("spec", "installation", "words"),
    [
        ({"gpus": 1, "quantize": "int8"}, AMD, ("needs CUDA", "use fp8")),
        ({"gpus": 1, "engine": "builtin"}, AMD, ("amd.com/gpu", "Set engine: vllm")),
        ({"gpus": 1, "model": "models:/poet/1"}, AMD, ("amd.com/gpu",)),
        (
            {"gpus": 2, "quantize": "int4", "adapters": [{"name": "a", "model": "b/c"}]},
            DEFAULTS,
            ("shards no draft model", "int4"),
        ),
    ],
)
def test_what_the_chosen_engine_lacks_is_refused_before_any_pod(spec, installation, words):
    planned = plan(endpoint(**spec), Observed(now=0), installation, PlanState())
    ready = planned.status.condition("Ready")
    assert (ready.reason, planned.status.latest_revision) == ("InvalidSpec", None)
    assert all(each in ready.message for each in words)


def test_status_gives_the_choice_and_the_reason_from_the_start():
    status = plan(endpoint(**GGUF), Observed(now=0), DEFAULTS, PlanState()).status
    assert (status.engine, "GGUF" in status.engine_reason) == ("llamacpp", True)


def test_no_engine_is_shown_for_a_spec_that_cannot_be_read():
    status = Simulator(engine="vllm", quantize="int8").run(1).status
    assert (status.phase, status.engine, status.engine_reason) == ("Failed", None, None)


def test_an_upgrade_keeps_the_engine_until_the_spec_changes(monkeypatch):
    cluster = asleep()
    before = cluster.status
    assert before.engine == "builtin"

    newer = choice.Row("Anything", lambda _: True, Engine.VLLM, "It is the fashion.")
    monkeypatch.setattr(choice, "TABLE", (newer,))
    cluster.restart_operator()
    cluster.installation = Installation(images=Images(runtime="runtime:2"))
    cluster.edit(aliases=["other"])
    cluster.run(30)
    assert cluster.status.serving_revision != before.serving_revision
    assert (cluster.status.engine, cluster.status.engine_reason) == (
        "builtin",
        before.engine_reason,
    )

    cluster.edit(maxContext=64)
    cluster.run(1)
    assert cluster.status.engine == "builtin"
    cluster.run(30)
    assert (cluster.status.engine, cluster.status.engine_reason) == ("vllm", newer.reason)


def test_a_choice_that_never_served_follows_the_chart():
    cluster = Simulator(gpus=1)
    cluster.run(10)
    assert (cluster.status.engine, cluster.status.serving_revision) == ("builtin", None)
    cluster.installation = AMD
    cluster.run(1)
    assert cluster.status.engine == "vllm"
