"""Moves the traffic to a pending config once it is ready, and keeps the members as recorded.

Every gateway runs one. They need no leader: a front is replaced only at the version that was read.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import NoReturn

from wakeful_api.contract.errors import RequestError
from wakeful_api.kube import KubeError
from wakeful_api.resource.base import Manifest
from wakeful_gateway.databricks.record import member_manifest
from wakeful_gateway.databricks.serving_endpoint import Deployment, Family
from wakeful_gateway.databricks.settings import ManagementSettings
from wakeful_gateway.databricks.writer import ROUTER_LABEL, EndpointWriter

logger = logging.getLogger(__name__)

RETRY_S = 5.0
HEAD_START_S = 2.0
"""For the call that wrote a config to create its members. A quota charges for every attempt."""


def now_ms() -> int:
    return time.time_ns() // 10**6


class Steward:
    def __init__(self, writer: EndpointWriter, settings: ManagementSettings) -> None:
        self._writer = writer
        self._settings = settings
        self._labelled: dict[str, dict[str, Manifest]] = {}
        self._fronts: dict[str, str] = {}
        self._dirty: set[str] = set()
        self._has_work = asyncio.Event()

    def family(self, front: str) -> Family | None:
        """As last reported, which may be a moment ago."""
        return Family.among(front, self._labelled.get(front, {}).values())

    def put(self, manifest: Manifest) -> None:
        self.drop(manifest)
        metadata = manifest["metadata"]
        if front := metadata.get("labels", {}).get(ROUTER_LABEL):
            self._fronts[metadata["uid"]] = front
            self._labelled.setdefault(front, {})[metadata["uid"]] = manifest
            self._mark(front)

    def drop(self, manifest: Manifest) -> None:
        uid = manifest["metadata"]["uid"]
        if front := self._fronts.pop(uid, None):
            del self._labelled[front][uid]
            if not self._labelled[front]:
                del self._labelled[front]
            self._mark(front)

    async def run(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            while self._dirty:
                front = self._dirty.pop()
                try:
                    if family := self.family(front):
                        await self._settle(family)
                except Exception as error:
                    is_foreseen = isinstance(error, KubeError | RequestError)
                    logger.warning("Cannot settle %s: %s", front, error, exc_info=not is_foreseen)
                    self._mark_later(front, RETRY_S)

    async def add_members(self, family: Family) -> None:
        for served in family.missing():
            with _unless_overtaken():
                await self._writer.create(member_manifest(family.front, served, self._settings))

    async def _settle(self, family: Family) -> None:
        for member in family.surplus():
            await self._writer.delete(member)
        record = family.record
        if {state.deployment for state in family.pending_states(now_ms())} == {Deployment.READY}:
            promoted = record.model_copy(update={"config": record.pending, "pending": None})
            with _unless_overtaken():
                await self._writer.replace(promoted.apply_to(family.front))
        elif family.missing():
            if record.pending and 0 <= now_ms() - record.updated_ms < HEAD_START_S * 1000:
                self._mark_later(family.front["metadata"]["name"], HEAD_START_S)
            else:
                await self.add_members(family)

    def _mark_later(self, front: str, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self._mark, front)

    def _mark(self, front: str) -> None:
        self._dirty.add(front)
        self._has_work.set()


@contextmanager
def _unless_overtaken() -> Iterator[None]:
    """The write that came first is reported in its turn, and is then looked at."""
    try:
        yield
    except KubeError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
