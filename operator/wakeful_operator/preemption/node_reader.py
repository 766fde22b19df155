"""Reads a node and its pods when preemption needs them. Watching all nodes would cost far more."""

import asyncio
import logging
import time
from collections.abc import Callable

from wakeful_api.kube import PODS, Kind, Kube, KubeError
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import MANAGED_BY_LABEL
from wakeful_operator.preemption.model import KubeNode
from wakeful_operator.resources.requests import ResourceList, requests_of, total

logger = logging.getLogger(__name__)

_NODES = Kind("v1", "Node", "nodes")
_REFRESH_S = 10
_MAX_READS = 8


def _describe_node(node: Manifest, pods: list[Manifest], gpu_resource: str) -> KubeNode:
    """Wakeful's own pods are not subtracted, since the preemptor tracks those as they change."""
    others = (p for p in pods if p["metadata"].get("labels", {}).get(MANAGED_BY_LABEL) != "wakeful")
    used = total(requests_of(pod["spec"], gpu_resource) for pod in others)
    return KubeNode(
        allocatable=ResourceList.of(node["status"].get("allocatable", {}), gpu_resource) - used,
        labels=node["metadata"].get("labels", {}),
        taints=node["spec"].get("taints", []),  # These also show that it is cordoned or not ready.
    )


class NodeReader:
    def __init__(
        self, kube: Kube, gpu_resource: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._kube = kube
        self._gpu_resource = gpu_resource
        self._clock = clock
        self._read_at: dict[str, float] = {}
        self._is_forbidden = False
        self._nodes: dict[str, KubeNode] = {}

    async def read(self, names: list[str]) -> dict[str, KubeNode | None]:
        """Refreshes the first few that are stale. Each is None if RBAC forbids reading nodes."""
        now = self._clock()
        for name in self._read_at.keys() - names:
            del self._read_at[name]
            self._nodes.pop(name, None)
        due = [n for n in names if n not in self._read_at or now - self._read_at[n] >= _REFRESH_S]
        due.sort(key=lambda name: name in self._read_at)
        if not self._is_forbidden:
            await asyncio.gather(*map(self._read_node, due[:_MAX_READS]))
        return dict.fromkeys(names) if self._is_forbidden else dict(self._nodes)

    async def _read_node(self, name: str) -> None:
        self._read_at[name] = self._clock()
        selector = f"spec.nodeName={name},status.phase!=Succeeded,status.phase!=Failed"
        # Version 0 is answered from the API server's cache, which has an index by node.
        query = {"fieldSelector": selector, "resourceVersion": "0"}
        try:
            node = await self._kube.request("GET", _NODES.path(None, name))
            pods = await self._kube.request("GET", PODS.path(None), query=query)
        except KubeError as error:
            self._nodes.pop(name, None)
            self._is_forbidden |= error.status == 403
            if error.status == 403:
                logger.info("Nodes may not be read, so each is judged by the replicas on it.")
            elif error.status != 404:
                logger.warning("Cannot read the node %s: %s", name, error)
            return
        self._nodes[name] = _describe_node(node, pods["items"], self._gpu_resource)
