"""Follows `spec.routes` from the endpoint that was asked for to one that can answer."""

import random
from collections.abc import Mapping

from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.balancer.load_balancer import LoadBalancer

MAX_ENDPOINTS = 64
"""The routes from one endpoint are followed to at most this many, the nearest first."""


class RouteGraph:
    """A snapshot of the weighted routes that lead on from one endpoint."""

    def __init__(self, origin: LoadBalancer, balancers: Mapping[EndpointKey, LoadBalancer]) -> None:
        self._origin = origin
        self._edges: dict[LoadBalancer, dict[LoadBalancer, int]] = {origin: {}}
        found = [origin]
        for source in found:
            for route in source.endpoint.spec.routes:
                target = balancers.get(EndpointKey(source.endpoint.key.namespace, route.endpoint))
                if target and target not in self._edges and len(found) < MAX_ENDPOINTS:
                    self._edges[target] = {}
                    found.append(target)
                if target in self._edges:
                    self._edges[source][target] = route.weight

    def targets(self) -> list[LoadBalancer]:
        """Every endpoint with replicas of its own that a request might reach."""
        return [balancer for balancer in self._edges if balancer.endpoint.spec.has_replicas]

    def pick(self, adapter: str | None) -> LoadBalancer | None:
        """Picks by weight among the targets that have the adapter and are not failed or paused."""
        return self._pick(self._origin, adapter, set())

    def _pick(
        self, source: LoadBalancer, adapter: str | None, seen: set[LoadBalancer]
    ) -> LoadBalancer | None:
        seen.add(source)
        spec = source.endpoint.spec
        if spec.is_paused:
            return None
        is_open = spec.has_replicas and not source.admission_error()
        weights = {source: spec.own_weight}
        for target, weight in self._edges[source].items():
            if weight and source not in self._reachable_from(target):  # a loop gets no traffic
                weights[target] = weight
        # Sampling without replacement. The endpoint itself comes last if it has no weight.
        while weights:
            choices, shares = list(weights), list(weights.values())
            [choice] = random.choices(choices, shares) if any(shares) else choices[:1]
            del weights[choice]
            if choice is source and is_open and adapter in (None, *source.adapters()):
                return source
            if choice not in seen and (found := self._pick(choice, adapter, seen)):
                return found
        return None

    def _reachable_from(self, start: LoadBalancer) -> set[LoadBalancer]:
        reached, frontier = {start}, {start}
        while frontier := {target for each in frontier for target in self._edges[each]} - reached:
            reached |= frontier
        return reached
