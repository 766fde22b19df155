"""The cluster and the kubelet, with a server that starts at once in place of the runtime."""

import asyncio
import os
import signal
import textwrap
from contextlib import asynccontextmanager

import aiohttp
import pytest

from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.replica import ReplicaPod
from wakeful_cli.local.cluster import LocalCluster
from wakeful_cli.local.node import pod as local_pod
from wakeful_cli.local.node.environment import EnvResolver
from wakeful_cli.local.node.kubelet import Kubelet
from wakeful_cli.local.node.pod import LocalNode
from wakeful_cli.local.state import StateDir
from wakeful_operator.controller.observed import Observed
from wakeful_operator.controller.plan import PlanState, plan
from wakeful_operator.kube.changes import DELETION_COST, Delete, Patch
from wakeful_operator.settings import Installation

pytestmark = pytest.mark.slow

FAKE_RUNTIME = """
    import http.server, os, signal

    if os.environ.get("CRASH"):
        raise SystemExit("no luck")
    if os.environ.get("IGNORE_SIGTERM"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Pid", os.getpid())
            self.end_headers()

    address = os.environ["WAKEFUL_HOST"], int(os.environ["WAKEFUL_PORT"])
    http.server.HTTPServer(address, Handler).serve_forever()
"""


class Harness:
    def __init__(self, node):
        self.cluster, self.session = node.cluster, node.session
        endpoint = InferenceEndpoint(metadata={"name": "chat"}, spec={"model": "a/b"})
        config_map, deployment = plan(endpoint, Observed(0), Installation(), PlanState()).changes
        self.cluster.save(config_map.manifest)
        self.deployment = deployment.manifest
        self.pod_spec = self.deployment["spec"]["template"]["spec"]
        self.pod_spec["containers"][0]["command"][-1] = "fake_runtime"

    def scale(self, replicas):
        self.deployment["spec"]["replicas"] = replicas
        self.cluster.save(self.deployment)

    async def until(self, holds):
        async with asyncio.timeout(60):
            while not holds(pods := [*map(ReplicaPod.from_manifest, self.cluster.find("Pod"))]):
                await asyncio.sleep(0.02)
        return pods

    async def pid(self, pod):
        async with self.session.get(pod.url) as reply:
            return int(reply.headers["Pid"])

    def last_exit(self):
        [container] = self.cluster.find("Pod")[0]["status"]["containerStatuses"]
        return container["lastState"]["terminated"]


@pytest.fixture
def harness(tmp_path, monkeypatch):
    (tmp_path / "fake_runtime.py").write_text(textwrap.dedent(FAKE_RUNTIME))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(local_pod, "_FIRST_BACKOFF_S", 0)

    @asynccontextmanager
    async def running():
        cluster = LocalCluster(lambda *_: None)
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as tasks:
            state = StateDir(tmp_path / "state", pytest.fail)
            node = LocalNode(cluster, EnvResolver(cluster.get, None), state, session)
            with Kubelet(node, tasks).running():
                yield Harness(node)
        assert not cluster.find("Pod")

    return running


async def test_the_pod_that_costs_least_goes_first(harness):
    async with harness() as local:
        local.scale(3)
        await local.until(lambda pods: sum(pod.is_ready for pod in pods) == 3)
        _, busy, _ = local.cluster.find("Pod")
        await local.cluster.apply(Patch(busy, {"metadata": {"annotations": {DELETION_COST: "2"}}}))
        local.scale(1)
        pods = await local.until(bool)
        assert [pod.is_terminating for pod in pods] == [True, False, True]
        [left] = await local.until(lambda pods: len(pods) == 1)
        assert left.name == busy["metadata"]["name"]


async def test_a_crash_is_described_by_the_end_of_its_log(harness, monkeypatch):
    monkeypatch.setenv("CRASH", "1")
    async with harness() as local:
        local.scale(1)
        await local.until(lambda pods: pods[0].restarts >= 2)
        assert local.last_exit() == {"exitCode": 1, "reason": "Error", "message": "no luck\n"}


async def test_a_process_that_hangs_is_replaced(harness):
    async with harness() as local:
        quick = {"periodSeconds": 0.05, "timeoutSeconds": 0.3, "failureThreshold": 3}
        local.pod_spec["containers"][0]["livenessProbe"] |= quick
        local.scale(1)
        [pod] = await local.until(lambda pods: pods[0].is_ready)
        os.kill(await local.pid(pod), signal.SIGSTOP)
        [again] = await local.until(lambda pods: pods[0].is_ready and pods[0].restarts)
        assert again.uid == pod.uid
        assert local.last_exit()["exitCode"] == 128 + signal.SIGKILL


async def test_a_pod_that_the_operator_deletes_is_killed_and_replaced(harness):
    async with harness() as local:
        local.scale(1)
        [pod] = await local.until(lambda pods: pods[0].is_ready)
        os.kill(pid := await local.pid(pod), signal.SIGSTOP)
        await local.cluster.apply(Delete(local.cluster.find("Pod")[0], grace_s=1))
        [other] = await local.until(lambda pods: pods[0].is_ready)
        assert other.uid != pod.uid
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_process_that_will_not_stop_is_killed(harness, monkeypatch):
    monkeypatch.setenv("IGNORE_SIGTERM", "1")
    async with harness() as local:
        local.pod_spec["terminationGracePeriodSeconds"] = 0.2
        local.scale(1)
        [pod] = await local.until(lambda pods: pods[0].is_ready)
        pid = await local.pid(pod)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
