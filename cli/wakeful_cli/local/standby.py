"""Assigns standby pools in local mode: those in the manifests, or else a default pool."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.mistakes import Mistake
from wakeful_api.resource.names import PoolKey
from wakeful_api.resource.standby import StandbyPool
from wakeful_cli.local.adaptation import ignored_pod_settings
from wakeful_cli.manifests.loader import Entry
from wakeful_operator.resources.pod import build_pod_template
from wakeful_operator.resources.shape import PodShape
from wakeful_operator.resources.standby import placeholder_endpoint
from wakeful_operator.settings import Installation

_DEFAULT_POOL = "local"
# Resource requests have no effect here, so the default pool offers more than any endpoint asks.
_UNLIMITED = {"requests": {"cpu": "4096", "memory": "1024Ti"}}
_UNDECLARED = Mistake(
    ("spec", "standbyPool"), "no manifest has this pool, so local mode's own takes its place"
)


@dataclass
class PoolAssigner:
    declared: dict[PoolKey, Entry[StandbyPool]]
    size: int
    """The size of the default pool. With 0 the declared pools stay empty too."""
    installation: Installation
    _default_pools: dict[PoolKey, StandbyPool] = field(default_factory=dict)

    def assign(self, manifest: Manifest) -> Manifest:
        """Returns the endpoint with `standbyPool` set to a pool that exists here, or unset."""
        endpoint = InferenceEndpoint.model_validate(manifest)
        namespace, spec = endpoint.metadata.namespace, dict(manifest["spec"])
        if self.size and PoolKey(namespace, spec.get("standbyPool", "")) in self.declared:
            return manifest
        spec.pop("standbyPool", None)
        metadata = {"namespace": namespace, "name": _DEFAULT_POOL}
        pool_spec = {"size": self.size, "resources": _UNLIMITED}
        pool = StandbyPool.model_validate({"metadata": metadata, "spec": pool_spec})
        if self.size and self._can_serve(pool, endpoint):
            self._default_pools[pool.key], spec["standbyPool"] = pool, _DEFAULT_POOL
        return manifest | {"spec": spec}

    def pools(self) -> dict[PoolKey, Manifest]:
        """Call this after `assign`: only a namespace that uses a default pool gets one."""
        declared = {key: entry.resource for key, entry in self.declared.items() if self.size}
        pools = self._default_pools | declared
        manifests = {key: pool.to_manifest() for key, pool in pools.items()}
        for manifest in manifests.values():
            del manifest["status"]
        return manifests

    def warnings(
        self, endpoints: Iterable[Entry[InferenceEndpoint]]
    ) -> Iterator[tuple[object, str]]:
        """Yields each warning, after a key that identifies it."""
        for endpoint in endpoints:
            owner, name = endpoint.resource.key, endpoint.resource.spec.standby_pool
            if name and self.size and PoolKey(owner.namespace, name) not in self.declared:
                yield (owner, _UNDECLARED), endpoint.document.locate(_UNDECLARED)
        for key, entry in self.declared.items():
            spec = entry.resource.spec
            mistakes = list(ignored_pod_settings(spec.pod, spec.resources))
            if not self.size:
                mistakes = [Mistake(("spec", "size"), "has no effect with --standby 0")]
            yield from (((key, each), entry.document.locate(each)) for each in mistakes)

    def _can_serve(self, pool: StandbyPool, endpoint: InferenceEndpoint) -> bool:
        # A limit on the CPU sets the number of threads, which a standby has chosen already.
        if not endpoint.spec.has_replicas or "cpu" in endpoint.spec.resources.limits:
            return False
        gpu_resource = self.installation.gpu.resource_name
        wanted, offered = (
            PodShape.of(build_pod_template(each, self.installation), gpu_resource)
            for each in (endpoint, placeholder_endpoint(pool))
        )
        return wanted.mismatch(offered) is None
