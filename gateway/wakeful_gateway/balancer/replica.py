"""One pod as the gateway sees it: usable once it says so itself, and until it lets a call down.

The kubelet's Ready comes up to a probe period after the runtime's own, so a wake does not wait
for it. A usable replica is not probed: its calls show how it is doing.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from wakeful_api.contract.backend import Info
from wakeful_api.contract.replica import ReplicaState, Stage
from wakeful_api.resource.replica import ReplicaPod
from wakeful_gateway.transport.errors import Cause, ReplicaFault

logger = logging.getLogger(__name__)

_EAGER_PROBE_S = 0.05
_LAZY_PROBE_S = 2.0
_MAX_DOUBLINGS = 7


class Prober(Protocol):
    async def state(self, pod: ReplicaPod) -> ReplicaState: ...


class Replica:
    """Stands for one run of a pod's container, at one address."""

    def __init__(
        self,
        pod: ReplicaPod,
        prober: Prober,
        tasks: asyncio.TaskGroup,
        is_needed: asyncio.Event,
        on_usable: Callable[[Info], None],
    ) -> None:
        self.pod = pod
        self.trouble: str | None = None
        """Why it is not usable, to complete "The replica ..."."""
        self.info: Info | None = None
        """What it said when it was last usable."""
        self.is_unresponsive = False
        """It was serving, and now says nothing at all."""
        self._prober = prober
        self._is_needed = is_needed
        self._on_usable = on_usable
        self._capacity = 0
        self._was_ready = pod.is_ready
        self._failures = 0
        self._is_set_aside = asyncio.Event()
        self._probing = tasks.create_task(self._keep_probing(), name=f"probe {pod.name}")

    @property
    def capacity(self) -> int:
        """0 while it is not usable."""
        return 0 if self._was_ready and not self.pod.is_ready else self._capacity

    def is_same_run(self, pod: ReplicaPod) -> bool:
        return (pod.url, pod.restarts) == (self.pod.url, self.pod.restarts)

    def observe(self, pod: ReplicaPod) -> None:
        if self.pod.is_ready and not pod.is_ready:
            self.withdraw("is no longer ready")
        self.pod = pod
        self._was_ready |= pod.is_ready

    def resize(self, capacity: int) -> None:
        """A handler may change how many jobs it takes."""
        if self._capacity and self.info and capacity not in (0, self._capacity):
            self.info, self._capacity = (
                self.info.model_copy(update={"capacity": capacity}),
                capacity,
            )
            self._on_usable(self.info)

    def note_success(self) -> None:
        self._failures = 0

    def set_aside(self, fault: ReplicaFault) -> None:
        self.is_unresponsive |= fault.is_silence
        if self._capacity and fault.cause in (Cause.UNREACHABLE, Cause.FAILED):
            self._failures += 1
            logger.warning("Setting replica %s aside: it %s", self.pod.name, fault)
        self.withdraw(str(fault))

    def withdraw(self, trouble: str) -> None:
        """Until it answers a probe."""
        self._capacity, self.trouble = 0, trouble
        self._is_set_aside.set()

    def close(self) -> None:
        self._probing.cancel()

    async def _keep_probing(self) -> None:
        while True:
            while not (info := await self._probe()):
                await asyncio.sleep(_EAGER_PROBE_S)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LAZY_PROBE_S):
                        await self._is_needed.wait()
            self.info, self._capacity = info, info.capacity
            self._is_set_aside.clear()
            self._on_usable(info)
            await self._is_set_aside.wait()
            # One that probes well and fails its calls would otherwise draw all new requests.
            await asyncio.sleep(_EAGER_PROBE_S * 2 ** min(self._failures, _MAX_DOUBLINGS))

    async def _probe(self) -> Info | None:
        try:
            state = await self._prober.state(self.pod)
        except ReplicaFault as fault:
            # A pod that is starting is expected to be out of reach.
            if self.pod.is_ready and str(fault) != self.trouble:
                logger.warning("Replica %s is Ready, but %s", self.pod.name, fault)
            self.trouble = str(fault)
            self.is_unresponsive = fault.is_silence and self.info is not None
            return None
        self.is_unresponsive = False
        if state.stage is not Stage.READY or state.info is None or state.info.capacity < 1:
            self.trouble = f"is {state.stage}"
            return None
        self.trouble = None
        return state.info
