"""Faults to inject into an endpoint under load. Each returns once the endpoint has recovered.

Signals and packet filters reach only the private cluster's containers and its own network.
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.endpoints import Endpoint
from tests.e2e.kubectl import eventually, run
from tests.e2e.release import Release

REPLICAS = 2
_CTR = ("ctr", "--address", "/run/containerd/containerd.sock", "--namespace", "k8s.io")


def is_inside_private_cluster():
    return Path("/run/wakeful-cluster").exists()


def _metric(pod, port, name):
    page = httpx2.get(f"http://{pod['status']['podIP']}:{port}/metrics", trust_env=False).text
    samples = (s for family in text_string_to_metric_families(page) for s in family.samples)
    return sum(sample.value for sample in samples if sample.name == name)


def _container(pod):
    return pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")


def _dropping(hook, match=""):
    chain = f"chain on_{hook} {{ type filter hook {hook} priority 0; {match} drop; }}"
    return f"table inet chaos {{\n{chain}\n}}\n"


@dataclass
class Faults:
    release: Release
    endpoint: Endpoint
    models: list[str]
    """Names of the same weights, the current one first."""
    outage_s: float
    resumed: int = 0
    _upgrades: int = 0

    def kill(self):
        self._break_busiest(
            lambda pod: run(*_CTR, "tasks", "kill", "--signal=KILL", _container(pod))
        )

    def freeze(self):
        self._break_busiest(
            lambda pod: run(*_CTR, "tasks", "kill", "--signal=STOP", _container(pod))
        )

    def drop_packets(self):
        """As if its node had vanished: no connection is closed, and nothing comes or goes."""

        def isolate(pod):
            tasks = dict(line.split()[:2] for line in run(*_CTR, "tasks", "list").splitlines())
            rules = _dropping("input") + _dropping("output")
            run("nsenter", "--target", tasks[_container(pod)], "--net", "nft", "-f-", input=rules)

        self._break_busiest(isolate)

    def evict(self):
        pod = self._busiest()
        metadata = {"name": pod["metadata"]["name"], "namespace": pod["metadata"]["namespace"]}
        path = "/api/v1/namespaces/{namespace}/pods/{name}/eviction".format(**metadata)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
        self.endpoint.kubectl("create", "--raw", path, "--filename=-", input=json.dumps(eviction))
        self._await_recovery(without=pod)

    def roll_model(self):
        self.models.reverse()
        self.endpoint.change(model=self.models[0])
        assert self.endpoint.rolls_out()["model"]["name"] == self.models[0]
        self._await_recovery()

    def restart_operator(self):
        selector = "--selector=app.kubernetes.io/component=operator"
        self.release.kubectl("delete", "pods", selector)
        self.release.kubectl("rollout", "status", "deployment/wakeful-operator")

    def upgrade_chart(self):
        """Replaces the operator, the gateways and the replicas."""
        before = self.endpoint.status()["servingRevision"]
        self._upgrades += 1
        seconds = 200 + self._upgrades
        self.release.install(
            f"--set=runtime.drainTimeout={seconds}s", f"--set=gateway.drainSeconds={seconds}"
        )
        eventually(lambda: self.endpoint.status()["latestRevision"] != before)
        self.endpoint.rolls_out()
        self._await_recovery()

    def cut_api_server(self):
        run("nft", "-f-", input=_dropping("input", "tcp dport 6443"))
        try:
            time.sleep(self.outage_s)
        finally:
            run("nft", "delete", "table", "inet", "chaos")
        self._await_recovery()

    def _break_busiest(self, break_pod):
        before, pod = self._resumes(), self._busiest()
        break_pod(pod)
        self._await_recovery(without=pod)
        self.resumed += self._resumes() - before

    def _busiest(self):
        def find():
            loads = [
                (_metric(pod, 8000, "wakeful_runtime_running_requests"), pod)
                for pod in self._ready_pods()
            ]
            running, pod = max(loads, key=lambda load: load[0])
            return running and pod

        return eventually(find)

    def _resumes(self):
        gateways = self.release.pods("gateway")
        return int(sum(_metric(pod, 9090, "wakeful_gateway_resumes_total") for pod in gateways))

    def _ready_pods(self):
        return [
            pod
            for pod in self.endpoint.pods()
            if "deletionTimestamp" not in pod["metadata"]
            and any(each["ready"] for each in pod["status"].get("containerStatuses", []))
        ]

    def _await_recovery(self, without=None):
        def check():
            containers = set(map(_container, self._ready_pods()))
            return (
                len(containers - {without and _container(without)}) == len(containers) == REPLICAS
            )

        eventually(check, timeout=180)
