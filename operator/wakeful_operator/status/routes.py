"""What endpoints of one namespace mean to each other: targets of routes, and rivals for a name.

Other namespaces are left out, as a status must tell a tenant nothing about them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self

from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import EndpointKey
from wakeful_api.resource.status import Phase, RouteState, RouteStatus

_STATE_IN = {
    None: RouteState.STARTING,
    Phase.STARTING: RouteState.STARTING,
    Phase.FAILED: RouteState.FAILED,
}


@dataclass(frozen=True)
class ResolvedRoutes:
    routes: list[RouteStatus] = field(default_factory=list)
    clashes: list[str] = field(default_factory=list)
    """A sentence for each alias that another endpoint answers to as well."""


@dataclass(frozen=True, slots=True)
class _Neighbour:
    state: RouteState
    targets: tuple[EndpointKey, ...]
    aliases: tuple[EndpointKey, ...]

    @classmethod
    def of(cls, endpoint: InferenceEndpoint) -> Self:
        spec, namespace = endpoint.spec, endpoint.metadata.namespace
        state = _STATE_IN.get(endpoint.status.phase, RouteState.AVAILABLE)
        if any(route.state is RouteState.AVAILABLE for route in endpoint.status.routes or ()):
            state = RouteState.AVAILABLE  # whatever has become of its own model
        return cls(
            state=RouteState.PAUSED if spec.is_paused else state,
            targets=tuple(EndpointKey(namespace, route.endpoint) for route in spec.routes),
            aliases=tuple(_alias_key(namespace, alias) for alias in spec.aliases),
        )


def _alias_key(namespace: str, alias: str) -> EndpointKey:
    """The endpoint that a request with this name would reach, if there were one."""
    return EndpointKey(namespace, alias.lower().removesuffix(f".{namespace}"))


class RouteIndex:
    def __init__(self, on_change: Callable[[EndpointKey], None]) -> None:
        self._on_change = on_change
        self._known: dict[EndpointKey, _Neighbour] = {}
        # For each name, the endpoints that route to it or have it as an alias.
        self._interested: defaultdict[EndpointKey, set[EndpointKey]] = defaultdict(set)

    def __contains__(self, key: EndpointKey) -> bool:
        return key in self._known

    def note(self, key: EndpointKey, endpoint: InferenceEndpoint | None) -> None:
        """Names every other endpoint whose routing this may have changed."""
        old, new = self._known.get(key), endpoint and _Neighbour.of(endpoint)
        if old == new:
            return
        names = {key}
        if old:
            del self._known[key]
            names.update(old.aliases)
            for name in {*old.targets, *old.aliases}:
                self._interested[name].remove(key)
                if not self._interested[name]:
                    del self._interested[name]
        if new:
            self._known[key] = new
            names.update(new.aliases)
            for name in (*new.targets, *new.aliases):
                self._interested[name].add(key)
        # A loop that closes here shows in every endpoint along it.
        for each in _reachable(names, lambda name: self._interested.get(name, ())) - {key}:
            if each in self._known:
                self._on_change(each)

    def routing(self, endpoint: InferenceEndpoint) -> ResolvedRoutes:
        key, spec = endpoint.key, endpoint.spec
        routes = [
            RouteStatus(endpoint=route.endpoint, state=self._state(key, route.endpoint))
            for route in spec.routes
        ]
        return ResolvedRoutes(
            routes, list(filter(None, (self._clash(key, a) for a in spec.aliases)))
        )

    def _state(self, source: EndpointKey, name: str) -> RouteState:
        target = EndpointKey(source.namespace, name)
        if source in _reachable([target], self._onward):
            return RouteState.LOOP
        return self._known[target].state if target in self._known else RouteState.MISSING

    def _onward(self, key: EndpointKey) -> Iterable[EndpointKey]:
        return self._known[key].targets if key in self._known else ()

    def _clash(self, key: EndpointKey, alias: str) -> str | None:
        name = _alias_key(key.namespace, alias)
        if name in self._known:
            return None if name == key else f"The alias {alias} loses to the endpoint {name.name}."
        others = self._interested.get(name, set()) - {key}
        rivals = sorted(other.name for other in others if name in self._known[other].aliases)
        if not rivals:
            return None
        return f"{rivals[0]} has the alias {alias} too, so a key that sees both gets a 400."


def _reachable(
    starts: Iterable[EndpointKey], step: Callable[[EndpointKey], Iterable[EndpointKey]]
) -> set[EndpointKey]:
    found = set(starts)
    frontier = list(found)
    while frontier:
        fresh = set(step(frontier.pop())) - found
        found |= fresh
        frontier += fresh
    return found
