"""Runs the line's rounds while anyone waits, and reports what comes of them."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from wakeful_api.kube import Kube
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import EndpointKey
from wakeful_operator.kube.cluster import Cluster
from wakeful_operator.metrics.registry import OperatorMetrics
from wakeful_operator.preemption.model import Holding, Stake
from wakeful_operator.preemption.node_reader import Survey
from wakeful_operator.preemption.notes import took_gpus
from wakeful_operator.preemption.preemptor import Line
from wakeful_operator.preemption.share import Share
from wakeful_operator.resources.requests import requests_of
from wakeful_operator.settings import Gpu

logger = logging.getLogger(__name__)

_PAUSE_S = 0.1
"""Between rounds. Every waiter and holder states its stake each second."""


class GpuArbiter:
    def __init__(
        self,
        gpu: Gpu,
        cluster: Cluster,
        metrics: OperatorMetrics,
        find: Callable[[EndpointKey], Manifest | None],
        on_change: Callable[[EndpointKey], None],
    ) -> None:
        self._gpu = gpu
        self._cluster = cluster
        self._metrics = metrics
        self._find = find
        self._line = Line(gpu.sharing, on_change)
        self._is_due = asyncio.Event()
        self._is_contested = False

    def share(self, key: EndpointKey) -> Share:
        return self._line.share(key)

    async def note(self, key: EndpointKey, stake: Stake | None) -> None:
        """Call once the plan that `stake` comes from has been carried out."""
        for waiter in self._note(key, stake):
            self._metrics.count_gpu_yield(key)
            notice = took_gpus(waiter, key)
            logger.info("%s: %s: %s gives way.", waiter, notice.reason, key)
            if manifest := self._find(waiter):
                await self._cluster.record_event(manifest, notice)

    def forget(self, key: EndpointKey) -> None:
        self._note(key, None)

    async def run(self, kube: Kube, standbys: Callable[[], list[Manifest]]) -> NoReturn:
        survey = Survey(kube, self._gpu.resource_name)
        while True:
            await self._is_due.wait()
            self._is_due.clear()
            self._is_contested = bool(self._line.waiting)
            self._line.note_standbys(self._holdings(standbys()) if self._is_contested else ())
            names = self._line.promising_nodes() if self._is_contested else []
            self._line.settle(await survey.nodes(names))
            await asyncio.sleep(_PAUSE_S)

    def _note(self, key: EndpointKey, stake: Stake | None) -> list[EndpointKey]:
        if self._gpu.sharing.scope == "none":
            return []
        served = self._line.note(key, stake)
        if self._is_contested or (stake and stake.want):
            self._is_due.set()
        return served

    def _holdings(self, standbys: list[Manifest]) -> list[Holding]:
        return [
            Holding(
                meta["uid"],
                meta["namespace"],
                node,
                spec,
                requests,
                is_leaving="deletionTimestamp" in meta,
            )
            for meta, spec in ((pod["metadata"], pod["spec"]) for pod in standbys)
            if (node := spec.get("nodeName"))
            and (requests := requests_of(spec, self._gpu.resource_name)).gpus
        ]
