"""Observe, plan and apply for pools, and the carrying out of endpoints' claims."""

import asyncio
import logging
import math
import re
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

import aiohttp
from pydantic import ValidationError

from wakeful_api.contract.signing import Signer
from wakeful_api.kube import KubeError
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.names import POOL_KIND, EndpointKey, PoolKey
from wakeful_api.resource.standby import PoolStatus
from wakeful_operator.controller.cache import ObjectCache
from wakeful_operator.controller.observed import Replica
from wakeful_operator.controller.workqueue import WorkQueue
from wakeful_operator.controller.writer import ChangeWriter
from wakeful_operator.kube.cluster import Cluster, Conflict, Rejected
from wakeful_operator.resources.metadata import is_owned_by
from wakeful_operator.settings import Installation
from wakeful_operator.standby.assignments import AssignmentSender
from wakeful_operator.standby.claims import AvailableStandbys, Claims, PodAssignment, StandbyClaim
from wakeful_operator.standby.metrics import Outcome, PoolMetrics
from wakeful_operator.standby.pod import StandbyPod
from wakeful_operator.standby.pool_plan import ObservedPool, PoolPlan, plan_pool
from wakeful_operator.standby.reservations import Reservations
from wakeful_operator.standby.room import Footprint, Room
from wakeful_operator.standby.template import ResolvedPool
from wakeful_operator.standby.warnings import StandbyWarnings
from wakeful_operator.tasks import Tasks
from wakeful_operator.workload.admission import PodAdmissionError

logger = logging.getLogger(__name__)

_REFUSED_POD = re.compile(r'^pods? "[^"]*"', re.IGNORECASE)
_TICK_S = 1.0
_QUOTA_RETRY_S = 5
_HUSH_S = 0.5
"""After a claim the pool's own writes wait so long, and leave the API server to the wake."""


class PoolReconciler:
    def __init__(
        self,
        cluster: Cluster,
        cache: ObjectCache,
        queue: WorkQueue,
        installation: Installation,
        signer: Signer | None,
        metrics: PoolMetrics,
        session: aiohttp.ClientSession,
        tasks: Tasks,
    ) -> None:
        """`signer` has the operator's own key. Without one no standby is started."""
        self._cluster = cluster
        self._store = cache
        self._queue = queue
        self._installation = installation
        self._public_key = signer.public_key if signer else None
        self._metrics = metrics
        self._writer = ChangeWriter(cluster, cache)
        self._courier = signer and AssignmentSender(signer, session, tasks, self._note_undelivered)
        self._reservations = Reservations()
        self._warnings = StandbyWarnings(cluster.last_warning)
        self._blueprints: dict[PoolKey, ResolvedPool] = {}
        self._users: dict[EndpointKey, PoolKey] = {}
        self._room = Room(self._mark_all)

    def start(self) -> None:
        """Before any endpoint's plan, which must know whether standbys could make room for it."""
        self._review(time.time())

    def standbys(self) -> list[Manifest]:
        """The unclaimed pods of all pools, with those that are shutting down.

        It reads no spec, so that a fault in one pool's stays with that pool.
        """
        return [each.manifest for key in self._store.pools() for each in self._members(key)]

    def may_free_gpus(self, endpoint: InferenceEndpoint) -> bool:
        return endpoint.spec.gpus > 0 and self._room.may_free_gpus(endpoint.key, time.time())

    def may_free_quota(self, endpoint: InferenceEndpoint) -> bool:
        return self._room.may_free_quota(endpoint.key, time.time())

    def offer(self, endpoint: InferenceEndpoint) -> AvailableStandbys:
        """Nothing may be awaited between this and `claim`, or two would take one standby."""
        if not (name := endpoint.spec.standby_pool):
            self._users.pop(endpoint.key, None)
            return AvailableStandbys()
        key = self._users[endpoint.key] = PoolKey(endpoint.metadata.namespace, name)
        if not (blueprint := self._read(key)):
            return AvailableStandbys()
        taken = self._reservations.of(key, time.time())
        standbys = self._members(key) if self._courier else []
        return AvailableStandbys(
            blueprint, [s for s in standbys if s.is_claimable and s.pod.uid not in taken]
        )

    def unassignable(self, key: EndpointKey) -> set[str]:
        """The UIDs of claimed pods that would not take their settings."""
        return self._courier.failures(key) if self._courier else set()

    async def claim(self, key: EndpointKey, claims: Claims, orders: list[PodAssignment]) -> bool:
        """False if a standby could not be had, and the endpoint needs another plan."""
        if self._courier:
            self._courier.send_only(key, orders)
        if not (pool := self._users.get(key)):
            return True
        for claim in claims.made:
            self._reservations.apply(claim.order.pod.uid, pool, key, time.time())
        if claims.made:
            outcomes = await asyncio.gather(*(self._take(key, pool, c) for c in claims.made))
            if not all(outcomes):
                return False
        if claims.missed:
            self._metrics.count_claims(pool, Outcome.EMPTY, claims.missed)
        return True

    def note(self, key: EndpointKey, replicas: list[Replica], footprint: Footprint) -> None:
        self._reservations.follow(key, replicas, time.time())
        self._room.note(key, footprint)

    def forget(self, key: EndpointKey) -> None:
        self._users.pop(key, None)
        self.note(key, [], Footprint())
        if self._courier:
            self._courier.send_only(key, [])

    async def reconcile(self, key: PoolKey) -> None:
        await self._warnings.refresh(key, list(map(StandbyPod, self._store.find(key, "Pod"))))
        now = time.time()
        leaving = self._review(now)
        if not (blueprint := self._read(key)):
            self._writer.forget(key)  # its standbys go with it, by their owner references
            self._metrics.forget(key)
            return
        taken = self._reservations.of(key, now)
        if (hush_s := max(taken.values(), default=-math.inf) + _HUSH_S - now) > 0:
            self._queue.mark_after(key, min(hush_s, _HUSH_S))
            return
        manifest, template = self._store.find(key, POOL_KIND)[-1], blueprint.template
        stock = ObservedPool(
            now=now,
            status=_read_status(manifest),
            standbys=[
                self._warnings.added_to(each)
                for each in self._members(key)
                if each.pod.uid not in taken
            ],
            config_maps=self._store.find(key, "ConfigMap"),
            waking=len(taken),
            leaving=leaving,
            is_room_wanted=bool(
                template and self._room.is_wanted(template.pod, template.shape.gpus, now)
            ),
        )
        plan = partial(plan_pool, blueprint, gpu_resource=self._installation.gpu.resource_name)
        planned = plan(stock)
        try:
            await self._writer.apply(key, planned.changes)
        except Rejected as error:
            # The name is a new one each time, and would keep rewriting the status.
            refusal = PodAdmissionError(_REFUSED_POD.sub("A standby", str(error)))
            rejected = plan(replace(stock, refusal=refusal))
            await self._report(manifest, blueprint, stock, rejected)
            if not refusal.is_passing:
                raise
            # No error: a claimed standby often takes the quota that its successor needs.
            self._queue.mark_after(key, _QUOTA_RETRY_S)
            return
        await self._report(manifest, blueprint, stock, planned)
        if self._room.is_short or not planned.is_at_rest:
            self._queue.mark_after(key, _TICK_S)

    async def _take(self, key: EndpointKey, pool: PoolKey, claim: StandbyClaim) -> bool:
        pod, claimed = claim.order.pod, None
        try:
            claimed = await self._cluster.apply(claim.patch)
        except (Conflict, KubeError) as error:
            logger.warning("%s could not claim %s: %s", key, pod.name, error)
        self._metrics.count_claims(pool, Outcome.CLAIMED if claimed else Outcome.FAILED)
        if claimed is None:
            self._reservations.shun(pod.uid, pool, time.time())
            self._queue.mark(pool)
            return False
        assert self._courier
        self._courier.send(key, claim.order)
        self._store.put(claimed)
        return True

    async def _report(
        self, manifest: Manifest, blueprint: ResolvedPool, stock: ObservedPool, planned: PoolPlan
    ) -> None:
        pool, status = blueprint.pool, planned.status
        if status != stock.status and (
            written := await self._cluster.write_status(manifest, status.to_manifest())
        ):
            self._store.put(written)
        self._metrics.observe(pool.key, pool.spec.size, status, planned.yielded)
        for notice in planned.notices:
            logger.info("%s: %s: %s", pool.key, notice.reason, notice.message)
            await self._cluster.record_event(manifest, notice)

    def _read(self, key: PoolKey) -> ResolvedPool | None:
        """Also has the endpoints that name the pool looked at, if it has come, changed or gone."""
        known, blueprint = self._blueprints.pop(key, None), None
        if manifest := self._store.current(key, POOL_KIND):
            version = manifest["metadata"]["uid"], manifest["metadata"].get("generation", 1)
            if known and (known.pool.metadata.uid, known.pool.metadata.generation) == version:
                blueprint = known
            else:
                blueprint = ResolvedPool.of(manifest, self._installation, self._public_key)
            self._blueprints[key] = blueprint
        if blueprint is not known:
            for user in (user for user, pool in self._users.items() if pool == key):
                self._queue.mark(user)
        return blueprint

    def _members(self, key: PoolKey) -> list[StandbyPod]:
        """Anyone may put the pool's label on a pod, which does not make it a standby."""
        if not (manifest := self._store.current(key, POOL_KIND)):
            return []
        return [
            StandbyPod(pod) for pod in self._store.find(key, "Pod") if is_owned_by(pod, manifest)
        ]

    def _review(self, now: float) -> set[str]:
        return self._room.review(list(map(StandbyPod, self.standbys())), now)

    def _note_undelivered(self, key: EndpointKey, order: PodAssignment) -> None:
        if (pool := self._users.get(key)) and pool in self._blueprints:
            self._metrics.count_claims(pool, Outcome.FAILED)
            # If the node is lost, the wake would wait for each of its standbys in turn.
            taken = self._reservations.of(pool, now := time.time())
            for each in self._members(pool):
                if each.pod.node == order.pod.node and each.pod.uid not in taken:
                    self._reservations.shun(each.pod.uid, pool, now)
        self._queue.mark(key, is_urgent=True)

    def _mark_all(self) -> None:
        for key in self._store.pools():
            self._queue.mark(key, is_urgent=True)


def _read_status(manifest: Manifest) -> PoolStatus:
    with suppress(ValidationError):
        return PoolStatus.model_validate(manifest.get("status") or {})
    return PoolStatus()
