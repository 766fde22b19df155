"""Gives claimed standbys their settings: once for each run of the container, until it is taken."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

import aiohttp

from wakeful_api.contract.replica import SETTINGS_PATH
from wakeful_api.contract.signing import Signer
from wakeful_api.resource.names import EndpointKey
from wakeful_operator.standby.claims import PodAssignment
from wakeful_operator.tasks import Tasks

logger = logging.getLogger(__name__)

# A warm standby answers at once, so one that does not has lost its node or hangs.
_PATIENCE_S = 10.0
# Later it may be starting again, or too busy with its model to answer.
_LATER_PATIENCE_S = 120.0
_ANSWER_S = 2.5
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 0.5


@dataclass
class _Delivery:
    run: tuple[str | None, int]
    patience_s: float
    task: asyncio.Task[None] | None = None
    has_failed: bool = False

    def stop(self) -> None:
        if self.task:
            self.task.cancel()


class AssignmentSender:
    def __init__(
        self,
        signer: Signer,
        session: aiohttp.ClientSession,
        tasks: Tasks,
        on_failure: Callable[[EndpointKey, PodAssignment], None],
    ) -> None:
        self._signer = signer
        self._session = session
        self._tasks = tasks
        self._on_failure = on_failure
        self._deliveries: dict[EndpointKey, dict[str, _Delivery]] = {}

    def send(self, key: EndpointKey, order: PodAssignment) -> None:
        """To a standby that has just been claimed."""
        self._start(key, order, _PATIENCE_S)

    def send_only(self, key: EndpointKey, orders: list[PodAssignment]) -> None:
        wanted, deliveries = {order.pod.uid for order in orders}, self._deliveries.get(key, {})
        for uid in deliveries.keys() - wanted:
            deliveries.pop(uid).stop()
        if not deliveries:
            self._deliveries.pop(key, None)
        for order in orders:
            self._start(key, order, _LATER_PATIENCE_S)

    def failures(self, key: EndpointKey) -> set[str]:
        """The UIDs of the pods that refused their settings, or never answered."""
        return {uid for uid, each in self._deliveries.get(key, {}).items() if each.has_failed}

    def _start(self, key: EndpointKey, order: PodAssignment, patience_s: float) -> None:
        deliveries, pod = self._deliveries.setdefault(key, {}), order.pod
        if known := deliveries.get(pod.uid):
            if known.run == (pod.url, pod.restarts):
                return
            known.stop()
        delivery = deliveries[pod.uid] = _Delivery((pod.url, pod.restarts), patience_s)
        delivery.task = self._tasks.start(self._deliver(key, order, delivery), name=pod.name)

    async def _deliver(self, key: EndpointKey, order: PodAssignment, delivery: _Delivery) -> None:
        deadline, pause_s = time.monotonic() + delivery.patience_s, _FIRST_PAUSE_S
        while True:
            try:
                await self._put(order)
                return
            except (aiohttp.ClientError, TimeoutError) as error:
                is_refusal = isinstance(error, aiohttp.ClientResponseError) and (
                    error.status < HTTPStatus.INTERNAL_SERVER_ERROR
                )
                if is_refusal or time.monotonic() >= deadline:
                    cause = str(error) or "no answer"  # its repr has the request's headers
                    logger.warning("%s: %s took no settings: %s", key, order.pod.name, cause)
                    break
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        delivery.has_failed = True
        self._on_failure(key, order)

    async def _put(self, order: PodAssignment) -> None:
        body = order.assignment.to_line()
        async with (
            asyncio.timeout(_ANSWER_S),
            self._session.put(
                f"{order.pod.url}{SETTINGS_PATH}",
                data=body,
                headers=self._signer.assignment_headers(order.pod.uid, body)
                | {"Content-Type": "application/json"},
                allow_redirects=False,
                raise_for_status=True,
            ),
        ):
            pass
