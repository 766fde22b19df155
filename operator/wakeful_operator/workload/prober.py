"""Asks starting replicas how they are doing: Kubernetes knows only that they are not ready.

One that serves is left alone until the kubelet or a gateway misses it. It takes that and the
operator's own word to call a replica lost, so a fault in one network path replaces nothing.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass, field, replace

import aiohttp
from pydantic import ValidationError

from wakeful_api.contract.replica import STATE_PATH, ReplicaState, Stage
from wakeful_api.contract.signing import Signer
from wakeful_api.resource.base import Manifest
from wakeful_api.resource.names import EndpointKey
from wakeful_operator.controller.observed import Replica
from wakeful_operator.tasks import Tasks
from wakeful_operator.workload.admission import condition_of

# Not aiohttp's `total`, which swallows a cancellation that comes just as it expires.
_ANSWER_S = 5
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=2)
_EAGER_INTERVAL_S = 0.2
_EAGER_FOR_S = 60
_PATIENT_INTERVAL_S = 1
_WARNING_INTERVAL_S = 5


@dataclass
class _Probe:
    replica: Replica
    state: ReplicaState | None = None
    warning: str | None = None
    restarts_when_ready: int | None = None
    is_missed: bool = False
    """It was serving and its process is still there, yet the kubelet or a gateway has lost it."""
    silent_since: float | None = None
    stranded_since: float | None = None
    began_at: float | None = None
    task: asyncio.Task[None] | None = field(default=None, repr=False)

    @property
    def is_settled(self) -> bool:
        is_ready = self.replica.pod.is_ready and _stage(self.state) is Stage.READY
        return is_ready and not self.is_missed and not _is_being_timed(self.state)

    def stop(self) -> None:
        if self.task:
            self.task.cancel()

    def update(self, replica: Replica, is_reported: bool) -> Replica:
        old, new, container = self.replica.pod, replica.pod, replica.container
        if new.restarts != old.restarts or (old.is_ready and not new.is_ready):
            self.state = self.began_at = None
        # The startup probe passes only once the model is loaded, and gateways do not wait for it.
        if new.is_ready or container.get("started") or _stage(self.state) is Stage.READY:
            self.restarts_when_ready = new.restarts
        is_same_run = self.restarts_when_ready == new.restarts
        is_running = "running" in container.get("state", {})
        self.is_missed = is_same_run and is_running and (is_reported or not new.is_ready)
        if not self.is_missed:
            self.silent_since = None
        now = time.monotonic()
        is_placed = condition_of(replica.manifest, "PodScheduled").get("status") == "True"
        is_stranded = is_placed and "startTime" not in replica.manifest["status"]
        self.stranded_since = (self.stranded_since or now) if is_stranded else None
        self.replica = replica
        return replace(
            replica,
            state=self.state,
            warning=self.warning,
            restarts_when_ready=self.restarts_when_ready,
            silent_s=self.silent_since and now - self.silent_since,
            stranded_s=now - (self.stranded_since or now),
            began_at=self.began_at,
        )

    def hear(self, state: ReplicaState | None) -> None:
        before, startup = self.state and self.state.startup, state and state.startup
        if startup:
            # An answer may be slow on its way, so the earliest estimate is the best. A standby's
            # age begins anew with its assignment.
            is_same = before and before.standby == startup.standby
            began_at = time.time() - startup.age_s
            self.began_at = min(began_at, (is_same and self.began_at) or began_at)
        self.state = state


def _stage(state: ReplicaState | None) -> Stage | None:
    return state.stage if state else None


def _is_being_timed(state: ReplicaState | None) -> bool:
    return bool(state and state.startup and not state.startup.is_over)


class Prober:
    def __init__(
        self,
        signer: Signer,
        session: aiohttp.ClientSession,
        tasks: Tasks,
        last_warning: Callable[[Manifest], Awaitable[str | None]],
        on_change: Callable[[EndpointKey], None],
    ) -> None:
        self._signer = signer
        self._session = session
        self._tasks = tasks
        self._last_warning = last_warning
        self._on_change = on_change
        self._probes: dict[EndpointKey, dict[str, _Probe]] = {}

    def observe(
        self, key: EndpointKey, pods: list[Manifest], unresponsive: Container[str] = ()
    ) -> list[Replica]:
        """Adds what is known to each pod. From now on these pods, and no others, are probed."""
        before = self._probes.pop(key, {})
        current: dict[str, _Probe] = {}
        replicas = []
        for replica in map(Replica, pods):
            uid = replica.pod.uid
            probe = current[uid] = before.pop(uid, _Probe(replica))
            if not replica.is_live:
                probe.stop()
                replicas.append(replace(replica, restarts_when_ready=probe.restarts_when_ready))
                continue
            replicas.append(probe.update(replica, uid in unresponsive))
            if not probe.is_settled and (probe.task is None or probe.task.done()):
                probe.task = self._tasks.start(self._poll(key, probe), name=replica.pod.name)
        for departed in before.values():
            departed.stop()
        if current:
            self._probes[key] = current
        return replicas

    async def _poll(self, key: EndpointKey, probe: _Probe) -> None:
        started_at = asked_kubelet_at = time.monotonic()
        while not probe.is_settled:
            pod, known = probe.replica.pod, (_stage(probe.state), _is_being_timed(probe.state))
            if pod.url:
                await self._ask(probe, pod.url)
            elif pod.node and time.monotonic() - asked_kubelet_at > _WARNING_INTERVAL_S:
                # A volume that cannot be mounted shows only in the pod's Events.
                probe.warning = await self._last_warning(probe.replica.manifest)
                asked_kubelet_at = time.monotonic()
                self._on_change(key)
            if (_stage(probe.state), _is_being_timed(probe.state)) != known:
                self._on_change(key)
            is_eager = time.monotonic() - started_at < _EAGER_FOR_S
            await asyncio.sleep(_EAGER_INTERVAL_S if is_eager else _PATIENT_INTERVAL_S)

    async def _ask(self, probe: _Probe, url: str) -> None:
        asked_at, state, silent_since = time.monotonic(), None, None
        try:
            headers = self._signer.headers(probe.replica.pod.uid)
            async with (
                asyncio.timeout(_ANSWER_S),
                self._session.get(
                    url + STATE_PATH, headers=headers, timeout=_TIMEOUT, raise_for_status=True
                ) as reply,
            ):
                state = ReplicaState.model_validate_json(await reply.read())
        except (aiohttp.ClientConnectionError, TimeoutError):
            silent_since = (probe.silent_since or asked_at) if probe.is_missed else None
        except (aiohttp.ClientError, ValidationError):
            pass  # a poor answer is still a sign of life
        probe.hear(state)
        probe.warning, probe.silent_since = None, silent_since
