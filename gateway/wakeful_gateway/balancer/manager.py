"""A pool for each endpoint of the catalog, and their demand for the operator."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from wakeful_api.contract.demand import RECENT_S, REPORT_INTERVAL_S, DemandReport
from wakeful_api.contract.errors import ErrorCode, Problem
from wakeful_api.resource.names import EndpointKey
from wakeful_gateway.balancer.load_balancer import Commons, Pool
from wakeful_gateway.balancer.replica import Prober
from wakeful_gateway.budget import ByteBudget
from wakeful_gateway.catalog import Catalog
from wakeful_gateway.metrics import EndpointMetrics, GatewayMetrics
from wakeful_gateway.settings import GatewaySettings

# A burst makes a few reports, not one for each request.
_MIN_REPORT_GAP_S = 0.05


class Fleet:
    def __init__(
        self,
        settings: GatewaySettings,
        catalog: Catalog,
        prober: Prober,
        metrics: GatewayMetrics,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.pools: dict[EndpointKey, Pool] = {}
        self._catalog = catalog
        self._metrics = metrics
        self.budget = ByteBudget(settings.max_held_bytes)
        self._commons = Commons(settings, prober, tasks, self._announce_demand)
        self._recent: dict[EndpointKey, Pool] = {}
        self._has_news = asyncio.Event()
        self._is_closed = False

    def refresh(self, key: EndpointKey) -> None:
        """Brings one endpoint's pool in line with the catalog."""
        if self._is_closed:
            return
        if endpoint := self._catalog.endpoints.get(key):
            if key not in self.pools:
                metrics = EndpointMetrics(self._metrics, key)
                self.pools[key] = Pool(endpoint, self._commons, metrics)
            self.pools[key].update(endpoint, self._catalog.pods(key))
        elif pool := self.pools.pop(key, None):
            pool.close(Problem(code=ErrorCode.MODEL_NOT_FOUND, message=f"{key} was deleted."))
            pool.metrics.drop()
            self._recent.pop(key, None)

    def close(self, farewell: Problem) -> None:
        self._is_closed = True
        for pool in self.pools.values():
            pool.close(farewell)
        self._has_news.set()

    async def reports(self) -> AsyncGenerator[bytes, None]:
        """Lines for one reader, until the fleet is closed."""
        while not self._is_closed:
            has_news = self._has_news
            yield self._report()
            await asyncio.sleep(_MIN_REPORT_GAP_S)
            with suppress(TimeoutError):
                async with asyncio.timeout(REPORT_INTERVAL_S - _MIN_REPORT_GAP_S):
                    await has_news.wait()
        yield self._report()

    def _report(self) -> bytes:
        self._recent = {
            key: pool
            for key, pool in self._recent.items()
            if pool.idle_s < RECENT_S or pool.unresponsive()
        }
        return DemandReport(endpoints=[pool.demand() for pool in self._recent.values()]).to_line()

    def _announce_demand(self, pool: Pool) -> None:
        if self.pools.get(pool.endpoint.key) is pool:
            self._recent[pool.endpoint.key] = pool
        # Replaced, not cleared: each reader holds on to the event from before its last report.
        self._has_news.set()
        self._has_news = asyncio.Event()
