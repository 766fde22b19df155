"""The management API as the gateway mounts it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import Self

from starlette.requests import Request
from starlette.routing import Route

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_api.dialects.catalog import ModelCatalog, ModelScope, ServedModel
from wakeful_api.dialects.databricks.routes import PREFIX, RoutedModel
from wakeful_api.http.server import is_loopback
from wakeful_api.kube import Kube
from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.databricks.names import router_name
from wakeful_gateway.databricks.operations import Desk
from wakeful_gateway.databricks.reconciler import Steward
from wakeful_gateway.databricks.routes import ManagementRoutes
from wakeful_gateway.databricks.settings import ManagementSettings
from wakeful_gateway.databricks.writer import EndpointWriter, KubeWriter
from wakeful_gateway.metrics import GatewayMetrics
from wakeful_gateway.proxy.backend import Relay
from wakeful_gateway.proxy.directory import GatewayDirectory, Tenant


class Management:
    def __init__(self, writer: EndpointWriter, settings: ManagementSettings) -> None:
        self._writer = writer
        self._settings = settings
        self._steward = Steward(writer, settings)

    @classmethod
    def of_cluster(cls, kube: Kube) -> Self:
        settings = ManagementSettings.read()
        return cls(KubeWriter(kube, settings.namespace), settings)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._writer.follow(self._steward), name="fronts")
            await self._steward.run()

    def routes(self, directory: GatewayDirectory, metrics: GatewayMetrics) -> list[Route]:
        return ManagementRoutes(partial(self._admit, directory), metrics.registry, Limits()).all()

    def directory(self, directory: GatewayDirectory) -> ModelCatalog:
        return _ServingDirectory(directory, self._steward, self._settings.namespace)

    def _admit(self, directory: GatewayDirectory, request: Request) -> Desk:
        key = directory.admit(request).names.key
        if not (key.manage if key else is_loopback(directory.settings.host)):
            message = "Managing endpoints takes a key that has `manage: true` in the keys file."
            raise RequestError(ErrorCode.FORBIDDEN, message)
        return Desk(self._writer, self._steward, self._settings, key)


@dataclass(frozen=True, slots=True)
class _ServingDirectory:
    """On Databricks' routes, the name that an endpoint was created with comes before any other."""

    gateway: GatewayDirectory
    steward: Steward
    namespace: str

    def admit(self, request: Request) -> ModelScope:
        tenant = self.gateway.admit(request)
        if tenant.name_in_path or not request.scope["path"].startswith(PREFIX):
            return tenant
        return _ServingCaller(tenant, self.steward, self.namespace)

    def unhealthy_reason(self, request: Request) -> str | None:
        return self.gateway.unhealthy_reason(request)


@dataclass(frozen=True, slots=True)
class _ServingCaller:
    tenant: Tenant
    steward: Steward
    namespace: str

    def models(self) -> list[ServedModel]:
        return self.tenant.models()

    def find(self, name: str | None) -> ServedModel:
        key = EndpointKey(self.namespace, router_name(name or ""))
        if not self.tenant.names.may_see(key):
            return self.tenant.find(name)
        model = self.tenant.find(f"{key.name}.{key.namespace}")
        assert isinstance(model.backend, Relay)
        parts = {field.name: getattr(model, field.name) for field in fields(model)}
        parts["name"] = name
        served_entity = partial(self._answerer, key.name, model.backend)
        return RoutedModel(**parts, served_entity=served_entity)

    def _answerer(self, front: str, relay: Relay) -> str | None:
        with suppress(RequestError):
            member = relay.destination.choose().endpoint.key.name
            family = self.steward.family(front)
            names = {it.member: it.name for it in family.record.served} if family else {}
            return names.get(member)
        return None
