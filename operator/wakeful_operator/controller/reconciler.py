"""Observe, plan, apply: the loop that the operator and local mode both run."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import aiohttp

from wakeful_api.contract.errors import Failure
from wakeful_api.contract.signing import Signer
from wakeful_api.kube import KubeError
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import KIND, EndpointKey, Key, PoolKey
from wakeful_api.resource.status import UpgradeState
from wakeful_operator.autoscaling.demand import DemandTracker
from wakeful_operator.autoscaling.streams import DemandStreams
from wakeful_operator.controller.cache import ObjectCache
from wakeful_operator.controller.observed import Observed
from wakeful_operator.controller.plan import Plan, PlanState, plan
from wakeful_operator.controller.pools import PoolReconciler
from wakeful_operator.controller.workqueue import WorkQueue
from wakeful_operator.controller.writer import ChangeWriter
from wakeful_operator.kube.cluster import Cluster, Conflict, Rejected
from wakeful_operator.metrics.registry import OperatorMetrics
from wakeful_operator.metrics.usage import usage_of
from wakeful_operator.preemption.arbiter import GpuArbiter
from wakeful_operator.reading import read_endpoint
from wakeful_operator.rollout.upgrade import UpgradeLimiter
from wakeful_operator.settings import Installation
from wakeful_operator.status.routes import RouteIndex
from wakeful_operator.tasks import Tasks
from wakeful_operator.workload.admission import pod_rejected
from wakeful_operator.workload.prober import Prober

logger = logging.getLogger(__name__)

_WORKERS = 8
_TICK_S = 1.0
_LONGEST_BACKOFF_S = 30


class Controller:
    """Feed `cache` with endpoints, pools and their children, and `gateways` with gateway pods."""

    def __init__(
        self,
        cluster: Cluster,
        installation: Installation,
        signer: Signer,
        metrics: OperatorMetrics,
        session: aiohttp.ClientSession,
        tasks: Tasks,
        operator_signer: Signer | None,
    ) -> None:
        self._cluster = cluster
        self._installation = installation.model_copy(update={"public_key": signer.public_key})
        self._metrics = metrics
        self.tasks = tasks
        self._queue = WorkQueue()
        self._ledger = DemandTracker(partial(self._queue.mark, is_urgent=True))
        self._neighbourhood = RouteIndex(self._queue.mark)
        self._turnstile = UpgradeLimiter(installation.upgrade, self._queue.mark)
        self._probes = Prober(signer, session, tasks, cluster.last_warning, self._queue.mark)
        self._memories: dict[EndpointKey, PlanState] = {}
        self._setbacks: Counter[Key] = Counter()
        self.cache = ObjectCache(self._queue.mark)
        self._writer = ChangeWriter(cluster, self.cache)
        self.pools = PoolReconciler(
            cluster,
            self.cache,
            self._queue,
            self._installation,
            operator_signer,
            metrics.pools,
            session,
            tasks,
        )
        self.gateways = DemandStreams(self._ledger, signer, session, tasks)
        self.gpus = GpuArbiter(installation.gpu, cluster, metrics, self._find, self._queue.mark)
        self.may_act = asyncio.Event()
        """Clear it to pause the workers. They go on where they were when it is set again."""
        self.may_act.set()

    def start(self) -> None:
        """Call once the store is complete: a plan takes what it lacks to be missing."""
        for key in self.cache.endpoints():
            if manifest := self._find(key):
                endpoint, _ = read_endpoint(manifest)
                self._neighbourhood.note(key, endpoint)
                self._note_upgrade(key, endpoint.status.upgrade)
        self.pools.start()
        for number in range(_WORKERS):
            self.tasks.start(self._work(), name=f"worker {number}")

    async def _work(self) -> None:
        while True:
            async with self._queue.take() as key:
                await self.may_act.wait()
                try:
                    with self._metrics.reconciles.time():
                        if isinstance(key, PoolKey):
                            await self.pools.reconcile(key)
                        else:
                            await self._reconcile(key)
                    del self._setbacks[key]
                except Exception as error:
                    self._metrics.reconcile_errors.inc()
                    is_expected = isinstance(error, Rejected | Conflict | KubeError)
                    logger.warning("%s will be retried: %s", key, error, exc_info=not is_expected)
                    self._setbacks[key] = attempts = min(self._setbacks[key] + 1, 10)
                    self._queue.mark_after(key, min(0.1 * 2**attempts, _LONGEST_BACKOFF_S))
            await asyncio.sleep(0)  # a pass with nothing to write never yields

    def _find(self, key: EndpointKey) -> Manifest | None:
        return self.cache.current(key, KIND)

    async def _reconcile(self, key: EndpointKey) -> None:
        if not (manifest := self._find(key)):
            self._forget(key)  # its children go with it, by their owner references
            return
        endpoint, invalidity = read_endpoint(manifest)
        self._neighbourhood.note(key, endpoint)
        for route in endpoint.spec.routes:  # one that has yet to have its turn is not missing
            target = EndpointKey(key.namespace, route.endpoint)
            if target not in self._neighbourhood and (found := self._find(target)):
                self._neighbourhood.note(target, read_endpoint(found)[0])
        observed = self._observe(endpoint, invalidity)
        planned = self._plan(endpoint, observed)
        self.pools.note(key, observed.replicas, planned.footprint)
        if not await self.pools.claim(key, planned.claims, planned.orders):
            self._queue.mark(key, is_urgent=True)
            return
        try:
            await self._writer.apply(key, planned.changes)
        except Rejected as error:
            observed = replace(observed, rejection=invalidity or pod_rejected(str(error)))
            await self._report(manifest, endpoint, self._plan(endpoint, observed))
            raise
        await self._report(manifest, endpoint, planned)
        if not planned.is_at_rest:
            self._queue.mark_after(key, _TICK_S)
        elif planned.retry_at:
            self._queue.mark_after(key, planned.retry_at - time.time())

    def _plan(self, endpoint: InferenceEndpoint, observed: Observed) -> Plan:
        memory = self._memories.get(endpoint.key, PlanState())
        planned = plan(endpoint, observed, self._installation, memory, self.pools.offer(endpoint))
        self._note_upgrade(endpoint.key, planned.status.upgrade, planned.is_stalled)
        gpu_resource = self._installation.gpu.resource_name
        usage = usage_of(endpoint.spec, planned.status, observed.replicas, gpu_resource)
        self._metrics.usage.note(endpoint.key, usage)
        return planned

    def _note_upgrade(
        self, key: EndpointKey, state: UpgradeState | None, is_stalled: bool = False
    ) -> None:
        self._turnstile.note(key, state, is_stalled)
        self._metrics.count_upgrade(self._turnstile.census())

    def _observe(self, endpoint: InferenceEndpoint, invalidity: Failure | None) -> Observed:
        key = endpoint.key
        in_flight, share = self._ledger.in_flight(key), self.gpus.share(key)
        pods, unassignable = self.cache.find(key, "Pod"), self.pools.unassignable(key)
        replicas = self._probes.observe(key, pods, self._ledger.unresponsive(key))
        return Observed(
            now=time.time(),
            deployments=self.cache.find(key, "Deployment"),
            config_maps=self.cache.find(key, "ConfigMap"),
            replicas=[
                replace(
                    each,
                    in_flight=in_flight[each.pod.uid],
                    is_yielding=each.pod.uid in share.yielding,
                    is_unassignable=each.pod.uid in unassignable,
                )
                for each in replicas
            ],
            demand=self._ledger.demand(key, endpoint.spec.autoscaling.scale_down_delay),
            held_s=self._ledger.held_s(key),
            rejection=invalidity,
            routing=self._neighbourhood.routing(endpoint),
            share=share,
            standbys_may_yield=self.pools.may_free_gpus(endpoint),
            standbys_hold_quota=self.pools.may_free_quota(endpoint),
            state_for=self._turnstile.state_for(key),
        )

    async def _report(self, manifest: Manifest, endpoint: InferenceEndpoint, planned: Plan) -> None:
        key, status = endpoint.key, planned.status
        if status.serving_revision != endpoint.status.serving_revision:
            self._ledger.touch(key)  # however long it took to load, it gets its idleTimeout
        has_changed = status != endpoint.status
        if has_changed and (
            written := await self._cluster.write_status(manifest, status.to_manifest())
        ):
            self.cache.put(written)
        self._memories[key] = planned.memory
        await self.gpus.note(key, planned.stake)
        self._metrics.observe(key, status, planned.timing.ready_s)
        if planned.timing.wake:
            self._metrics.observe_stages(planned.timing.wake)
        for notice in planned.notices:
            logger.info("%s: %s: %s", key, notice.reason, notice.message)
            await self._cluster.record_event(manifest, notice)

    def _forget(self, key: EndpointKey) -> None:
        self._memories.pop(key, None)
        self._neighbourhood.note(key, None)
        self._note_upgrade(key, None)
        self._probes.observe(key, [])
        self._ledger.forget(key)
        self.pools.forget(key)
        self.gpus.forget(key)
        self._writer.forget(key)
        self._metrics.forget(key)


@asynccontextmanager
async def running_controller(
    cluster: Cluster,
    installation: Installation,
    signer: Signer,
    metrics: OperatorMetrics,
    operator_signer: Signer | None = None,
) -> AsyncIterator[Controller]:
    """Owns the controller's tasks: if one fails the body is cancelled, and all end with it.

    `operator_signer` has the key that gateways lack, without which there are no standbys.
    """
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    async with session, asyncio.TaskGroup() as group:
        tasks = Tasks(group)
        yield Controller(cluster, installation, signer, metrics, session, tasks, operator_signer)
        tasks.cancel()
