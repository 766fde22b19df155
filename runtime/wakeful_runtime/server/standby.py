"""A pod with no model yet. It warms what it can, takes one assignment, and becomes a replica."""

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

Warm = Callable[[asyncio.Event, Callable[[], None]], Awaitable[None]]
"""Calls its second argument once warm. It returns as soon as it can after the event is set."""


class Standby(BaseBackend):
    """Answers for the pod until its `successor` does."""

    def __init__(
        self,
        warm: Warm,
        choose: Callable[[Assignment], Awaitable[BaseBackend]],
        verifier: AssignmentVerifier,
        record: Path,
        *,
        startup_s: float,
    ) -> None:
        """`record` is a file that outlives the container, but not the pod."""
        super().__init__()
        self.successor: BaseBackend | None = None
        self.verifier = verifier
        self._warm = warm
        self._choose = choose
        self._record = record
        self._startup_s = startup_s
        self._assignment = _recall(record)
        self._is_assigned = asyncio.Event()

    @property
    def is_warm(self) -> bool:
        return self._assignment is not None or self.state.stage is not Stage.STARTING

    def assign(self, assignment: Assignment) -> bool:
        """False if it has another. Pins are no part of that: an operator may have newer ones."""
        if known := self._assignment:
            return (known.endpoint, known.settings) == (assignment.endpoint, assignment.settings)
        if self.state.stage is Stage.DRAINING:
            raise self._not_ready()
        self.startup_timer = StartupTimer(is_standby=True)
        self._assignment = assignment
        _keep(assignment, self._record)
        self._set_state(ReplicaState(stage=Stage.STARTING))
        self._is_assigned.set()
        return True

    async def run(self, stop: asyncio.Event, *, drain_seconds: float) -> None:
        await super().run(stop, drain_seconds=drain_seconds)
        if (replica := self.successor) is None:
            return
        # The kubelet's startup probe has passed long ago, so the limit on loading is kept here.
        limit = asyncio.timeout(self._startup_s - self.startup_timer.age_s)
        lifting = asyncio.create_task(_lift(limit, replica), name="startup limit")
        try:
            async with limit:
                await replica.run(stop, drain_seconds=drain_seconds)
        except TimeoutError:
            raise FatalError(
                FailureReason.RUNTIME_CRASHED,
                f"The model was not loaded after {self._startup_s:g} s. If it needs longer, raise"
                " the chart's runtime.startupTimeout.",
            ) from None
        finally:
            lifting.cancel()

    async def _serve(self) -> None:
        if self._assignment is None:
            await self._warm(self._is_assigned, self._stand_by)
            await self._is_assigned.wait()
        assert self._assignment is not None
        logger.info("Assigned to the endpoint with the UID %s.", self._assignment.endpoint)
        successor = await self._choose(self._assignment)
        successor.startup_timer = self.startup_timer
        self.successor = successor

    def _stand_by(self) -> None:
        if self._assignment is None and self._set_state(ReplicaState(stage=Stage.STANDBY)):
            logger.info("Standing by, after %.1f s.", self.startup_timer.age_s)


async def _lift(limit: asyncio.Timeout, replica: BaseBackend) -> None:
    await replica.is_past_loading.wait()
    with suppress(RuntimeError):  # it has run out, or the replica has ended
        limit.reschedule(None)


def _recall(record: Path) -> Assignment | None:
    with suppress(OSError, ValidationError):
        return Assignment.model_validate_json(record.read_bytes())
    return None


def _keep(assignment: Assignment, record: Path) -> None:
    """Without the record a restarted container stands by, and the operator assigns it again."""
    draft = record.with_suffix(".draft")
    try:
        draft.touch(0o600)
        draft.write_bytes(assignment.to_line())
        draft.replace(record)
    except OSError as error:
        logger.warning("The assignment cannot be kept in %s: %s.", record, error.strerror)
