"""The gateway's cache of endpoints and their pods, fed by Kubernetes watches or by local mode."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint, Metadata
from wakeful_api.resource.names import KIND, EndpointKey
from wakeful_api.resource.replica import ReplicaPod
from wakeful_api.resource.spec import EndpointSpec
from wakeful_api.resource.status import EndpointStatus

logger = logging.getLogger(__name__)

Listener = Callable[[EndpointKey], None]


class _Index(dict[str, set[EndpointKey]]):
    """Endpoints of all namespaces, by a name in lower case."""

    def add(self, key: EndpointKey, names: list[str]) -> None:
        for name in names:
            self.setdefault(name.lower(), set()).add(key)

    def remove(self, key: EndpointKey, names: list[str]) -> None:
        for name in set(map(str.lower, names)):
            self[name].remove(key)
            if not self[name]:
                del self[name]


class EndpointCache:
    """Call it from the gateway's own event loop. Pods may arrive before their endpoint."""

    def __init__(self) -> None:
        self.endpoints: dict[EndpointKey, InferenceEndpoint] = {}
        self.by_name = _Index()
        self.by_alias = _Index()
        self._pods: dict[EndpointKey, dict[str, ReplicaPod]] = {}
        self._endpoint_by_pod_uid: dict[str, EndpointKey] = {}
        self._listeners: list[Listener] = []

    def pods(self, key: EndpointKey) -> Collection[ReplicaPod]:
        return self._pods.get(key, {}).values()

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Calls the listener for each endpoint now, and whenever it or one of its pods changes."""
        self._listeners.append(listener)
        try:
            for key in self.endpoints:
                listener(key)
            yield
        finally:
            self._listeners.remove(listener)

    def put(self, manifest: Manifest) -> None:
        if manifest["kind"] != KIND:
            self._put_pod(manifest)
        elif manifest["metadata"].get("deletionTimestamp"):
            self._drop_endpoint(manifest)
        else:
            self._put_endpoint(manifest)

    def drop(self, manifest: Manifest) -> None:
        if manifest["kind"] == KIND:
            self._drop_endpoint(manifest)
        else:
            self._drop_pod(manifest["metadata"]["uid"])

    def _put_endpoint(self, manifest: Manifest) -> None:
        key = EndpointKey.of_endpoint(manifest)
        try:
            metadata = Metadata.model_validate(manifest["metadata"])
        except ValidationError as error:
            logger.warning("Ignoring %s: %s", key, _first_error(error))
            return
        known = self.endpoints.get(key)
        try:
            spec = EndpointSpec.model_validate(manifest.get("spec"))
        except ValidationError as error:
            # The operator says why in the status, which callers still need to hear.
            logger.warning("Not using the new spec of %s: %s", key, _first_error(error))
            is_same = known is not None and known.metadata.uid == metadata.uid
            spec = known.spec if known and is_same else EndpointSpec(model=key.name)
        status = EndpointStatus.read(manifest.get("status") or {})
        self.endpoints[key] = InferenceEndpoint(metadata=metadata, spec=spec, status=status)
        self.by_name.add(key, [key.name])
        self.by_alias.remove(key, known.spec.aliases if known else [])
        self.by_alias.add(key, spec.aliases)
        self._notify(key)

    def _drop_endpoint(self, manifest: Manifest) -> None:
        key = EndpointKey.of_endpoint(manifest)
        known = self.endpoints.get(key)
        # After a gap in a watch, an endpoint's deletion can be reported after its re-creation.
        if known is None or manifest["metadata"].get("uid") not in (None, known.metadata.uid):
            return
        del self.endpoints[key]
        self.by_name.remove(key, [key.name])
        self.by_alias.remove(key, known.spec.aliases)
        self._notify(key)

    def _put_pod(self, manifest: Manifest) -> None:
        pod, key = ReplicaPod.from_manifest(manifest), EndpointKey.of_child(manifest)
        if self._endpoint_by_pod_uid.get(pod.uid) != key:
            self._drop_pod(pod.uid)
        if key is not None:
            self._endpoint_by_pod_uid[pod.uid] = key
            self._pods.setdefault(key, {})[pod.uid] = pod
            self._notify(key)

    def _drop_pod(self, uid: str) -> None:
        if key := self._endpoint_by_pod_uid.pop(uid, None):
            del self._pods[key][uid]
            if not self._pods[key]:
                del self._pods[key]
            self._notify(key)

    def _notify(self, key: EndpointKey) -> None:
        for listener in self._listeners:
            listener(key)


def _first_error(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
