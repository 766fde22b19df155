"""Applies changes through the Kubernetes API. Local mode has its own `Cluster`, of processes."""

import logging
import time
from http import HTTPStatus
from typing import Protocol

from wakeful_api.kube import ENDPOINTS, PODS, POOLS, Kind, Kube, KubeError
from wakeful_api.resource.base import Manifest
from wakeful_operator.kube.changes import (
    FIELD_MANAGER,
    Apply,
    Change,
    Create,
    Delete,
    Overwrite,
    Patch,
)
from wakeful_operator.kube.events import KubeEvent
from wakeful_operator.kube.fields import format_timestamp

logger = logging.getLogger(__name__)

DEPLOYMENTS = Kind("apps/v1", "Deployment", "deployments")
CONFIG_MAPS = Kind("v1", "ConfigMap", "configmaps")
CHILD_KINDS = (DEPLOYMENTS, CONFIG_MAPS, PODS)
_EVENTS = Kind("v1", "Event", "events")
_KINDS = {kind.name: kind for kind in (ENDPOINTS, POOLS, *CHILD_KINDS)}


class WriteRejected(Exception):
    """The API server refuses an object as it is, so there is no point in an early retry."""


class WriteConflict(Exception):
    """A guarded change was not made, because the object had changed first."""


class Cluster(Protocol):
    async def apply(self, change: Change) -> Manifest | None:
        """Returns the changed object, or None if it is gone. May raise either error above."""

    async def write_status(self, resource: Manifest, status: Manifest) -> Manifest | None:
        """Replaces the status of an endpoint or a pool, and returns it as `apply` does."""

    async def record_event(self, resource: Manifest, event: KubeEvent) -> None: ...

    async def last_warning(self, pod: Manifest) -> str | None:
        """The message of the pod's latest Event, if that is a warning."""


class KubernetesCluster:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube

    async def apply(self, change: Change) -> Manifest | None:
        match change:
            case Create(manifest):
                return await self._write_object("POST", manifest, "json")
            case Apply(manifest):
                return await self._write_object("PATCH", manifest, "apply-patch+yaml", force="true")
            case Overwrite(manifest):
                return await self._write_object("PUT", manifest, "json")
            case Patch(manifest, fields, is_guarded):
                if is_guarded:
                    metadata = fields.get("metadata", {}) | _preconditions(manifest, is_guarded)
                    fields = {**fields, "metadata": metadata}
                return await self._write_existing(
                    "PATCH", _path(manifest), fields, "merge-patch+json"
                )
            case Delete(manifest, grace_s, is_guarded):
                options: Manifest = {"preconditions": _preconditions(manifest, is_guarded)}
                if grace_s is not None:
                    options["gracePeriodSeconds"] = grace_s
                response = await self._write_existing("DELETE", _path(manifest), options, "json")
                # A draining pod still holds its GPUs, so it must stay in the cache until it is
                # gone.
                is_draining = response and response.get("metadata", {}).get(
                    "deletionGracePeriodSeconds"
                )
                return response if is_draining else None

    async def write_status(self, resource: Manifest, status: Manifest) -> Manifest | None:
        operations = [
            {"op": "test", "path": "/metadata/uid", "value": resource["metadata"]["uid"]},
            {"op": "add", "path": "/status", "value": status},
        ]
        path = f"{_path(resource)}/status"
        return await self._write_existing("PATCH", path, operations, "json-patch+json")

    async def record_event(self, resource: Manifest, event: KubeEvent) -> None:
        metadata, now = resource["metadata"], format_timestamp(time.time())
        body = {
            "metadata": {"generateName": f"{metadata['name'][:50].rstrip('-')}-"},
            "involvedObject": {
                "apiVersion": ENDPOINTS.api_version,
                "kind": resource["kind"],
                **{name: metadata[name] for name in ("namespace", "name", "uid")},
            },
            "type": "Warning" if event.is_warning else "Normal",
            "reason": str(event.reason),
            "message": event.message,
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._kube.request("POST", _EVENTS.path(metadata["namespace"]), body)
        except KubeError as error:  # The status has the same news, so this is no reason to retry.
            logger.warning("Could not record an Event: %s", error)

    async def last_warning(self, pod: Manifest) -> str | None:
        selector = f"involvedObject.uid={pod['metadata']['uid']}"
        path = _EVENTS.path(pod["metadata"]["namespace"])
        try:
            response = await self._kube.request("GET", path, query={"fieldSelector": selector})
        except KubeError as error:
            logger.warning("Could not read a pod's Events: %s", error)
            return None
        events = [each for each in response["items"] if each.get("reason") != "FailedScheduling"]
        # A later Event of any type, such as the start of a pull, shows that the error is over.
        last: Manifest = max(events, key=lambda each: each.get("lastTimestamp") or "", default={})
        return last.get("message") if last.get("type") == "Warning" else None

    async def _write_object(
        self, method: str, manifest: Manifest, media_type: str, **query: str
    ) -> Manifest:
        try:
            return await self._kube.request(
                method,
                _path(manifest),
                manifest,
                query={"fieldManager": FIELD_MANAGER, **query},
                content_type=f"application/{media_type}",
            )
        except KubeError as error:
            # Server-side apply answers 500 to a field that the schema does not have.
            if error.status in (400, 403, 422) or "typed patch object" in str(error):
                raise WriteRejected(str(error)) from error
            raise

    async def _write_existing(
        self, method: str, path: str, body: object, media_type: str
    ) -> Manifest | None:
        query = {} if method == "DELETE" else {"fieldManager": FIELD_MANAGER}
        try:
            return await self._kube.request(
                method, path, body, query=query, content_type=f"application/{media_type}"
            )
        except KubeError as error:
            if error.status == 404:
                return None
            if error.status == HTTPStatus.CONFLICT:
                raise WriteConflict(str(error)) from error
            raise


def _preconditions(manifest: Manifest, is_guarded: bool) -> Manifest:
    names = ("uid", "resourceVersion") if is_guarded else ("uid",)
    return {name: manifest["metadata"][name] for name in names}


def _path(manifest: Manifest) -> str:
    metadata = manifest["metadata"]
    return _KINDS[manifest["kind"]].path(metadata["namespace"], metadata.get("name"))
