"""A pod with no model yet. It warms up, accepts one assignment, and then serves that endpoint."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import Assignment, ReplicaState, Stage
from wakeful_api.contract.signing import AssignmentVerifier
from wakeful_api.resource.status import FailureReason
from wakeful_runtime.server.backend import BaseBackend
from wakeful_runtime.server.startup_timer import StartupTimer

logger = logging.getLogger(__name__)

WarmUp = Callable[[asyncio.Event, Callable[[], None]], Awaitable[None]]
"""Calls its second argument once it is warm, and returns soon after the event is set."""


class Standby(BaseBackend):
    """The pod's backend until an assignment arrives. From then on its `successor` serves."""

    def __init__(
        self,
        warm_up: WarmUp,
        create_backend: Callable[[Assignment], Awaitable[BaseBackend]],
        verifier: AssignmentVerifier,
        assignment_path: Path,
        *,
        startup_timeout_s: float,
    ) -> None:
        """`assignment_path` must survive a restart of the container, but not outlive the pod."""
        super().__init__()
        self.successor: BaseBackend | None = None
        self.verifier = verifier
        self._warm_up = warm_up
        self._create_backend = create_backend
        self._assignment_path = assignment_path
        self._startup_timeout_s = startup_timeout_s
        self._assignment = _load_assignment(assignment_path)
        self._is_assigned = asyncio.Event()

    @property
    def is_warm(self) -> bool:
        return self._assignment is not None or self.state.stage is not Stage.STARTING

    def assign(self, assignment: Assignment) -> bool:
        """Returns False if the pod already has a different assignment.

        Pins are not compared, because an operator that repeats the call may have newer ones.
        """
        if known := self._assignment:
            return (known.endpoint, known.settings) == (assignment.endpoint, assignment.settings)
        if self.state.stage is Stage.DRAINING:
            raise self._not_ready()
        self.startup_timer = StartupTimer(is_standby=True)
        self._assignment = assignment
        _save_assignment(assignment, self._assignment_path)
        self._set_state(ReplicaState(stage=Stage.STARTING))
        self._is_assigned.set()
        return True

    async def run(self, stop: asyncio.Event, *, drain_seconds: float) -> None:
        await super().run(stop, drain_seconds=drain_seconds)
        if (successor := self.successor) is None:
            return
        # The kubelet's startup probe passed long ago, so the startup timeout is enforced here.
        deadline = asyncio.timeout(self._startup_timeout_s - self.startup_timer.age_s)
        canceller = asyncio.create_task(_cancel_when_loaded(deadline, successor), name="deadline")
        try:
            async with deadline:
                await successor.run(stop, drain_seconds=drain_seconds)
        except TimeoutError:
            raise FatalError(
                FailureReason.RUNTIME_CRASHED,
                f"The model was not loaded after {self._startup_timeout_s:g} s. If it needs longer,"
                " raise the chart's runtime.startupTimeout.",
            ) from None
        finally:
            canceller.cancel()

    async def _serve(self) -> None:
        if self._assignment is None:
            await self._warm_up(self._is_assigned, self._mark_warm)
            await self._is_assigned.wait()
        assert self._assignment is not None
        logger.info("Assigned to the endpoint with the UID %s.", self._assignment.endpoint)
        successor = await self._create_backend(self._assignment)
        successor.startup_timer = self.startup_timer
        self.successor = successor

    def _mark_warm(self) -> None:
        if self._assignment is None and self._set_state(ReplicaState(stage=Stage.STANDBY)):
            logger.info("Standing by, after %.1f s.", self.startup_timer.age_s)


async def _cancel_when_loaded(deadline: asyncio.Timeout, backend: BaseBackend) -> None:
    await backend.is_past_loading.wait()
    with suppress(RuntimeError):  # The deadline has passed, or the backend has ended.
        deadline.reschedule(None)


def _load_assignment(assignment_path: Path) -> Assignment | None:
    with suppress(OSError, ValidationError):
        return Assignment.model_validate_json(assignment_path.read_bytes())
    return None


def _save_assignment(assignment: Assignment, assignment_path: Path) -> None:
    """A failure is harmless: a restarted container stands by, and is assigned again."""
    temporary = assignment_path.with_suffix(".draft")
    try:
        temporary.touch(0o600)
        temporary.write_bytes(assignment.to_line())
        temporary.replace(assignment_path)
    except OSError as error:
        logger.warning("The assignment cannot be saved in %s: %s.", assignment_path, error.strerror)
