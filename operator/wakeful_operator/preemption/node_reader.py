"""Reads a node when its GPUs are in question. A watch on all nodes would mostly be wasted."""

import asyncio
import logging
import time
from collections.abc import Callable

from wakeful_api.kube import PODS, Kind, Kube, KubeError
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import MANAGED_BY_LABEL
from wakeful_operator.preemption.sites import Node
from wakeful_operator.resources.requests import ResourceList, requests_of, total

logger = logging.getLogger(__name__)

_NODES = Kind("v1", "Node", "nodes")
_FRESH_S = 10
_AT_A_TIME = 8


def describe_node(node: Manifest, pods: list[Manifest], gpu_resource: str) -> Node:
    """Our own pods with GPUs are left out, since the line follows them as they come and go."""
    taken = (
        requests
        for pod in pods
        if not (requests := requests_of(pod["spec"], gpu_resource)).gpus
        or pod["metadata"].get("labels", {}).get(MANAGED_BY_LABEL) != "wakeful"
    )
    room = ResourceList.of(node["status"].get("allocatable", {}), gpu_resource) - total(taken)
    metadata = node["metadata"]
    # A node that is cordoned or not ready has a taint that says so.
    return Node(metadata["name"], room, metadata.get("labels", {}), node["spec"].get("taints", []))


class Survey:
    def __init__(
        self, kube: Kube, gpu_resource: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._kube = kube
        self._gpu_resource = gpu_resource
        self._clock = clock
        self._read_at: dict[str, float] = {}
        self._is_forbidden = False
        self._nodes: dict[str, Node] = {}

    async def nodes(self, names: list[str]) -> dict[str, Node | None]:
        """Reads the first few that are due. None stands for one that may not be read."""
        now = self._clock()
        for name in self._read_at.keys() - names:
            del self._read_at[name]
            self._nodes.pop(name, None)
        due = [n for n in names if n not in self._read_at or now - self._read_at[n] >= _FRESH_S]
        due.sort(key=lambda name: name in self._read_at)
        if not self._is_forbidden:
            await asyncio.gather(*map(self._read, due[:_AT_A_TIME]))
        return dict.fromkeys(names) if self._is_forbidden else dict(self._nodes)

    async def _read(self, name: str) -> None:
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
        self._nodes[name] = describe_node(node, pods["items"], self._gpu_resource)
