"""One container of a pod: its process is started, probed, restarted and stopped."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, suppress
from typing import IO, Protocol

from wakeful_api.resource.base import Manifest
from wakeful_cli.local.node.environment import ContainerConfigError
from wakeful_cli.local.node.process import ContainerProcess

_STARTUP_POLL_S = 0.2
_READINESS_POLL_S = 1
_CONFIG_POLL_S = 0.5
_FIRST_BACKOFF_S = 1
_LONGEST_BACKOFF_S = 120
_FORGIVEN_AFTER_S = 60


class Home(Protocol):
    """The pod."""

    is_deleted: asyncio.Event
    grace_s: float

    def variables(self, spec: Manifest) -> dict[str, str]: ...

    def open_log(self) -> IO[bytes]: ...

    def start(
        self, spec: Manifest, variables: dict[str, str], log: IO[bytes]
    ) -> AbstractAsyncContextManager[ContainerProcess]: ...

    async def answers(self, request: Manifest, timeout_s: float) -> bool: ...

    def show(self) -> None: ...


class ContainerSupervisor:
    def __init__(self, spec: Manifest, home: Home) -> None:
        self.port: int | None = None
        self.starts = 0
        self.is_ready = False
        self._spec = spec
        self._home = home
        self._has_started = False
        self._state: Manifest = {}
        self._last_state: Manifest = {}

    @property
    def status(self) -> Manifest:
        return {
            "name": self._spec["name"],
            "restartCount": max(self.starts - 1, 0),
            "started": self._has_started,
            "state": self._state,
            "lastState": self._last_state,
        }

    async def run(self) -> None:
        backoff_s = _FIRST_BACKOFF_S
        while not self._home.is_deleted.is_set():
            began = time.monotonic()
            try:
                variables = self._home.variables(self._spec)
                await self._run_once(variables)
            except (ContainerConfigError, OSError) as error:
                self._show_waiting("CreateContainerConfigError", str(error))
                await self._pause(_CONFIG_POLL_S)
                continue
            if time.monotonic() - began > _FORGIVEN_AFTER_S:
                backoff_s = _FIRST_BACKOFF_S
            await self._back_off(backoff_s, variables)
            backoff_s = min(2 * backoff_s, _LONGEST_BACKOFF_S)

    async def _run_once(self, variables: dict[str, str]) -> None:
        with self._home.open_log() as log:
            async with (
                self._home.start(self._spec, variables, log) as container,
                asyncio.TaskGroup() as tasks,
            ):
                self.starts += 1
                self.port, self._state = container.port, {"running": {}}
                self._home.show()
                minders = [
                    tasks.create_task(self._probe(container), name="probe"),
                    tasks.create_task(self._stop_when_deleted(container), name="stop"),
                ]
                self._last_state = {"terminated": await container.ending()}
                for minder in minders:
                    minder.cancel()
        self._show_waiting("CrashLoopBackOff", "")

    async def _stop_when_deleted(self, container: ContainerProcess) -> None:
        await self._home.is_deleted.wait()
        deadline = time.monotonic() + self._home.grace_s
        hook = self._spec.get("lifecycle", {}).get("preStop", {})
        if self._home.grace_s and "httpGet" in hook:  # any other is for process 1's sake
            await self._home.answers(hook, self._home.grace_s)
        await container.stop(deadline - time.monotonic())

    async def _probe(self, container: ContainerProcess) -> None:
        """Marks it ready, and from then on ends a process that has stopped answering."""
        startup = self._spec["startupProbe"]
        deadline = time.monotonic() + startup["periodSeconds"] * startup["failureThreshold"]
        while not await self._passes(startup):
            if time.monotonic() > deadline:
                await container.stop(grace_s=startup["timeoutSeconds"])
            await asyncio.sleep(_STARTUP_POLL_S)
        self._has_started = True
        # A standby has started long before it is ready.
        readiness = self._spec.get("readinessProbe") or startup
        self._show_ready(readiness["httpGet"] == startup["httpGet"])
        if liveness := self._spec.get("livenessProbe"):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._follow_readiness(), name="readiness")
                await self._until_it_fails(liveness)
                await container.stop(grace_s=liveness["timeoutSeconds"])

    async def _follow_readiness(self) -> None:
        probe = self._spec["readinessProbe"]
        while True:
            if not self.is_ready:
                while not await self._passes(probe):  # noqa: ASYNC110
                    await asyncio.sleep(_READINESS_POLL_S)
                self._show_ready(True)
            await self._until_it_fails(probe)
            self._show_ready(False)

    async def _until_it_fails(self, probe: Manifest) -> None:
        failures = 0
        while failures < probe["failureThreshold"]:
            await asyncio.sleep(probe["periodSeconds"])
            failures = 0 if await self._passes(probe) else failures + 1

    async def _passes(self, probe: Manifest) -> bool:
        return await self._home.answers(probe, probe["timeoutSeconds"])

    async def _back_off(self, seconds: float, variables: dict[str, str]) -> None:
        """Ends early if a Secret changes, since that may be the mend."""
        until = time.monotonic() + seconds
        with suppress(ContainerConfigError):
            while not self._home.is_deleted.is_set() and time.monotonic() < until:
                await self._pause(_CONFIG_POLL_S)
                if self._home.variables(self._spec) != variables:
                    return

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._home.is_deleted.wait(), seconds)

    def _show_ready(self, is_ready: bool) -> None:
        self.is_ready = is_ready
        self._home.show()

    def _show_waiting(self, reason: str, message: str) -> None:
        self.port, self._has_started = None, False
        self._state = {"waiting": {"reason": reason, "message": message}}
        self._show_ready(False)
