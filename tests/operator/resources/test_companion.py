"""Pods of handlers, external APIs and registered models, and what is made of their status."""

import json

import pytest

from tests.api.resource.engines import EXTERNAL, HANDLER, PYFUNC
from tests.operator.objects import GPU, backing_off, ended, endpoint, pod
from tests.operator.pod_templates import build, mounts, secrets, variables
from wakeful_api.contract import scoring
from wakeful_api.contract.replica import ReplicaState, Stage
from wakeful_operator.autoscaling.autoscaler import Demand, decide
from wakeful_operator.controller.observed import Observed
from wakeful_operator.controller.plan import PlanState, plan
from wakeful_operator.kube.changes import Delete
from wakeful_operator.rollout.scaling import delete_broken_pods
from wakeful_operator.settings import Installation
from wakeful_operator.workload.health import Health
from wakeful_operator.workload.replica import Replica

IMAGES = Installation().images
CRASH = {"terminated": {"exitCode": 1, "message": "Traceback\nImportError: no torch\n"}}
_LINES = ("Fitness check failed: no weights", "Worker is unhealthy, exiting.")
_LOG = "".join(json.dumps({"message": line, "level": "ERROR"}) + "\n" for line in _LINES)
UNFIT = {"terminated": {"exitCode": 1, "message": _LOG}}


def test_a_handler_gets_all_that_the_spec_asks_for_and_its_runtime_none():
    volumes = [
        {"mountPath": "/runpod-volume", "claim": "work", "writable": True},
        {"mountPath": "/keys", "secret": "keys"},
    ]
    spec, runtime, handler = build(
        HANDLER
        | {"gpus": 2, "resources": {"limits": {"memory": "8Gi"}}, "pod": {"volumes": volumes}}
        | {"envFrom": [{"secretRef": {"name": "mine"}}]}
        | {"env": [{"name": "A", "value": "1"}, {"name": "WAKEFUL_MAX_CHUNK_BYTES", "value": "9"}]}
    )
    assert (runtime["image"], handler["image"]) == (IMAGES.control, HANDLER["image"])
    assert handler["resources"]["limits"] == {"memory": "8Gi", GPU: "2"}
    assert mounts(handler) == {"shm": False, "volume-0": False, "volume-1": True}
    assert (secrets(handler), variables(handler)["A"]) == (["mine"], "1")
    assert "cache" not in [volume["name"] for volume in spec["volumes"]]
    assert (mounts(runtime), secrets(runtime)) == ({}, [])
    assert runtime["resources"]["limits"] == {"memory": "1Gi"}
    assert variables(runtime).keys() & {"A", "WAKEFUL_MAX_CHUNK_BYTES"} == {
        "WAKEFUL_MAX_CHUNK_BYTES"
    }
    assert variables(runtime)["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert "command" not in handler


def test_only_the_users_container_may_be_root():
    spec, runtime, handler = build(HANDLER)
    assert not spec["securityContext"].keys() & {"runAsNonRoot", "runAsUser"}
    assert runtime["securityContext"]["runAsNonRoot"]
    assert handler["securityContext"] == {"allowPrivilegeEscalation": False}
    *_, handler = build(HANDLER | {"pod": {"runAsUser": 1000}})
    assert handler["securityContext"]["capabilities"] == {"drop": ["ALL"]}


def test_a_command_alone_is_not_enough_for_a_cluster():
    source = endpoint(model=None, engine="handler", command=["./start"])
    planned = plan(source, Observed(now=0), Installation(), PlanState())
    ready = planned.status.condition("Ready")
    assert (ready.reason, "spec.image" in ready.message) == ("InvalidSpec", True)


def test_the_sdks_calls_go_past_a_proxy():
    *_, handler = build(HANDLER, {"hub": {"proxy": "http://proxy", "noProxy": ".svc"}})
    assert variables(handler)["NO_PROXY"] == ".svc,127.0.0.1"


def test_an_outside_api_gets_a_light_pod_with_its_key():
    external = EXTERNAL["external"] | {"apiKeySecretRef": {"name": "openai"}}
    _, runtime = build(EXTERNAL | {"external": external})
    assert (runtime["image"], mounts(runtime)) == (IMAGES.control, {"tmp": False})
    key = variables(runtime)["WAKEFUL_EXTERNAL_API_KEY"]
    assert key == {"secretKeyRef": {"name": "openai", "key": "api-key"}}


@pytest.mark.parametrize(
    ("model", "names"),
    [("a/b", []), ("s3://b/m", ["wakeful-s3"]), ("models:/m/1", ["wakeful-mlflow", "wakeful-s3"])],
)
def test_a_pod_gets_the_credentials_of_its_source_alone(model, names):
    _, runtime = build({"model": model})
    assert secrets(runtime) == names
    assert ("AWS_ENDPOINT_URL" in variables(runtime)) == ("wakeful-s3" in names)
    assert ("MLFLOW_TRACKING_URI" in variables(runtime)) == ("wakeful-mlflow" in names)


def test_a_models_own_image_can_neither_change_the_cache_nor_reach_the_registry():
    spec, runtime, model = build(PYFUNC)
    assert (runtime["image"], model["command"]) == (IMAGES.control, scoring.command())
    assert mounts(runtime) == {"tmp": False, "cache": False, "scoring": False}
    assert mounts(model) == {"cache": True, "scoring": False}
    assert (secrets(model), "shareProcessNamespace" in spec) == ([], False)
    assert runtime["lifecycle"] == {"preStop": {"exec": {"command": ["sleep", "2"]}}}
    assert variables(runtime)[scoring.FOLDER_VARIABLE] == variables(model)[scoring.FOLDER_VARIABLE]


def health(handler, **known):
    manifest = pod(container={"state": {"running": {}}})
    status = {"name": "handler", "image": HANDLER["image"], "restartCount": 0} | handler
    manifest["status"]["containerStatuses"].insert(0, status)
    return Health.of([Replica(manifest, **known)], GPU, now=0)


@pytest.mark.parametrize(
    ("handler", "reason", "words"),
    [
        (backing_off(CRASH, 1), "HandlerFailed", "code 1: ImportError: no torch."),
        (backing_off(UNFIT, 1), "HandlerFailed", "code 1: Fitness check failed: no weights."),
        (backing_off(ended(0, "Completed"), 1), "HandlerFailed", "runpod.serverless.start"),
        (backing_off(ended(128, "StartError")), "HandlerFailed", "spec.command"),
        (backing_off(ended(137, "OOMKilled")), "OutOfMemory", "The handler was killed"),
        ({"state": {"waiting": {"reason": "ErrImagePull"}}}, "ImagePullFailed", "spec.image"),
    ],
)
def test_a_handler_that_cannot_start_shows_why(handler, reason, words):
    failure = health(handler).failure
    assert (failure.reason, words in failure.message) == (reason, True)


def test_a_handler_that_loads_or_has_served_is_waited_for():
    assert "ask for a job" in health({"state": {"running": {}}}).wait.message
    found = health(backing_off(CRASH, 4), restarts_when_ready=4)
    assert (found.failure, found.wait.reason) == (None, "Restarting")


@pytest.mark.parametrize(("trouble", "wait"), [(None, "Starting"), ("It hangs.", "Restarting")])
@pytest.mark.parametrize("stage", [Stage.DRAINING, Stage.SPENT])
def test_a_spent_handler_is_replaced_once_it_has_drained(stage, trouble, wait):
    state = ReplicaState(stage=stage, trouble=trouble)
    found = health(backing_off(ended(0, "Completed"), 2), state=state)
    assert (found.failure, found.wait.reason) == (None, wait)
    assert delete_broken_pods(found, 1) == [Delete(found.live[0].manifest, 1)] * (
        stage is Stage.SPENT
    )


@pytest.mark.parametrize(("target", "replicas"), [(None, 5), (4, 3)])
def test_a_handler_scales_by_its_own_concurrency_unless_told(target, replicas):
    autoscaling = {"maxReplicas": 9, "targetConcurrency": target}
    spec = endpoint(model=None, autoscaling=autoscaling, **HANDLER).spec
    assert decide(spec, 1, Demand(load=10), handler_concurrency=2).replicas == replicas


@pytest.mark.parametrize("spec", [{"model": "a/b"}, EXTERNAL, HANDLER])
def test_no_process_that_must_hear_sigterm_is_process_1(spec):
    assert build(spec)[0]["shareProcessNamespace"] is True
