"""Follows `spec.routes` from the endpoint that was asked for to one that can answer."""

import random
from collections.abc import Iterator, Mapping

from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.balancer.load_balancer import Pool

MOST_ENDPOINTS = 64
"""That the routes from one endpoint are followed to, the nearest first."""


class Routes:
    """The routes from one endpoint, as they are at this moment."""

    def __init__(self, origin: Pool, pools: Mapping[EndpointKey, Pool]) -> None:
        self._origin = origin
        self._targets = _explore(origin, pools)

    def models(self) -> list[Pool]:
        """Each endpoint with a model that a request might reach."""
        return [pool for pool in self._targets if pool.endpoint.spec.has_replicas]

    def draw(self, adapter: str | None) -> Pool | None:
        """By weight, among those that are not failed or paused, and have the adapter."""
        return self._draw(self._origin, adapter, set())

    def _draw(self, pool: Pool, adapter: str | None, seen: set[Pool]) -> Pool | None:
        seen.add(pool)
        spec = pool.endpoint.spec
        if spec.is_paused:
            return None
        is_open = spec.has_replicas and not pool.refusal()
        can_answer = is_open and adapter in (None, *adapters_of(pool))
        shares = {
            target: weight
            for target, weight in self._targets[pool].items()
            if weight and pool not in self._reach(target)
        }
        for choice in _by_weight({pool: spec.own_weight, **shares}):
            if choice is pool:
                if can_answer:
                    return pool
            elif choice not in seen and (found := self._draw(choice, adapter, seen)):
                return found
        return None

    def _reach(self, start: Pool) -> set[Pool]:
        reached, edge = {start}, {start}
        while edge := {target for pool in edge for target in self._targets[pool]} - reached:
            reached |= edge
        return reached


def adapters_of(pool: Pool) -> list[str]:
    """During a rollout, both those that its replicas have and those that they will have."""
    wanted = [adapter.name for adapter in pool.endpoint.spec.adapters]
    return list(dict.fromkeys([*wanted, *(pool.info.adapters if pool.info else ())]))


def _explore(origin: Pool, pools: Mapping[EndpointKey, Pool]) -> dict[Pool, dict[Pool, int]]:
    graph: dict[Pool, dict[Pool, int]] = {origin: {}}
    found = [origin]
    for pool in found:
        for route in pool.endpoint.spec.routes:
            target = pools.get(EndpointKey(pool.endpoint.metadata.namespace, route.endpoint))
            if target and target not in graph and len(graph) < MOST_ENDPOINTS:
                graph[target] = {}
                found.append(target)
            if target in graph:
                graph[pool][target] = route.weight
    return graph


def _by_weight(weights: dict[Pool, int]) -> Iterator[Pool]:
    """Draws without putting back. What has no weight comes last."""
    while weights:
        pools, shares = list(weights), list(weights.values())
        [pool] = random.choices(pools, shares) if any(shares) else pools[:1]
        del weights[pool]
        yield pool
