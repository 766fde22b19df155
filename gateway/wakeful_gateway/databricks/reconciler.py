"""Moves the traffic to a pending config once it is ready, and keeps the members as recorded.

Every gateway reconciles. No leader is needed: a router is replaced only at the version last read.
A conflict is ignored, since the watch then reports the write that won, which is reconciled in turn.
"""

import asyncio
import logging
import time
from http import HTTPStatus
from typing import NoReturn

from wakeful_api.contract.errors import RequestError
from wakeful_api.kube import KubeError
from wakeful_api.resource.base import Manifest
from wakeful_gateway.databricks.record import member_manifest
from wakeful_gateway.databricks.serving_endpoint import DeploymentState, ServingEndpoint
from wakeful_gateway.databricks.settings import ManagementSettings
from wakeful_gateway.databricks.writer import ROUTER_LABEL, EndpointWriter, ignoring_status

logger = logging.getLogger(__name__)

RETRY_S = 5.0
CREATE_GRACE_S = 2.0
"""The request that wrote a config creates its members first, as a quota counts every attempt."""


def now_ms() -> int:
    return time.time_ns() // 10**6


class ServingReconciler:
    def __init__(self, writer: EndpointWriter, settings: ManagementSettings) -> None:
        self._writer = writer
        self._settings = settings
        self._manifests: dict[str, dict[str, Manifest]] = {}
        self._router_by_uid: dict[str, str] = {}
        self._dirty: set[str] = set()
        self._has_work = asyncio.Event()

    def endpoint(self, router: str) -> ServingEndpoint | None:
        """Reads from the watch's cache, which may be a moment behind."""
        return ServingEndpoint.from_manifests(router, self._manifests.get(router, {}).values())

    def put(self, manifest: Manifest) -> None:
        self.drop(manifest)
        metadata = manifest["metadata"]
        if router := metadata.get("labels", {}).get(ROUTER_LABEL):
            self._router_by_uid[metadata["uid"]] = router
            self._manifests.setdefault(router, {})[metadata["uid"]] = manifest
            self._enqueue(router)

    def drop(self, manifest: Manifest) -> None:
        uid = manifest["metadata"]["uid"]
        if router := self._router_by_uid.pop(uid, None):
            del self._manifests[router][uid]
            if not self._manifests[router]:
                del self._manifests[router]
            self._enqueue(router)

    async def run(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            while self._dirty:
                router = self._dirty.pop()
                try:
                    if endpoint := self.endpoint(router):
                        await self._reconcile(endpoint)
                except Exception as error:
                    is_expected = isinstance(error, KubeError | RequestError)
                    logger.warning("Cannot sync %s: %s", router, error, exc_info=not is_expected)
                    self._enqueue_after(router, RETRY_S)

    async def create_members(self, endpoint: ServingEndpoint) -> None:
        for served in endpoint.missing_members():
            with ignoring_status(HTTPStatus.CONFLICT):
                await self._writer.create(member_manifest(endpoint.router, served, self._settings))

    async def _reconcile(self, endpoint: ServingEndpoint) -> None:
        for member in endpoint.surplus_members():
            await self._writer.delete(member)
        record = endpoint.record
        states = {state.deployment for state in endpoint.pending_states(now_ms())}
        if states == {DeploymentState.READY}:
            promoted = record.model_copy(update={"config": record.pending, "pending": None})
            with ignoring_status(HTTPStatus.CONFLICT):
                await self._writer.replace(promoted.apply_to(endpoint.router))
        elif endpoint.missing_members():
            if record.pending and 0 <= now_ms() - record.updated_ms < CREATE_GRACE_S * 1000:
                self._enqueue_after(endpoint.router["metadata"]["name"], CREATE_GRACE_S)
            else:
                await self.create_members(endpoint)

    def _enqueue_after(self, router: str, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self._enqueue, router)

    def _enqueue(self, router: str) -> None:
        self._dirty.add(router)
        self._has_work.set()
