"""All that the management API may do to a cluster, within one namespace."""

import asyncio
from http import HTTPStatus
from typing import NoReturn, Protocol

from wakeful_api.kube import ENDPOINTS, PODS, Collection, Kube, KubeError, Sink, list_and_watch
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import ENDPOINT_LABEL, GROUP

ROUTER_LABEL = f"{GROUP}/serving-endpoint"
"""On a front and on its members, with the front's name."""
LOG_LINES = 1000
LOG_BYTES = 2**20


class EndpointWriter(Protocol):
    """Raises `KubeError` as the API server would: a 409 for a name in use, or a stale version."""

    async def read(self, name: str) -> Manifest | None: ...

    async def find(self, front: str | None) -> list[Manifest]:
        """A front and its members, or every endpoint, as they are at one moment."""
        ...

    async def create(self, manifest: Manifest) -> Manifest: ...

    async def replace(self, manifest: Manifest) -> Manifest: ...

    async def delete(self, manifest: Manifest) -> None:
        """With what it owns. It may be gone already."""
        ...

    async def log(self, name: str) -> str | None:
        """The end of what an endpoint's latest replica printed, if it has one."""
        ...

    async def list_and_watch(self, sink: Sink) -> NoReturn:
        """Reports fronts and members, in the order in which they change."""
        ...


class KubeWriter:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._namespace = namespace

    async def read(self, name: str) -> Manifest | None:
        try:
            return await self._kube.request("GET", ENDPOINTS.path(self._namespace, name))
        except KubeError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        return None

    async def find(self, front: str | None) -> list[Manifest]:
        selector = f"{ROUTER_LABEL}={front}" if front else ""
        return (await self._kube.list(Collection(ENDPOINTS, self._namespace, selector)))[0]

    async def create(self, manifest: Manifest) -> Manifest:
        return await self._kube.request("POST", ENDPOINTS.path(self._namespace), manifest)

    async def replace(self, manifest: Manifest) -> Manifest:
        return await self._kube.request("PUT", self._path(manifest), manifest)

    async def delete(self, manifest: Manifest) -> None:
        only_this = {"preconditions": {"uid": manifest["metadata"]["uid"]}}
        try:
            await self._kube.request("DELETE", self._path(manifest), only_this)
        except KubeError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    async def log(self, name: str) -> str | None:
        selector = f"{ENDPOINT_LABEL}={name}"
        pods, _ = await self._kube.list(Collection(PODS, self._namespace, selector))
        if not pods:
            return None
        pod = max(pods, key=lambda each: each["metadata"]["creationTimestamp"])
        query = {"container": pod["spec"]["containers"][0]["name"], "tailLines": str(LOG_LINES)}
        path = f"{PODS.path(self._namespace, pod['metadata']['name'])}/log"
        try:
            return await self._kube.text(path, query | {"limitBytes": str(LOG_BYTES)})
        except KubeError as error:
            # Its container has yet to start, or the pod has just gone.
            if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
                raise
        return None

    async def list_and_watch(self, sink: Sink) -> NoReturn:
        labelled = Collection(ENDPOINTS, self._namespace, ROUTER_LABEL)
        await list_and_watch(self._kube, labelled, sink, asyncio.Event())

    def _path(self, manifest: Manifest) -> str:
        return ENDPOINTS.path(self._namespace, manifest["metadata"]["name"])
