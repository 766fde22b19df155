"""Keeps as many pods running as each Deployment asks for, and runs the standbys."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from wakeful_api.resource.base import Manifest
from wakeful_cli.local.cluster import is_bare_pod
from wakeful_cli.local.node.pod import LocalNode, LocalPod


class Kubelet:
    """It rolls no Deployment, as the operator gives each template a new one."""

    def __init__(self, node: LocalNode, tasks: asyncio.TaskGroup) -> None:
        self._node = node
        self._tasks = tasks
        self._fleets: dict[str, tuple[Manifest, list[LocalPod]]] = {}
        """Each Deployment with its pods, by its UID."""
        self._bare: dict[str, LocalPod] = {}

    def put(self, manifest: Manifest) -> None:
        if is_bare_pod(manifest):
            self._follow_bare(manifest)
        if manifest["kind"] != "Deployment":
            return
        uid = manifest["metadata"]["uid"]
        _, pods = self._fleets.get(uid, (manifest, []))
        self._fleets[uid] = manifest, pods
        while len(pods) < manifest["spec"]["replicas"]:
            pods.append(self._run(LocalPod.of_deployment(manifest, self._node)))
        while len(pods) > manifest["spec"]["replicas"]:
            pods.remove(pod := min(reversed(pods), key=lambda each: each.worth))
            pod.delete()

    def drop(self, manifest: Manifest) -> None:
        uid = manifest["metadata"]["uid"]
        self._bare.pop(uid, None)
        for pod in self._fleets.pop(uid, (manifest, []))[1]:
            pod.delete()
        # The operator deletes a pod itself only if that hangs.
        for deployment, pods in self._fleets.values():
            if lost := next((p for p in pods if p.manifest["metadata"]["uid"] == uid), None):
                pods.remove(lost)
                lost.stop(grace_s=0)
                self.put(deployment)

    @contextmanager
    def running(self) -> Iterator[None]:
        """When the block ends every pod is told to stop. The task group then waits for them."""
        self._node.cluster.watch(self, "Deployment", "Pod")
        yield
        cluster = self._node.cluster
        for manifest in (*cluster.find("Deployment"), *filter(is_bare_pod, cluster.find("Pod"))):
            cluster.delete(manifest)

    def _follow_bare(self, manifest: Manifest) -> None:
        metadata = manifest["metadata"]
        if (pod := self._bare.get(metadata["uid"])) is None:
            pod = self._bare[metadata["uid"]] = self._run(LocalPod(manifest, self._node))
        if "deletionTimestamp" in metadata:
            pod.stop(metadata["deletionGracePeriodSeconds"])
        pod.follow_claim()

    def _run(self, pod: LocalPod) -> LocalPod:
        self._tasks.create_task(pod.run(), name=pod.manifest["metadata"]["name"])
        return pod
