"""Keeps as many pods running as each Deployment asks for, and runs the standbys."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from wakeful_api.resource.base import Manifest
from wakeful_cli.local.cluster import is_bare_pod
from wakeful_cli.local.node.pod import LocalNode, LocalPod


class Kubelet:
    """It does no rolling updates, since the operator makes a new Deployment for each template."""

    def __init__(self, node: LocalNode, tasks: asyncio.TaskGroup) -> None:
        self._node = node
        self._tasks = tasks
        self._deployments: dict[str, tuple[Manifest, list[LocalPod]]] = {}
        """Each Deployment with its pods, by its UID."""
        self._bare_pods: dict[str, LocalPod] = {}

    def put(self, manifest: Manifest) -> None:
        if is_bare_pod(manifest):
            self._sync_bare_pod(manifest)
        if manifest["kind"] != "Deployment":
            return
        uid = manifest["metadata"]["uid"]
        _, pods = self._deployments.get(uid, (manifest, []))
        self._deployments[uid] = manifest, pods
        while len(pods) < manifest["spec"]["replicas"]:
            pods.append(self._run(LocalPod.of_deployment(manifest, self._node)))
        while len(pods) > manifest["spec"]["replicas"]:
            pods.remove(pod := min(reversed(pods), key=lambda each: each.scale_down_rank))
            pod.delete()

    def drop(self, manifest: Manifest) -> None:
        uid = manifest["metadata"]["uid"]
        self._bare_pods.pop(uid, None)
        for pod in self._deployments.pop(uid, (manifest, []))[1]:
            pod.delete()
        # The operator deletes a Deployment's pod only when it hangs, so kill and replace it.
        for deployment, pods in self._deployments.values():
            if deleted := next((p for p in pods if p.manifest["metadata"]["uid"] == uid), None):
                pods.remove(deleted)
                deleted.stop(grace_s=0)
                self.put(deployment)

    @contextmanager
    def running(self) -> Iterator[None]:
        """When the block ends every pod is told to stop. The task group then waits for them."""
        self._node.cluster.watch(self, "Deployment", "Pod")
        yield
        cluster = self._node.cluster
        for manifest in (*cluster.find("Deployment"), *filter(is_bare_pod, cluster.find("Pod"))):
            cluster.delete(manifest)

    def _sync_bare_pod(self, manifest: Manifest) -> None:
        metadata = manifest["metadata"]
        if (pod := self._bare_pods.get(metadata["uid"])) is None:
            pod = self._bare_pods[metadata["uid"]] = self._run(LocalPod(manifest, self._node))
        if "deletionTimestamp" in metadata:
            pod.stop(metadata["deletionGracePeriodSeconds"])
        pod.move_log()

    def _run(self, pod: LocalPod) -> LocalPod:
        self._tasks.create_task(pod.run(), name=pod.manifest["metadata"]["name"])
        return pod
