"""The changes that one caller makes. Each reads the cluster afresh, never a gateway's memory."""

import asyncio
import random
import secrets
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from http import HTTPStatus

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.dialects.body import invalid_field
from wakeful_api.kube import KubeError
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.auth.keyfile import Key
from wakeful_gateway.databricks.bodies import MAX_TAGS, Config, Creation, Retagging
from wakeful_gateway.databricks.names import is_kubernetes_name, router_name
from wakeful_gateway.databricks.reconciler import Steward, now_ms
from wakeful_gateway.databricks.record import ServingRecord, plan_rollout
from wakeful_gateway.databricks.serving_endpoint import Family, Update
from wakeful_gateway.databricks.settings import ManagementSettings
from wakeful_gateway.databricks.writer import ROUTER_LABEL, EndpointWriter

_ATTEMPTS = 10


class Conflict(Exception):
    """Has a status and an `error_code` of its own, which no error of a model's needs."""

    def __init__(self, status: HTTPStatus, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


@dataclass(frozen=True)
class Desk:
    writer: EndpointWriter
    steward: Steward
    settings: ManagementSettings
    key: Key | None

    async def everything(self) -> list[Family | Manifest]:
        """A bare manifest is an endpoint that this API did not create."""
        groups: dict[str, list[Manifest]] = defaultdict(list)
        for manifest in await self.writer.find(None):
            metadata = manifest["metadata"]
            groups[metadata.get("labels", {}).get(ROUTER_LABEL, metadata["name"])].append(manifest)
        found: list[Family | Manifest] = []
        for name, group in sorted(groups.items()):
            heads = [each for each in group if _is_live(each) and each["metadata"]["name"] == name]
            if heads and self._may_see(name):
                found.append(Family.among(name, group) or heads[0])
        return found

    async def look_up(self, name: str) -> Family | Manifest:
        front = router_name(name)
        if self._may_see(front) and (family := Family.among(front, await self.writer.find(front))):
            return family
        if is_kubernetes_name(name) and self._may_see(name):
            manifest = await self.writer.read(name)
            if manifest and _is_live(manifest):
                return manifest
        raise RequestError(ErrorCode.NOT_FOUND, f"There is no endpoint {name[:130]!r}.")

    async def own(self, name: str) -> Family:
        found = await self.look_up(name)
        if not isinstance(found, Family):
            message = f"{name} was not created through this API. Manage it where its manifest is."
            raise RequestError(ErrorCode.FORBIDDEN, message)
        return found

    async def create(self, body: Creation) -> Family:
        name, now = router_name(body.name), now_ms()
        if not self._may_see(name):
            message = f"This key's endpoints do not cover {self.settings.namespace}/{name}."
            raise RequestError(ErrorCode.FORBIDDEN, message)
        record = ServingRecord(
            format=1,
            name=body.name,
            id=secrets.token_hex(16),
            creator=self.key.name if self.key else "anonymous",
            created_ms=now,
            updated_ms=now,
            description=body.description,
            tags={tag.key: tag.value for tag in body.tags},
            pending=plan_rollout(body.config, name, None, self.settings, now),
        )
        blank = {"metadata": {"name": name, "namespace": self.settings.namespace}}
        try:
            family = Family(await self.writer.create(record.apply_to(blank)), record, {})
        except KubeError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            message = f"An endpoint named {body.name} exists already."
            raise Conflict(HTTPStatus.BAD_REQUEST, "RESOURCE_ALREADY_EXISTS", message) from None
        try:
            await self.steward.add_members(family)
        except KubeError:
            await self.writer.delete(family.front)
            raise
        return family

    async def configure(self, name: str, config: Config) -> Family:
        def begin(family: Family) -> ServingRecord:
            now, record = now_ms(), family.record
            is_stuck = any(state.is_stuck for state in family.pending_states(now))
            if record.pending and family.update(now) is Update.IN_PROGRESS and not is_stuck:
                message = f"{name} is being updated. Wait until its config_update says so no more."
                raise Conflict(HTTPStatus.CONFLICT, "RESOURCE_CONFLICT", message)
            pending = plan_rollout(config, router_name(name), record, self.settings, now)
            return record.model_copy(update={"pending": pending, "updated_ms": now})

        def undo(family: Family) -> ServingRecord:
            is_ours = family.record.pending == begun.record.pending
            was = {"pending": before.pending, "updated_ms": before.updated_ms}
            return family.record.model_copy(update=was if is_ours else {})

        before, begun = await self._rewrite(name, begin)
        try:
            await self.steward.add_members(begun)
        except KubeError:
            await self._rewrite(name, undo)
            raise
        return begun

    async def retag(self, name: str, body: Retagging) -> ServingRecord:
        def change(family: Family) -> ServingRecord:
            tags = {k: v for k, v in family.record.tags.items() if k not in body.delete_tags}
            tags |= {tag.key: tag.value for tag in body.add_tags}
            if len(tags) > MAX_TAGS:
                raise invalid_field(f"an endpoint has at most {MAX_TAGS} tags.", "add_tags")
            return family.record.model_copy(update={"tags": tags})

        return (await self._rewrite(name, change))[1].record

    async def delete(self, name: str) -> None:
        await self.writer.delete((await self.own(name)).front)

    async def _rewrite(
        self, name: str, change: Callable[[Family], ServingRecord]
    ) -> tuple[ServingRecord, Family]:
        """The record as it was, and the family as it is. A new status is enough to lose a race."""
        for attempt in range(_ATTEMPTS):
            family = await self.own(name)
            record = change(family)
            try:
                front = await self.writer.replace(record.apply_to(family.front))
                return family.record, replace(family, front=front, record=record)
            except KubeError as error:
                if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    raise
            await asyncio.sleep(random.uniform(0, 0.02 * attempt))
        message = f"{name} keeps being changed by others. Send the request again."
        raise Conflict(HTTPStatus.CONFLICT, "RESOURCE_CONFLICT", message)

    def _may_see(self, name: str) -> bool:
        return self.key is None or self.key.covers(EndpointKey(self.settings.namespace, name))


def _is_live(manifest: Manifest) -> bool:
    return "deletionTimestamp" not in manifest["metadata"]
