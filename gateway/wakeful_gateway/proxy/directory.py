"""The gateway as the dialects see it: a `Directory` that admits keys, and finds their models."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.dialects.catalog import ServedModel, api_key
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.auth.keyfile import Key
from wakeful_gateway.auth.keyring import KeyRing
from wakeful_gateway.balancer.manager import Fleet
from wakeful_gateway.budget import KEY_NAME
from wakeful_gateway.catalog import Catalog
from wakeful_gateway.proxy.backend import Relay
from wakeful_gateway.proxy.request import Means
from wakeful_gateway.routing.destination import Destination
from wakeful_gateway.routing.names import Names
from wakeful_gateway.settings import GatewaySettings
from wakeful_gateway.transport.client import ReplicaClient

_PREFIXED = re.compile("/endpoints/([^/]+)(/.+)?")
_RUNPODS = re.compile("/v2/([^/]+)/openai(/.+)")
_NAME_IN_PATH = "wakeful.endpoint"
_STARTING = "The gateway has not listed the endpoints yet."


class EndpointPrefix:
    """Serves every route under `/endpoints/NAME` too. A bare GET of that shows the endpoint.

    RunPod's `/v2/NAME/openai` is the same, but for a handler, which answers OpenAI's calls itself.
    """

    def __init__(self, app: ASGIApp, directory: "GatewayDirectory") -> None:
        self._app = app
        self._directory = directory

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = _PREFIXED.fullmatch(scope["path"])
        if match and (match[2] or scope["method"] == "POST"):
            scope[_NAME_IN_PATH], scope["path"] = match[1], match[2] or "/"
        elif (match := _RUNPODS.fullmatch(scope["path"])) and not self._is_handler(scope, match[1]):
            scope[_NAME_IN_PATH], scope["path"] = match.groups()
        await self._app(scope, receive, send)

    def _is_handler(self, scope: Scope, name: str) -> bool:
        with suppress(RequestError):  # the dialect says what is wrong
            return self._directory.peek(Request(scope)).destination(name).has_only_handlers()
        return False


@dataclass(frozen=True)
class GatewayDirectory:
    settings: GatewaySettings
    catalog: Catalog
    fleet: Fleet
    client: ReplicaClient
    keys: KeyRing | None
    is_listed: Callable[[], bool]
    is_ready: Callable[[], bool]

    def admit(self, request: Request) -> "Tenant":
        # Half a catalog would deny a name that exists, or find it in the wrong namespace.
        if not self.is_listed():
            message = f"{_STARTING} Send the request again."
            raise RequestError(ErrorCode.GATEWAY_STARTING, message, retry_after_s=1)
        key = None
        if self.keys:
            key = self.keys.identify(api_key(request))
            request.scope[KEY_NAME] = key.name
            if request.method == "POST":
                self.keys.charge(key)
        return self._tenant(request, key)

    def unhealthy_reason(self, request: Request) -> str | None:
        """Of the gateway, and for a good key, of the endpoint that the path names."""
        if not self.is_ready():
            return "The gateway is stopping." if self.is_listed() else _STARTING
        try:
            tenant = self.peek(request)
        except RequestError:
            return None
        return tenant.unhealthy_reason()

    def peek(self, request: Request) -> "Tenant":
        """Like `admit`, but it costs the key nothing."""
        return self._tenant(request, self.keys.identify(api_key(request)) if self.keys else None)

    def _tenant(self, request: Request, key: Key | None) -> "Tenant":
        return Tenant(
            Names(self.settings, self.catalog, self.fleet.pools, key),
            self.fleet,
            Means(self.settings, self.client, self.fleet.budget, key.name if key else None),
            request.scope.get(_NAME_IN_PATH),
            only_looks=request.method != "POST",
        )


@dataclass(frozen=True, slots=True)
class Tenant:
    names: Names
    fleet: Fleet
    means: Means
    name_in_path: str | None
    """It beats the body's, so a client that insists on `gpt-4o` needs only a new base URL."""
    only_looks: bool

    def models(self) -> list[ServedModel]:
        models = []
        for endpoint in self.endpoints():
            key = endpoint.key
            models.append(base := self._model(key, self.names.shortest(key), None))
            for alias in endpoint.spec.aliases:
                if alias.lower() != base.name and self.names.candidates(alias) == [key]:
                    models.append(replace(base, name=alias))
            for adapter in self._destination(key).adapters():
                models.append(self._model(key, base.name, adapter))
        return models

    def find(self, name: str | None) -> ServedModel:
        key = self._resolve(name)
        called, _, adapter = (name or "").strip().partition(":")
        if self.name_in_path and self.names.candidates(called) != [key]:
            called, adapter = self.name_in_path.partition(":")[0], ""
        adapter = adapter or (self.name_in_path or "").partition(":")[2]
        if adapter and adapter not in (known := self._destination(key).adapters()):
            offer = f"Choose from: {', '.join(known)}." if known else "It has none."
            message = f"{self.names.shortest(key)} has no adapter {adapter[:200]!r}. {offer}"
            raise RequestError(ErrorCode.MODEL_NOT_FOUND, message, field="model")
        aliases = self.fleet.pools[key].endpoint.spec.aliases
        spelled = (alias for alias in aliases if alias.lower() == called.lower())
        return self._model(key, next(spelled, None) or self.names.shortest(key), adapter or None)

    def endpoints(self) -> list[InferenceEndpoint]:
        keys = [self._resolve(None)] if self.name_in_path else self.names.visible()
        return [self.fleet.pools[key].endpoint for key in keys]

    def endpoint(self, name: str | None) -> InferenceEndpoint:
        return self.fleet.pools[self._resolve(name)].endpoint

    def destination(self, name: str) -> Destination:
        return self._destination(self._resolve(name))

    def relay(self, name: str) -> Relay:
        return Relay(self.destination(name), self.means)

    def unhealthy_reason(self) -> str | None:
        if not self.name_in_path:
            return None
        try:
            problem = self._destination(self._resolve(None)).choose().refusal()
        except RequestError as error:
            problem = error.problem
        return problem.message if problem else None

    def _resolve(self, name: str | None) -> EndpointKey:
        name = self.name_in_path or name
        return self.names.resolve(name.partition(":")[0]) if name else self.names.default()

    def _destination(self, key: EndpointKey, adapter: str | None = None) -> Destination:
        return Destination(self.fleet.pools[key], self.fleet.pools, self.names.may_see, adapter)

    def _model(self, key: EndpointKey, name: str, adapter: str | None) -> ServedModel:
        destination = self._destination(key, adapter)
        timestamp = destination.origin.endpoint.metadata.creation_timestamp
        return ServedModel(
            name=f"{name}:{adapter}" if adapter else name,
            backend=Relay(destination, self.means, self.only_looks),
            created=int(datetime.fromisoformat(timestamp).timestamp()) if timestamp else 0,
            adapter=adapter,
            activity=destination.activity(),
            forwards=destination.forwards,
        )
