"""Stores the endpoints of Databricks' management API in local mode's state folder.

Only a serving endpoint's router is saved. The endpoints of its served entities are derived from
that, and are created again at each start.
"""

import asyncio
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Literal, NoReturn

from pydantic import BaseModel, ValidationError

from wakeful_api.kube import KubeError, Sink
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import KIND, EndpointKey
from wakeful_cli.local.cluster import LocalCluster
from wakeful_cli.local.state import StateDir, replace_file
from wakeful_gateway.databricks.management import ManagementApi
from wakeful_gateway.databricks.record import ServingRecord, router_name
from wakeful_gateway.databricks.settings import EVERY_SCOPE, ManagementSettings
from wakeful_gateway.databricks.writer import LOG_BYTES, LOG_LINES, ROUTER_LABEL
from wakeful_operator.settings import Installation

_FILE = "serving-endpoint.json"


class _RecordFile(BaseModel):
    version: Literal[1]
    record: ServingRecord


def management_settings(namespace: str, installation: Installation) -> ManagementSettings:
    """Unless the environment lists the secret scopes, each folder in --secrets-dir is one."""
    closed = [installation.mlflow.secret_name, installation.s3.secret_name]
    return ManagementSettings.read(
        namespace=namespace, secret_scopes=[EVERY_SCOPE], closed_scopes=closed
    )


class LocalWriter:
    """An `EndpointWriter`. No write awaits anything, so each is atomic on the event loop."""

    def __init__(
        self, cluster: LocalCluster, state: StateDir, settings: ManagementSettings
    ) -> None:
        self.management = ManagementApi(self, settings)
        self._cluster = cluster
        self._state = state
        self._namespace = settings.namespace

    def restore(self, warn: Callable[[str], None]) -> None:
        """Call this after applying the manifests, which win if both use a name."""
        for path in sorted((self._state.root / self._namespace).glob(f"*/{_FILE}")):
            try:
                record = _RecordFile.model_validate_json(path.read_bytes()).record
            except (OSError, ValidationError):
                warn(f"{path} is damaged, or from a newer release. Its endpoint is not served.")
                continue
            name = router_name(record.name)
            if self._get(name):
                warn(f"A manifest has the name {name}, so the endpoint in {path} is not served.")
            else:
                bare = {"metadata": {"name": name, "namespace": self._namespace}}
                self._add(record.apply_to(bare))

    async def read(self, name: str) -> Manifest | None:
        return self._get(name)

    async def find(self, router: str | None) -> list[Manifest]:
        return [
            each
            for each in self._cluster.find(KIND)
            if each["metadata"]["namespace"] == self._namespace
            and router in (None, each["metadata"].get("labels", {}).get(ROUTER_LABEL))
        ]

    async def create(self, manifest: Manifest) -> Manifest:
        if self._get(manifest["metadata"]["name"]):
            raise KubeError(HTTPStatus.CONFLICT, "the name is in use")
        self._persist(manifest)
        return self._add(manifest)

    async def replace(self, manifest: Manifest) -> Manifest:
        known = self._cluster.latest(manifest)
        version = manifest["metadata"]["resourceVersion"]
        if known is None or known["metadata"]["resourceVersion"] != version:
            raise KubeError(HTTPStatus.CONFLICT, "it has changed")
        self._persist(manifest)
        return self._cluster.save(manifest)

    async def delete(self, manifest: Manifest) -> None:
        if not self._cluster.latest(manifest):
            return
        with _forbidden_if_unwritable():
            self._path(manifest).unlink(missing_ok=True)
        gone = [manifest, *await self.find(manifest["metadata"]["name"])]
        self._cluster.delete(manifest)
        for each in gone:  # An entity's name is never reused, so its logs would stay for ever.
            shutil.rmtree(self._path(each).parent, ignore_errors=True)

    async def log(self, name: str) -> str | None:
        folder = self._state.logs_of(EndpointKey(self._namespace, name))
        try:
            path = max(folder.glob("*.log"), key=lambda each: each.stat().st_mtime)
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - LOG_BYTES, 0))
                return b"".join(file.readlines()[-LOG_LINES:]).decode(errors="replace")
        except (OSError, ValueError):
            return None

    async def follow(self, sink: Sink) -> NoReturn:
        self._cluster.watch(sink, KIND)
        for manifest in await self.find(None):
            sink.put(manifest)
        while True:
            await asyncio.Event().wait()

    def _get(self, name: str) -> Manifest | None:
        return self._cluster.get(KIND, self._namespace, name)

    def _add(self, manifest: Manifest) -> Manifest:
        status = self._state.status(EndpointKey.of_endpoint(manifest))
        return self._cluster.save(manifest | {"status": status})

    def _persist(self, manifest: Manifest) -> None:
        if record := ServingRecord.from_router(manifest):
            text = _RecordFile(version=1, record=record).model_dump_json(exclude_defaults=True)
            with _forbidden_if_unwritable():
                replace_file(self._path(manifest), text)

    def _path(self, manifest: Manifest) -> Path:
        return self._state.root.joinpath(*EndpointKey.of_endpoint(manifest), _FILE)


@contextmanager
def _forbidden_if_unwritable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot write to --state-dir: {error.strerror}"
        raise KubeError(HTTPStatus.FORBIDDEN, message) from None
