"""All that the management API may do to a cluster, within one namespace."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import NoReturn, Protocol

from wakeful_api.kube import ENDPOINTS, PODS, Collection, Kube, KubeError, Sink, list_and_watch
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import ENDPOINT_LABEL, GROUP

ROUTER_LABEL = f"{GROUP}/serving-endpoint"
"""Set on a router and on its members. The value is the router's name."""
LOG_LINES = 1000
LOG_BYTES = 2**20


@contextmanager
def ignoring_status(*statuses: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        if error.status not in statuses:
            raise


class EndpointWriter(Protocol):
    """Raises `KubeError` as the API server would: a 409 for a name in use, or a stale version."""

    async def read(self, name: str) -> Manifest | None: ...

    async def find(self, router: str | None) -> list[Manifest]:
        """Lists a router and its members, or with None every endpoint, as one snapshot."""

    async def create(self, manifest: Manifest) -> Manifest: ...

    async def replace(self, manifest: Manifest) -> Manifest: ...

    async def delete(self, manifest: Manifest) -> None:
        """Deletes an endpoint and what it owns. It is no error if it is already gone."""

    async def log(self, name: str) -> str | None:
        """Returns the tail of the log of an endpoint's newest replica, if it has one."""

    async def follow(self, sink: Sink) -> NoReturn:
        """Reports routers and members, in the order in which they change."""


class KubeWriter:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self._kube = kube
        self._namespace = namespace

    async def read(self, name: str) -> Manifest | None:
        with ignoring_status(HTTPStatus.NOT_FOUND):
            return await self._kube.request("GET", ENDPOINTS.path(self._namespace, name))
        return None

    async def find(self, router: str | None) -> list[Manifest]:
        selector = f"{ROUTER_LABEL}={router}" if router else ""
        return (await self._kube.list(Collection(ENDPOINTS, self._namespace, selector)))[0]

    async def create(self, manifest: Manifest) -> Manifest:
        return await self._kube.request("POST", ENDPOINTS.path(self._namespace), manifest)

    async def replace(self, manifest: Manifest) -> Manifest:
        return await self._kube.request("PUT", self._path(manifest), manifest)

    async def delete(self, manifest: Manifest) -> None:
        only_this = {"preconditions": {"uid": manifest["metadata"]["uid"]}}
        with ignoring_status(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            await self._kube.request("DELETE", self._path(manifest), only_this)

    async def log(self, name: str) -> str | None:
        selector = f"{ENDPOINT_LABEL}={name}"
        pods, _ = await self._kube.list(Collection(PODS, self._namespace, selector))
        if not pods:
            return None
        pod = max(pods, key=lambda each: each["metadata"]["creationTimestamp"])
        query = {"container": pod["spec"]["containers"][0]["name"], "tailLines": str(LOG_LINES)}
        path = f"{PODS.path(self._namespace, pod['metadata']['name'])}/log"
        # The container may have yet to start, or the pod may have just gone.
        with ignoring_status(HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
            return await self._kube.text(path, query | {"limitBytes": str(LOG_BYTES)})
        return None

    async def follow(self, sink: Sink) -> NoReturn:
        labelled = Collection(ENDPOINTS, self._namespace, ROUTER_LABEL)
        await list_and_watch(self._kube, labelled, sink, asyncio.Event())

    def _path(self, manifest: Manifest) -> str:
        return ENDPOINTS.path(self._namespace, manifest["metadata"]["name"])
