"""Lists the endpoints whose prefix caches may stay, so that all others are removed.

The list is a ConfigMap, which the chart's DaemonSet mounts on every node. So a node forgets an
endpoint's prompts even if it never runs a replica again, and no finalizer has to wait for it. A
cache on a claim has no such pod, and gets a Job when it needs one.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from wakeful_api.contract.prefix_caches import OWNERS_KEY, PrefixCacheOwners
from wakeful_api.kube import Kind, Kube, KubeError
from wakeful_api.resource.base import parse_duration
from wakeful_api.resource.names import KIND
from wakeful_api.resource.prefix_cache import PrefixCache
from wakeful_operator.controller.cache import ObjectCache
from wakeful_operator.kube.cluster import CONFIG_MAPS
from wakeful_operator.resources.sweep_job import build_sweep_job
from wakeful_operator.settings import Installation

logger = logging.getLogger(__name__)

_JOBS = Kind("batch/v1", "Job", "jobs")
_INTERVAL_S = 5.0
_CLAIM_SWEEP_INTERVAL_S = 3600.0

Ttls = dict[str, dict[str, float]]


def persisting_endpoints(cache: ObjectCache) -> Ttls:
    """It reads only this field, so that a mistake elsewhere in a spec removes nothing."""
    ttls: Ttls = {}
    for key in cache.owners():
        endpoint = cache.current(key, KIND)
        if endpoint and (settings := endpoint["spec"].get("prefixCache") or {}).get("persist"):
            ttl_s = parse_duration(settings.get("ttl", 0)) or PrefixCache().ttl
            ttls.setdefault(key.namespace, {})[endpoint["metadata"]["uid"]] = ttl_s
    return ttls


class PrefixCacheLister:
    def __init__(
        self,
        kube: Kube,
        cache: ObjectCache,
        installation: Installation,
        *,
        config_map: tuple[str, str],
        namespaces: list[str],
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`config_map` is its namespace and name. `namespaces` are those that are watched."""
        self._kube, self._cache, self._installation = kube, cache, installation
        self._path, self._namespaces, self._clock = CONFIG_MAPS.path(*config_map), namespaces, clock
        self._listed: Ttls | None = None
        self._swept_at: dict[str, float] = {}

    async def run(self) -> None:
        """Call it once the cache is filled, since what it lacks is taken to be deleted."""
        while True:
            try:
                await self.sync()
            except KubeError as error:
                logger.warning("Removing old prefix caches will be retried: %s", error)
            await asyncio.sleep(_INTERVAL_S)

    async def sync(self) -> None:
        before = await self._read() if self._listed is None else self._listed
        now, ttls = self._clock(), persisting_endpoints(self._cache)
        owners = PrefixCacheOwners(listed_at=now, namespaces=self._namespaces, ttl_s=ttls)
        if self._installation.model_cache.type == "claim":
            # The list is written last, so that a restart before this is done finds the change.
            await self._sweep_claims(before, owners)
        if ttls != self._listed:
            patch = {"data": {OWNERS_KEY: owners.model_dump_json()}}
            media = "application/merge-patch+json"
            await self._kube.request("PATCH", self._path, patch, content_type=media)
            self._listed = ttls

    async def _read(self) -> Ttls:
        data = (await self._kube.request("GET", self._path)).get("data") or {}
        with suppress(KeyError, ValueError):
            return PrefixCacheOwners.model_validate_json(data[OWNERS_KEY]).ttl_s
        return {}

    async def _sweep_claims(self, before: Ttls, owners: PrefixCacheOwners) -> None:
        now = owners.listed_at
        for namespace in sorted(before.keys() | owners.ttl_s.keys()):
            has_lost_one = before.get(namespace, {}).keys() - owners.ttl_s.get(namespace, {}).keys()
            is_due = now - self._swept_at.setdefault(namespace, now) >= _CLAIM_SWEEP_INTERVAL_S
            if not (has_lost_one or is_due):
                continue
            job = build_sweep_job(namespace, owners, self._installation)
            try:
                await self._kube.request("POST", _JOBS.path(namespace), job)
            except KubeError as error:
                # A namespace that is being deleted refuses it, and takes its claim along.
                if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                    raise
                logger.warning("The prefix caches in %s cannot be swept: %s", namespace, error)
            self._swept_at[namespace] = now
