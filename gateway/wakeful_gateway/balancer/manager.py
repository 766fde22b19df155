"""Keeps a load balancer for each endpoint, and reports their demand to the operator."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial

from wakeful_api.contract.demand import RECENT_S, REPORT_INTERVAL_S, DemandReport
from wakeful_api.contract.errors import ErrorCode, Problem
from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.balancer.load_balancer import LoadBalancer
from wakeful_gateway.cache import EndpointCache
from wakeful_gateway.metrics import EndpointMetrics, GatewayMetrics
from wakeful_gateway.settings import GatewaySettings
from wakeful_gateway.transport.client import ReplicaClient

# A burst makes a few reports, not one for each request.
_MIN_REPORT_GAP_S = 0.05


class BalancerManager:
    def __init__(
        self,
        settings: GatewaySettings,
        cache: EndpointCache,
        client: ReplicaClient,
        metrics: GatewayMetrics,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.balancers: dict[EndpointKey, LoadBalancer] = {}
        self._cache = cache
        self._metrics = metrics
        self._new_balancer = partial(
            LoadBalancer, settings=settings, client=client, tasks=tasks, on_demand=self._on_demand
        )
        self._recently_active: dict[EndpointKey, LoadBalancer] = {}
        self._has_new_demand = asyncio.Event()
        self._is_closed = False

    def sync(self, key: EndpointKey) -> None:
        """Brings one endpoint's load balancer in line with the cache."""
        if self._is_closed:
            return
        if endpoint := self._cache.endpoints.get(key):
            if key not in self.balancers:
                metrics = EndpointMetrics(self._metrics, key)
                self.balancers[key] = self._new_balancer(endpoint, metrics=metrics)
            self.balancers[key].update(endpoint, self._cache.pods(key))
        elif balancer := self.balancers.pop(key, None):
            balancer.close(Problem(code=ErrorCode.MODEL_NOT_FOUND, message=f"{key} was deleted."))
            balancer.metrics.remove()
            self._recently_active.pop(key, None)

    def close(self, problem: Problem) -> None:
        self._is_closed = True
        for balancer in self.balancers.values():
            balancer.close(problem)
        self._has_new_demand.set()

    async def demand_reports(self) -> AsyncGenerator[bytes, None]:
        """Yields one reader's lines of JSON until the manager is closed."""
        while not self._is_closed:
            has_new_demand = self._has_new_demand
            yield self._report()
            await asyncio.sleep(_MIN_REPORT_GAP_S)
            with suppress(TimeoutError):
                async with asyncio.timeout(REPORT_INTERVAL_S - _MIN_REPORT_GAP_S):
                    await has_new_demand.wait()
        yield self._report()

    def _report(self) -> bytes:
        self._recently_active = {
            key: balancer
            for key, balancer in self._recently_active.items()
            if balancer.idle_s < RECENT_S or balancer.unresponsive()
        }
        demands = [balancer.demand() for balancer in self._recently_active.values()]
        return DemandReport(endpoints=demands).to_line()

    def _on_demand(self, balancer: LoadBalancer) -> None:
        if self.balancers.get(balancer.endpoint.key) is balancer:
            self._recently_active[balancer.endpoint.key] = balancer
        # Replaced, not cleared: each reader holds on to the event from before its last report.
        self._has_new_demand.set()
        self._has_new_demand = asyncio.Event()
