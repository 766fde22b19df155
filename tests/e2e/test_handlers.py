"""The example handler, in its own image, called as RunPod's clients call it."""

import os
from importlib.metadata import version

import httpx2
import pytest

from tests.api.resource.engines import ACCEPTED, REFUSED
from tests.e2e.endpoints import Endpoint, manifest
from tests.e2e.kubectl import CommandFailed, eventually
from tests.e2e.release import NODE_FOLDER

pytestmark = pytest.mark.reinstalls

_REGISTRY = os.environ.get("WAKEFUL_E2E_REGISTRY", "")
IMAGE = f"{_REGISTRY}/wakeful-example-handler:{version('wakeful')}".removeprefix("/")
HANDLER = {"model": None, "engine": "handler", "image": IMAGE}
SENTENCE = "You asked “Who is there?”, and here is the answer, slowly."


@pytest.fixture(scope="module")
def volume(chart):
    """A volume for the chart's claim, as the private cluster has no storage class."""
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "10Gi"},
        "claimRef": {"namespace": chart.kubectl.namespace, "name": "wakeful-jobs"},
        # The one folder of the node that a pod which is not root can write to.
        "hostPath": {"path": f"{NODE_FOLDER}/models", "type": "Directory"},
    }
    metadata = {"name": "wakeful-e2e-jobs"}
    chart.kubectl.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}
    )
    yield
    chart.kubectl("delete", "pv/wakeful-e2e-jobs", "--wait=false")


@pytest.fixture
def release(chart, volume):
    chart.install("--set=jobs.database=sqlite,gateway.replicas=1")
    return chart


class Jobs:
    def __init__(self, http):
        self._http = http

    def submit(self, pause):
        asked = {"input": {"query": "Who is there?", "pause": pause}}
        return self._http.post("run", json=asked).raise_for_status().json()["id"]

    def call(self, method, action, job):
        return self._http.request(method, f"{action}/{job}").raise_for_status().json()

    def read(self, job, characters=None):
        """Polls until the job ends or enough has come. Returns the text and the last status."""
        text, status = "", "IN_QUEUE"
        while status in ("IN_QUEUE", "IN_PROGRESS") and len(text) < (characters or 10**6):
            reply = self.call("GET", "stream", job)
            text += "".join(chunk["output"] for chunk in reply["stream"])
            status = reply["status"]
        return text, status


def test_the_api_server_knows_what_each_engine_can_honour(kubectl):
    for spec, words in REFUSED:
        with pytest.raises(CommandFailed, match=words):
            kubectl.apply(manifest("a", **{"model": None} | spec))
    kubectl.apply(
        *(
            manifest(f"a{n}", **{"model": None} | spec, replicas=0)
            for n, spec in enumerate(ACCEPTED)
        )
    )


def test_a_handler_streams_is_cancelled_drains_sleeps_and_wakes(kubectl, client):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=baseline")
    endpoint = Endpoint.create(kubectl, "speller", **HANDLER)
    # Its text must reach the shell as it is written.
    exits = ["sh", "-c", "echo '$(RUNPOD_POD_ID) $$' as $(id -u); touch /a && exit 3"]
    broken = Endpoint.create(kubectl, "broken", **HANDLER, command=exits)
    status = endpoint.reaches("Ready", engine="handler", concurrency=1)
    assert "model" not in status

    url = client.base_url.join(f"/v2/{endpoint.model}")
    with httpx2.Client(base_url=url, headers=client.auth_headers, timeout=60) as http:
        jobs, [pod] = Jobs(http), endpoint.pods()
        job = jobs.submit(pause=0.1)
        half, state = jobs.read(job, len(SENTENCE) // 2)
        assert (state, SENTENCE.startswith(half)) == ("IN_PROGRESS", True)
        assert jobs.call("POST", "cancel", job) == {"id": job, "status": "CANCELLED"}
        name = pod["metadata"]["name"]
        eventually(lambda: "Job stopped." in kubectl("logs", name, "--container=handler"))

        job = jobs.submit(pause=0.05)
        begun, _ = jobs.read(job, 1)
        endpoint.change(autoscaling={"idleTimeout": "1s"})
        kubectl("delete", "pod", name, "--timeout=60s")
        rest, state = jobs.read(job)
        assert (begun + rest, state) == (SENTENCE, "COMPLETED")

        endpoint.falls_asleep()
        assert jobs.read(jobs.submit(pause=0)) == (SENTENCE, "COMPLETED")

    assert (
        "code 3: $(RUNPOD_POD_ID) $$ as 0." in broken.reports("Ready", "HandlerFailed")["message"]
    )
    assert "FailedPreStopHook" not in [each["reason"] for each in kubectl.get("events")]


def test_a_restricted_handler_gets_a_new_pod_when_it_asks(kubectl, client):
    kubectl(
        "label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=restricted"
    )
    script = (
        "import os, runpod; runpod.serverless.start({'refresh_worker': True,"
        " 'handler': lambda job: [os.getuid(), os.environ['RUNPOD_POD_ID']]})"
    )
    spec = HANDLER | {"command": ["python", "-c", script], "pod": {"runAsUser": 1000}}
    endpoint = Endpoint.create(kubectl, "fresh", **spec)
    url = str(client.base_url.join(f"/v2/{endpoint.model}/runsync"))
    endpoint.reaches("Ready")
    first, second = (
        httpx2.post(url, json={"input": {"n": n}}, headers=client.auth_headers, timeout=100).json()
        for n in range(2)
    )
    assert first["output"][0] == second["output"][0] == 1000
    assert first["output"][1] != second["output"][1]
