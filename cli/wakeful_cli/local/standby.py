"""Local mode's standbys: the pools in the manifests, and one of its own for all other endpoints."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.mistakes import Mistake
from wakeful_api.resource.names import PoolKey
from wakeful_api.resource.standby import StandbyPool
from wakeful_cli.local.adaptation import idle_pod_settings
from wakeful_cli.manifests.loader import Entry, PoolEntry
from wakeful_operator.resources.pod import build_pod_template
from wakeful_operator.resources.shape import PodShape
from wakeful_operator.resources.standby import placeholder_endpoint
from wakeful_operator.settings import Installation

OWN_POOL = "local"
# Requests have no effect here, and so are to keep no endpoint from a standby.
_ANY_AMOUNT = {"requests": {"cpu": "4096", "memory": "1024Ti"}}
_UNDECLARED = Mistake(
    ("spec", "standbyPool"), "no manifest has this pool, so local mode's own takes its place"
)


@dataclass
class PoolAssigner:
    declared: dict[PoolKey, PoolEntry]
    size: int
    """Of local mode's own pool. With 0 the declared ones stay empty too."""
    installation: Installation
    _own: dict[PoolKey, StandbyPool] = field(default_factory=dict)

    def place(self, manifest: Manifest) -> Manifest:
        """The endpoint with the pool that it has here, if any."""
        endpoint = InferenceEndpoint.model_validate(manifest)
        namespace, spec = endpoint.metadata.namespace, dict(manifest["spec"])
        if self.size and PoolKey(namespace, spec.get("standbyPool", "")) in self.declared:
            return manifest
        spec.pop("standbyPool", None)
        pool = StandbyPool.model_validate(
            {
                "metadata": {"namespace": namespace, "name": OWN_POOL},
                "spec": {"size": self.size, "resources": _ANY_AMOUNT},
            }
        )
        if self.size and self._can_serve(pool, endpoint):
            self._own[pool.key], spec["standbyPool"] = pool, OWN_POOL
        return manifest | {"spec": spec}

    def pools(self) -> dict[PoolKey, Manifest]:
        """Call it once the endpoints are placed: a namespace with no use for a pool gets none."""
        pools = self._own | {key: entry.pool for key, entry in self.declared.items() if self.size}
        manifests = {key: pool.to_manifest() for key, pool in pools.items()}
        for manifest in manifests.values():
            del manifest["status"]
        return manifests

    def caveats(self, endpoints: Iterable[Entry]) -> Iterator[tuple[object, str]]:
        """Each with its subject."""
        for user in endpoints:
            owner, name = user.endpoint.key, user.endpoint.spec.standby_pool
            if name and self.size and PoolKey(owner.namespace, name) not in self.declared:
                yield (owner, _UNDECLARED), user.document.locate(_UNDECLARED)
        for key, entry in self.declared.items():
            spec = entry.pool.spec
            mistakes = list(idle_pod_settings(spec.pod, spec.resources))
            if not self.size:
                mistakes = [Mistake(("spec", "size"), "has no effect with --standby 0")]
            yield from (((key, each), entry.document.locate(each)) for each in mistakes)

    def _can_serve(self, pool: StandbyPool, endpoint: InferenceEndpoint) -> bool:
        # A limit on the CPU sets the number of threads, which a standby has chosen already.
        if not endpoint.spec.has_replicas or "cpu" in endpoint.spec.resources.limits:
            return False
        wanted, offered = (
            PodShape.of(
                build_pod_template(each, self.installation), self.installation.gpu.resource_name
            )
            for each in (endpoint, placeholder_endpoint(pool))
        )
        return wanted.mismatch(offered) is None
